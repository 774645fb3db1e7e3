import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.statistics import principal_scores, sampled_columns
from edge_server.defenses.updates import Updates


class Dnc(Defense):
    """On random coordinates, drop the updates that lie furthest along the main axis of spread.

    Paper: Shejwalkar and Houmansadr, NDSS 2021.
    Weak: Attackers who spread over several directions. It drops f updates even with no attack.
    """

    f: int | None = Field(None, ge=0, description="Updates to drop; by default just under half")
    coordinates: int = Field(10_000, ge=1, description="How many to sample")
    iterations: int = Field(1, ge=1, le=100, description="Samples, each of which can drop f")

    def least_senders(self) -> int:
        return max(3, (self.f or 0) + 1)

    def defend(self, updates: Updates, round: Round) -> Decision:
        n = len(updates)
        f = (n - 1) // 2 if self.f is None else self.f
        is_kept = np.ones(n, bool)
        for _ in range(self.iterations):
            centred = sampled_columns(updates, self.coordinates, round).astype(np.float64)
            centred -= centred.mean(axis=0)
            scores = principal_scores(centred, 1)[:, 0] ** 2
            is_kept[np.argsort(scores, kind="stable")[n - f :]] = False
        return Decision(is_kept, "outlier", scores)
