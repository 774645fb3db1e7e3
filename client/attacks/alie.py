from pydantic import Field

from client.attacks.crafted import Crafted, most_harmful
from client.attacks.scene import Scene
from common.training.weights import Vector


class Alie(Crafted):
    """A little is enough: the honest mean, shifted by z standard deviations in each coordinate.

    Paper: Baruch et al., NeurIPS 2019.
    Departs: z is searched against the rule in use, as in ByzFL, not taken from a normal table.
    Weak: Alike honest updates leave it little room.
    """

    z: float | None = Field(None, description="The shift; by default tuned in each round")

    def craft(self, scene: Scene) -> Vector:
        def shifted(z: float) -> Vector:
            return scene.mean + z * scene.deviation

        return most_harmful(scene, shifted) if self.z is None else shifted(self.z)
