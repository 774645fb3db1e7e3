from typing import Literal

import numpy as np
from pydantic import Field

from client.attacks.crafted import Crafted
from client.attacks.scene import Matrix, Scene
from common.training.weights import Vector

_HALVINGS = 12


class Fang(Crafted):
    """Oppose the sign of each coordinate: just past the honest values, or as far as Krum takes.

    Paper: Fang et al., USENIX Security 2020.
    Departs: It works on updates, not models, and tests the Krum form on the rule in use.
    Weak: Each form suits one kind of rule, and both stand out by their signs.
    """

    form: Literal["trim", "krum"] | None = Field(
        None, description="trim or krum; by default whichever moves the rule in use further"
    )

    def craft(self, scene: Scene) -> Vector | Matrix:
        if self.form:
            return self._trim(scene) if self.form == "trim" else self._krum(scene)
        return max(self._trim(scene), self._krum(scene), key=scene.harm)

    def _trim(self, scene: Scene) -> Matrix:
        signs = np.where(scene.mean > 0, np.float32(1), np.float32(-1))
        draws = scene.rng.random((scene.colluders, len(signs)), np.float32)
        if len(scene.honest) < scene.senders - scene.colluders:
            return np.asarray(scene.mean - signs * scene.deviation * (3 + draws), np.float32)
        lowest = (scene.honest * signs).min(axis=0)
        furthest = np.where(lowest > 0, lowest / 2, lowest * 2)
        return np.asarray(signs * (lowest + draws * (furthest - lowest)), np.float32)

    def _krum(self, scene: Scene) -> Vector:
        signs = np.sign(scene.mean)
        # The paper's upper bound on the step is about this.
        update = signs * np.float32(-4 * scene.usual_norm / np.sqrt(len(signs)))
        for _ in range(_HALVINGS):
            if scene.try_out(update)[1] > 0:
                break
            update /= 2
        return np.asarray(update, np.float32)
