from typing import Self

import numpy as np
from pydantic import Field, model_validator

from common.training.weights import Vector
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


def middle_mean(updates: Updates, trim: int) -> Vector:
    """Per coordinate, the mean of what is left without the `trim` lowest and highest values."""
    kept = len(updates) - 2 * trim
    # Dividing before the sum keeps huge finite values from overflowing.
    share = np.full(kept, 1 / kept, np.float32)
    return updates.per_coordinate(lambda ordered: ordered[:, trim : trim + kept] @ share)


class TrimmedMean(Defense):
    """Per coordinate, the mean without the lowest and highest values.

    Paper: Yin et al., ICML 2018.
    Weak: More attackers than it trims; small shifts within the honest spread.
    """

    ends_chain = True
    needs_dense = True

    beta: float | None = Field(
        None, ge=0, lt=0.5, description="Share cut from each end; by default 0.2, and at least one"
    )
    f: int | None = Field(None, ge=0, description="Number cut from each end, in place of beta")

    @model_validator(mode="after")
    def _one_amount(self) -> Self:
        if self.beta is not None and self.f is not None:
            raise ValueError("both beta and f are set. Keep one.")
        return self

    def least_senders(self) -> int:
        if self.f is not None:
            return 2 * self.f + 1
        return 3 if self.beta is None else 1

    def _trim(self, senders: int) -> int:
        if self.f is not None:
            return self.f
        if self.beta is None:
            return max(1, senders // 5)
        return min(int(self.beta * senders + 1e-9), (senders - 1) // 2)

    def caveat(self, senders: int) -> str | None:
        return (
            None if self._trim(senders) else f"cuts none of {senders} updates: it is a plain mean"
        )

    def defend(self, updates: Updates, round: Round) -> Decision:
        aggregate = middle_mean(updates, self._trim(len(updates)))
        return Decision(np.ones(len(updates)), aggregate=aggregate)
