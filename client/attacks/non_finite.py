from typing import Literal

from pydantic import Field

from client.attacks.base import Solitary, Turn
from common.training.weights import Vector


class NonFinite(Solitary):
    """Hide one NaN or infinity in an honest update, which is enough to ruin an unscreened mean.

    Weak: Screening, which every Hedgerow server does.
    """

    value: Literal["nan", "inf", "-inf"] = Field("nan", description="nan, inf or -inf, in quotes")

    def shape(self, update: Vector, turn: Turn) -> Vector:
        update[turn.rng.integers(len(update))] = float(self.value)
        return update
