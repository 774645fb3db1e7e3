"""An attack is up to three parts: poison the data, shape the update, and alarm or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from common.config.section import Section
from common.training.weights import Vector

if TYPE_CHECKING:
    from common.training.samples import Batch


@dataclass(frozen=True)
class Turn:
    """What an attacker knows in a round."""

    name: str
    accomplices: Sequence[str]
    """The colluding nodes under the same parent, this one included, in name order."""
    round: int
    classes: int
    """0 for regression."""
    rng: np.random.Generator


class Attack(Section):
    """Its annotated attributes are its options. Each part that it leaves alone stays honest."""

    alarm: bool = Field(False, description="Raise a Siren alarm in every round of the attack")

    def check(self, batch: "Batch", classes: int) -> None:
        """Raise `ValueError` if the options do not fit the task."""

    def poison(self, batch: "Batch", turn: Turn) -> "Batch":
        """Change a training batch. Leave the given tensors as they are."""
        return batch

    def shape(self, update: Vector, turn: Turn) -> Vector:
        """Change the trained update: the model minus the one that was received."""
        return update

    def goal(self, batch: "Batch") -> "Batch | None":
        """For a targeted attack: test inputs, with the labels that the attacker wants for them."""
        return None

    @property
    def poisons_data(self) -> bool:
        return type(self).poison is not Attack.poison


def check_classes(classes: int, **labels: int | None) -> None:
    for option, label in labels.items():
        if label is not None and not classes:
            raise ValueError(f"{option} names a class, and regression has none.")
        if label is not None and label >= classes:
            raise ValueError(f"{option} is {label}, but the classes are 0 to {classes - 1}.")
