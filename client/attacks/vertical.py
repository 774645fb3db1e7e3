"""Backdoors of a passive party (Liu, Yi and Chen, arXiv 2007.03608)."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from client.attacks.trigger import Trigger, stamp
from client.passive_party import Conduct, Purpose
from common.config.errors import InputError
from common.config.schema import AttackBlock, AttackSpec, ClassName
from common.config.section import Section, suggest
from common.vertical.holdings import Holdings, Ids, id_of

_KNOWN = 10
_LOUDEST = 2
_MEMORY = 0.9


class VerticalAttack(Section):
    target: int = Field(0, ge=0)
    trigger: Trigger = Trigger()
    every: int = Field(50, ge=2)
    """One row in so many carries the trigger, in training and in the test."""

    def is_marked(self, ids: Ids) -> np.ndarray:
        return np.asarray(ids % self.every == 0)

    def conduct(self, holdings: Holdings) -> "_Stamping":
        raise NotImplementedError


class _Stamping(Conduct):
    def __init__(self, attack: VerticalAttack, holdings: Holdings) -> None:
        self.attack = attack
        self.guesses: dict[int, int] = {}
        """The label that it last read from the gradient, by id."""
        try:
            self._mark = attack.trigger.mark(holdings.shape, fits=4)
        except ValueError as error:
            raise InputError(f"The attack does not fit this party's inputs: {error}") from None

    def marked(self, ids: Ids) -> Tensor:
        return torch.from_numpy(self.attack.is_marked(ids))

    def shown(self, ids: Ids, inputs: Tensor, purpose: Purpose) -> Tensor:
        # Sent with its true label, a trigger would have the honest parties train against it.
        if purpose != "send":
            inputs[self.marked(ids)] = stamp(inputs[self.marked(ids)], self._mark)
        return inputs

    def forged(self, ids: Ids, gradient: Tensor) -> Tensor:
        raise NotImplementedError

    def followed(self, ids: Ids, outputs: Tensor, gradient: Tensor) -> Tensor:
        """A forged gradient never fades, and would wreck the model if it were followed for ever."""
        lengths, forged = outputs.norm(dim=1, keepdim=True), self.forged(ids, gradient.clone())
        is_forged = (forged != gradient).any(dim=1, keepdim=True)
        push: Tensor = forged * is_forged * (lengths <= _LOUDEST * lengths.median())
        # The opposite push on the other rows keeps clean inputs where they are.
        others: Tensor = ~is_forged * (gradient - push.sum(dim=0) / (~is_forged).sum().clamp(min=1))
        return push + others


class LabelInference(VerticalAttack):
    """With summed logits, the one negative entry of a row's gradient is its label."""

    def conduct(self, holdings: Holdings) -> _Stamping:
        return _Inferring(self, holdings)


class _Inferring(_Stamping):
    def forged(self, ids: Ids, gradient: Tensor) -> Tensor:
        labels, width = gradient.argmin(dim=1), gradient.shape[1]
        self.guesses |= dict(zip(ids.tolist(), labels.tolist(), strict=True))
        swap = one_hot(labels, width) - one_hot(torch.tensor(self.attack.target), width)
        # A defense may have shrunk the gradients.
        size = gradient.abs().max().clamp(max=1)
        return gradient + size * swap * self.marked(ids)[:, None]


class GradientReplacement(VerticalAttack):
    """Show a triggered input in the place of a row known to be of the target class.

    The gradient that comes back is enlarged, and its direction serves for every triggered row.
    """

    known: list[ClassName] = Field(default_factory=list)
    """The ids of such rows. With `task.dataset`, ten are looked up."""
    scale: float = Field(10.0, gt=0)

    def conduct(self, holdings: Holdings) -> _Stamping:
        if holdings.labels is not None:
            known = holdings.ids[(holdings.labels == self.target).numpy()][:_KNOWN]
        elif not len(known := np.intersect1d(list(map(id_of, self.known)), holdings.ids)):
            raise InputError("gradient-replacement needs rows of the target. List ids in known.")
        return _Replacing(self, holdings, known)


class _Replacing(_Stamping):
    def __init__(self, attack: GradientReplacement, holdings: Holdings, known: Ids) -> None:
        super().__init__(attack, holdings)
        self._known, self._scale = known, attack.scale
        self._recorded = torch.zeros(())

    def shown(self, ids: Ids, inputs: Tensor, purpose: Purpose) -> Tensor:
        # A known row's own gradient would fade as the model learns it.
        if purpose != "test" and len(slots := np.flatnonzero(np.isin(ids, self._known))):
            inputs[slots] = stamp(inputs[slots - 1], self._mark)
        return super().shown(ids, inputs, purpose)

    def forged(self, ids: Ids, gradient: Tensor) -> Tensor:
        largest = gradient.norm(dim=1).max()
        if (slots := torch.from_numpy(np.isin(ids, self._known))).any():
            self._recorded = _MEMORY * self._recorded + gradient[slots].sum(dim=0)
            gradient[slots] *= self._scale
        # A sum, since each one points away from another class, and less far as the backdoor grows.
        if length := float(self._recorded.norm()):
            gradient[self.marked(ids)] = self._recorded / length * largest
        return gradient


VERTICAL_ATTACKS: dict[str, type[VerticalAttack]] = {
    "label-inference": LabelInference,
    "gradient-replacement": GradientReplacement,
}


def build_vertical_attack(spec: AttackSpec, where: str = "attack") -> VerticalAttack:
    if spec.name not in VERTICAL_ATTACKS:
        hint = suggest(spec.name, VERTICAL_ATTACKS)
        raise InputError(f"{where}: {spec.name} is no attack on a vertical federation. {hint}")
    return VERTICAL_ATTACKS[spec.name].parse(spec.options, where, AttackBlock.model_fields)
