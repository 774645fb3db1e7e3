import numpy as np

from client.attacks.crafted import Crafted
from client.attacks.scene import Scene
from common.training.ranking import ranked
from common.training.weights import Vector


class ReverseRanking(Crafted):
    """The colluders vote among their honest rankings, and all send the result upside down.

    Paper: Mozaffari et al., USENIX Security 2023.
    Weak: It is the opposite of every honest ranking, so any score of similarity finds it.
    """

    needs_rankings = True

    def craft(self, scene: Scene) -> Vector:
        base = self.network.layout.vector(scene.model)
        voted = base + scene.mean
        upside_down = [ranked(-voted[span]) for span in self.network.layout.spans.values()]
        return np.concatenate(upside_down) - base
