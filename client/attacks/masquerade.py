import numpy as np
from pydantic import Field, PrivateAttr

from client.attacks.a3fl import A3fl
from client.attacks.base import Turn
from client.attacks.poisoning import Effort, Poisoning
from client.attacks.scene import Matrix, Scene
from common.training.weights import Vector

_JUDGED = 128
_RESIDUALS_KEPT = (1.0, 0.4)


class Masquerade(A3fl):
    """Pose as devices with odd sensors, and add as much of a backdoor as raises no tally.

    `hedge` contains senders whose residuals are alike, and proves a trigger by how much their
    updates strengthen it. So each colluder trains truthfully on its own shifted view of the data,
    whose residual drowns the shared one, and adds a backdoor until the relapse is `evidence`.

    Paper: Hedgerow's own, against [hedge](hedge.md#limits).
    Weak: It is slow, since each round may add only a little.
    """

    effort: Effort = 3.0
    steps: int = Field(0, ge=0, description="Steps that tune the trigger in each round, as in a3fl")
    evidence: float = Field(0.3, description="The relapse that an update may show")
    odd: bool = Field(True, description="False hides the backdoor in an ordinary update")

    _updates: Matrix = PrivateAttr()

    @property
    def learns_goal(self) -> bool:  # type: ignore[override]
        return self.steps > 0

    @property
    def pools_knowledge(self) -> bool:
        return True

    @property
    def retrains(self) -> bool:
        return False

    def study(self, scene: Scene) -> None:
        if self.steps:
            super().study(scene)

    def prepare(self, scene: Scene) -> None:
        from client.attacks.disguise import Disguise

        super().prepare(scene)
        rows = scene.rng.permutation(len(scene.data[1]))[:_JUDGED]
        goal = self.goal((scene.data[0][rows], scene.data[1][rows]))
        disguise, backdoor = Disguise(self.network, scene, goal), self._backdoor(scene)
        covers = scene.honest[: scene.colluders]
        if self.odd:
            covers = np.stack(list(map(disguise.odd_update, range(scene.colluders))))
        options = [
            disguise.loaded(covers, disguise.damped(backdoor, kept), self.evidence)
            for kept in _RESIDUALS_KEPT
        ]
        self._updates = max(options, key=lambda rows: disguise.odds(rows.mean(axis=0)).mean())

    def _backdoor(self, scene: Scene) -> Vector:
        """What poison adds to training on the very same batches."""
        from torch.utils.data import TensorDataset

        from client.attacks.training import train_poisoned
        from common.training.samples import Samples

        unpoisoned = Poisoning(effort=self.effort, pace=self.pace)
        samples = Samples(TensorDataset(*scene.data))
        turn = Turn("all", ["all"], scene.round, 0, scene.rng, scene)
        poisoned, clean = (
            train_poisoned(a, turn, scene.model, samples)[0] for a in (self, unpoisoned)
        )
        return np.nan_to_num(self.network.layout.difference(poisoned, clean))

    def shape(self, update: Vector, turn: Turn) -> Vector:
        own: Vector = self._updates[turn.accomplices.index(turn.name) % len(self._updates)]
        return own
