import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.krum import krum_scores
from edge_server.defenses.updates import Updates


class Bulyan(Defense):
    """Pick n - 2f updates by Krum, one by one; per coordinate, average the n - 4f most central.

    Paper: El Mhamdi et al., ICML 2018.
    Departs: Krum is run anew for each pick, as in the paper. Flower's version ranks only once.
    Weak: It stands under a quarter of attackers, and small shifts within the honest spread pass.
    """

    ends_chain = True
    needs_dense = True

    f: int | None = Field(None, ge=0, description="Assumed attackers; by default (n - 3) / 4")

    def least_senders(self) -> int:
        return 4 * (1 if self.f is None else self.f) + 3

    def defend(self, updates: Updates, round: Round) -> Decision:
        n, distances = len(updates), updates.squared_distances()
        f = (n - 3) // 4 if self.f is None else self.f
        totals, is_picked = distances.sum(axis=1), np.zeros(n, bool)
        for _ in range(n - 2 * f):
            left = np.flatnonzero(~is_picked)
            scores = krum_scores(distances[np.ix_(left, left)], f)
            # The last picks have one neighbour, and so come in tied pairs.
            is_picked[left[np.lexsort((totals[left], scores))[0]]] = True
        picked, kept = n - 2 * f, n - 4 * f

        def central_mean(ordered: NDArray[np.float32]) -> NDArray[np.float32]:
            rows = ordered.T
            middle = rows[(picked - 1) // 2] / 2 + rows[picked // 2] / 2
            # The closest values are a run. It starts after each that is further than its rival.
            start = (middle - rows[: 2 * f] > rows[kept:] - middle).sum(axis=0, dtype=np.int32)
            places = np.arange(picked, dtype=np.int32)[:, None]
            is_in_run = (places >= start) & (places < start + kept)
            run: NDArray[np.float32] = rows * is_in_run
            return np.full(picked, 1 / kept, np.float32) @ run

        aggregate = updates.narrowed(is_picked).per_coordinate(central_mean)
        return Decision(is_picked, "distance", krum_scores(distances, f), aggregate=aggregate)
