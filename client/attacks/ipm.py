from pydantic import Field

from client.attacks.crafted import Crafted, most_harmful
from client.attacks.scene import Scene
from common.training.weights import Vector


class Ipm(Crafted):
    """Inner product manipulation: the honest mean, reversed and multiplied by epsilon.

    Paper: Xie et al., UAI 2019.
    Departs: Epsilon is searched against the rule in use, as in ByzFL.
    Weak: Any test of direction, such as a cosine with a trusted update.
    """

    epsilon: float | None = Field(None, gt=0, description="By default tuned in each round")

    def craft(self, scene: Scene) -> Vector:
        def reversed_by(epsilon: float) -> Vector:
            return scene.mean * -epsilon

        return reversed_by(self.epsilon) if self.epsilon else most_harmful(scene, reversed_by)
