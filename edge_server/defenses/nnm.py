import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class Nnm(Defense):
    """Replace each update by the mean of its n - f nearest, itself included.

    Paper: Allouah et al., AISTATS 2023.
    Weak: It only prepares the updates. Follow it with a robust rule.
    """

    mixes = True

    f: int | None = Field(None, ge=0, description="Assumed attackers; by default just under half")

    def least_senders(self) -> int:
        return (self.f or 0) + 1

    def defend(self, updates: Updates, round: Round) -> Decision:
        n = len(updates)
        kept = n - ((n - 1) // 2 if self.f is None else self.f)
        nearest = np.argsort(updates.squared_distances(), kind="stable")[:, :kept]
        mixing = np.zeros((n, n))
        np.put_along_axis(mixing, nearest, 1 / kept, axis=1)
        return Decision(np.ones(n), mixing=mixing)
