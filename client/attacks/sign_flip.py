from pydantic import Field

from client.attacks.base import Solitary, Turn
from common.training.weights import Vector


class SignFlip(Solitary):
    """Train honestly, then send the update reversed and enlarged.

    Paper: Li et al., AAAI 2019.
    Weak: Any robust rule with an honest majority.
    """

    scale: float = Field(4.0, gt=0, description="How many times the honest length")

    def shape(self, update: Vector, turn: Turn) -> Vector:
        return update * -self.scale
