import numpy as np
from pydantic import Field

from client.attacks.base import Solitary, Turn
from common.training.weights import Vector


class Noise(Solitary):
    """Send Gaussian noise in place of the update.

    Paper: Blanchard et al., NeurIPS 2017.
    Weak: Any robust rule with an honest majority.
    """

    sigma: float = Field(1.0, gt=0, description="Standard deviation of each coordinate")

    def shape(self, update: Vector, turn: Turn) -> Vector:
        return turn.rng.standard_normal(len(update), np.float32) * self.sigma
