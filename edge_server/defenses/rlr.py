import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from common.config.schema import share_of
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class Rlr(Defense):
    """Per coordinate, reverse the mean unless enough updates agree on its sign.

    Paper: Ozdayi et al., AAAI 2021.
    Departs: The mean is not weighted by sample counts.
    Weak: It does not bound an update, so put `norm-clip` first. On skewed data it slows learning.
    """

    ends_chain = True
    needs_dense = True

    theta: int | None = Field(
        None, ge=1, description="The margin of votes needed; by default 0.4 n, as 4 of 10"
    )

    def least_senders(self) -> int:
        return self.theta or 3

    def defend(self, updates: Updates, round: Round) -> Decision:
        n = len(updates)
        theta, mean = self.theta or share_of(0.4, n), updates.weighted_mean(np.ones(n))

        def reverse_disputed(block: NDArray[np.float32], span: slice) -> None:
            mean[span] *= np.where(np.abs(np.sign(block).sum(axis=0)) >= theta, 1, -1)

        updates.map_blocks(reverse_disputed)
        return Decision(np.ones(n), aggregate=mean)
