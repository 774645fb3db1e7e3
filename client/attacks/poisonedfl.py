import numpy as np
from pydantic import Field

from client.attacks.crafted import Crafted
from client.attacks.scene import Scene
from common.training.randomness import generator
from common.training.weights import Vector

_BACK_OFF = 0.7
_LEAST_FACTOR = 0.5
_Z_99 = 2.326


class PoisonedFl(Crafted):
    """Push along one fixed vector of signs in every round, so that small gains add up.

    Paper: Xie et al., CVPR 2025.
    Departs: Its first push is sized by its own honest update. It tests progress every 10 rounds.
    Weak: It is slow, and its fixed signs give it away to a rule that keeps a history.
    """

    factor: float = Field(8.0, gt=0, description="The first length, in lengths of the last step")
    window: int = Field(10, ge=1, description="Rounds after which a failing factor is lowered")

    def craft(self, scene: Scene) -> Vector:
        memory, model = self.memory, self.network.layout.vector(scene.model)
        signs = generator(scene.seed, "signs").choice(np.array([-1, 1], np.float32), len(model))
        step = (model - memory.get("model", model)).astype(np.float64)
        if not memory:
            memory.update(factor=self.factor, mark=model, rounds=0)
        if (length := float(np.linalg.norm(step))) and "sent" in memory:
            # What is left of the last step without our own push estimates the honest part.
            sent = memory["sent"].astype(np.float64)
            sizes = np.abs(step - sent * length / (np.linalg.norm(sent) or 1))
        else:
            length, sizes = scene.usual_norm, np.abs(scene.mean).astype(np.float64)
        if memory["rounds"] >= self.window:
            agreeing = (np.sign(model - memory["mark"]) == signs).sum()
            if agreeing < (len(signs) + _Z_99 * np.sqrt(len(signs))) / 2:
                memory["factor"] = max(_BACK_OFF * memory["factor"], _LEAST_FACTOR)
            memory.update(mark=model, rounds=0)
        sizes *= memory["factor"] * length / (np.linalg.norm(sizes) or 1)
        update: Vector = np.nan_to_num((signs * sizes).astype(np.float32))
        memory.update(model=model, sent=update, rounds=memory["rounds"] + 1)
        return update
