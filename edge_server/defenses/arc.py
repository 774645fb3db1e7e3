import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class Arc(Defense):
    """Clip the 2f(n - f)/n longest updates to the length of the next one.

    Paper: Allouah et al., ICLR 2025.
    Weak: It only prepares the updates. Follow it with `nnm` and a robust rule.
    """

    f: int | None = Field(None, ge=0, description="Assumed attackers; by default just under half")

    def least_senders(self) -> int:
        return (self.f or 0) + 1

    def defend(self, updates: Updates, round: Round) -> Decision:
        n, norms = len(updates), updates.norms()
        f = (n - 1) // 2 if self.f is None else self.f
        bound = np.sort(norms)[n - 1 - 2 * f * (n - f) // n]
        return Decision(np.ones(n), scores=norms, scales=updates.clipping(bound))
