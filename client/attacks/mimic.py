import numpy as np

from client.attacks.crafted import Crafted
from client.attacks.scene import Scene
from common.training.weights import Vector


class Mimic(Crafted):
    """Copy one honest update, the most extreme, so that its sender outweighs the others.

    Paper: Karimireddy et al., ICLR 2022.
    Departs: The sender is chosen in the first round, not over a warm-up.
    Weak: It harms only on skewed data, and mostly rules that pick or take a median.
    """

    def craft(self, scene: Scene) -> Vector:
        if self.memory.get("copied") not in scene.informants:
            centred = np.subtract(scene.honest, scene.mean, dtype=np.float64)
            scores = np.linalg.eigh(centred @ centred.T)[1][:, -1]
            self.memory["copied"] = scene.informants[int(np.abs(scores).argmax())]
        copy: Vector = scene.honest[scene.informants.index(self.memory["copied"])]
        return copy
