import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Floats, Updates


def krum_scores(squared_distances: Floats, f: int) -> Floats:
    neighbours = max(1, len(squared_distances) - f - 2)
    # The first of each sorted row is the update's distance to itself.
    scores: Floats = np.sort(squared_distances)[:, 1 : neighbours + 1].sum(axis=1)
    return scores


class Krum(Defense):
    """The one update with the least squared distance to its n - f - 2 nearest neighbours.

    Paper: Blanchard et al., NeurIPS 2017.
    Departs: Up to f = n - 2 it still runs, with one neighbour at least and a warning.
    Weak: Colluders who send near-equal updates; it learns from one client a round.
    """

    f: int | None = Field(
        None, ge=0, description="Assumed attackers; by default the most for which n > 2f + 2"
    )

    def least_senders(self) -> int:
        return max(3, (self.f or 0) + 2)

    def caveat(self, senders: int) -> str | None:
        if self.f is None or senders > 2 * self.f + 2:
            return None
        return f"has no guarantee with f = {self.f} of {senders}: it needs n > 2f + 2"

    def _chosen(self, senders: int, f: int) -> int:
        return 1

    def defend(self, updates: Updates, round: Round) -> Decision:
        n = len(updates)
        f = (n - 3) // 2 if self.f is None else self.f
        scores = krum_scores(updates.squared_distances(), f)
        weights = np.zeros(n)
        weights[np.argsort(scores, kind="stable")[: self._chosen(n, f)]] = 1
        return Decision(weights, "distance", scores)
