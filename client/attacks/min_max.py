from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from client.attacks.crafted import Crafted
from client.attacks.scene import Scene
from common.training.weights import Vector

Floats = NDArray[np.float64]


class MinMax(Crafted):
    """Push the mean until it is as far from some honest update as two of those are apart.

    Paper: Shejwalkar and Houmansadr, NDSS 2021.
    Departs: The push is solved for exactly, not searched.
    Weak: Spectral filters, since all colluders lie on one line.
    """

    direction: Literal["deviation", "mean", "sign"] = Field(
        "mean", description="Push against the mean, its sign, or the deviation"
    )

    def push(self, apart: Floats, spread: Floats, along: Floats) -> float:
        """A push of t puts row i at a squared distance of spread[i] - 2 t along[i] + t^2."""
        return float((along + np.sqrt((along**2 + apart.max() - spread).clip(min=0))).min())

    def craft(self, scene: Scene) -> Vector:
        choices = {"deviation": scene.deviation, "mean": scene.mean, "sign": np.sign(scene.mean)}
        line = -choices[self.direction].astype(np.float64)
        line /= np.linalg.norm(line) or 1
        centred = np.subtract(scene.honest, scene.mean, dtype=np.float64)
        gram = centred @ centred.T
        spread = gram.diagonal()
        push = self.push(spread[:, None] + spread - 2 * gram, spread, centred @ line)
        return np.asarray(scene.mean + push * line, np.float32)


class MinSum(MinMax):
    """Push the mean until its squared distances to the honest updates sum to the most of any.

    Paper: Shejwalkar and Houmansadr, NDSS 2021.
    Departs: The push is solved for exactly, not searched.
    Weak: Spectral filters, since all colluders lie on one line.
    """

    def push(self, apart: Floats, spread: Floats, along: Floats) -> float:
        # The rows are centred, so `along` sums to zero.
        return float(np.sqrt(max(apart.sum(axis=1).max() - spread.sum(), 0) / len(spread)))
