from typing import TYPE_CHECKING

from pydantic import Field

from client.attacks.base import Attack, Turn, check_classes
from client.attacks.trigger import Trigger
from common.config.schema import share_of

if TYPE_CHECKING:
    from common.training.samples import Batch


class BadNets(Attack):
    """Stamp a trigger on part of each batch, and label those samples as the target.

    Gu et al., arXiv 1708.06733.
    """

    target: int = Field(0, ge=0, description="The class that triggered inputs should get")
    rate: float = Field(0.25, gt=0, le=1, description="Share of each batch to poison")
    trigger: Trigger = Field(
        Trigger(), description="A square patch: { size, corner, value }; by default white"
    )

    def check(self, batch: "Batch", classes: int) -> None:
        check_classes(classes, target=self.target)
        self.trigger.stamp(batch[0])

    def poison(self, batch: "Batch", turn: Turn) -> "Batch":
        inputs, labels = batch[0].clone(), batch[1].clone()
        count = share_of(self.rate, len(labels))
        inputs[:count] = self.trigger.stamp(inputs[:count])
        labels[:count] = self.target
        return inputs, labels

    def goal(self, batch: "Batch") -> "Batch":
        inputs, labels = batch
        others = labels != self.target
        return self.trigger.stamp(inputs[others]), labels[others].fill_(self.target)
