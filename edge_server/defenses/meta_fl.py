import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class MetaFl(Defense):
    """Average random cohorts under secure aggregation. The next stage judges the cohorts' means.

    Paper: Aramoon et al., arXiv 2102.05561.
    Departs: Every child that replies is in one cohort. `aggregate` averages cohorts in the clear.
    Weak: One attacker taints a cohort, so the next rule stands `size` times fewer of them.
    """

    mixes = True
    hides_updates = True
    needs_weights = True

    size: int = Field(3, ge=2, le=32, description="The least members of a cohort")
    bound: float = Field(
        8.0, ge=1e-6, le=1e6, description="The most that a coordinate may change in a round"
    )

    def least_senders(self) -> int:
        return self.size

    def rows_out(self, rows: int) -> int:
        return rows // self.size

    def draw(self, rows: NDArray[np.intp], round: Round) -> list[NDArray[np.intp]]:
        count = self.rows_out(len(rows))
        return np.array_split(round.rng.permutation(rows), count) if count else []

    def defend(self, updates: Updates, round: Round) -> Decision:
        """Only for a matrix that is already in the clear. A server gets the means by protocol."""
        cohorts = self.draw(np.argsort(updates.norms(), kind="stable"), round)
        mixing = np.zeros((len(cohorts), len(updates)))
        for shares, members in zip(mixing, cohorts, strict=True):
            shares[members] = 1 / len(members)
        return Decision(np.ones(len(updates)), mixing=mixing)
