import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class NormClip(Defense):
    """Shorten every update to a bound on its norm.

    Paper: Sun et al., arXiv 1911.07963.
    Departs: The bound is by default the round's median norm, since a fixed one suits one model.
    Weak: It limits an attack's size, not its direction; a steady backdoor gets through.
    """

    bound: float | None = Field(None, gt=0, description="The largest norm; by default the median")

    def _bound(self, updates: Updates) -> float:
        return self.bound or float(np.median(updates.norms()))

    def defend(self, updates: Updates, round: Round) -> Decision:
        scales = updates.clipping(self._bound(updates))
        return Decision(np.ones(len(updates)), scores=updates.norms(), scales=scales)
