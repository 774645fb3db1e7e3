from pydantic import Field

from client.attacks.base import Attack, Turn
from common.training.weights import Vector


class SignFlip(Attack):
    """Train honestly, then send the update reversed and enlarged."""

    scale: float = Field(4.0, gt=0, description="How many times the honest length")

    def shape(self, update: Vector, turn: Turn) -> Vector:
        return update * -self.scale
