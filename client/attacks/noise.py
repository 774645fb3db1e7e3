import numpy as np
from pydantic import Field

from client.attacks.base import Attack, Turn
from common.training.weights import Vector


class Noise(Attack):
    """Send Gaussian noise in place of the update."""

    sigma: float = Field(1.0, gt=0, description="Standard deviation of each coordinate")

    def shape(self, update: Vector, turn: Turn) -> Vector:
        return turn.rng.standard_normal(len(update), np.float32) * self.sigma
