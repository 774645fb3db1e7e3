"""A filter learns from a few trusted samples which of many others are suspect."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from common.config.errors import InputError
from common.config.section import Section

if TYPE_CHECKING:
    from common.training.samples import Batch, Samples
    from common.training.trainer import Trainer

Scores = NDArray[np.float64]
Judge = Callable[["Batch"], Scores]
"""A score for each sample. Above 0, it is suspect."""

LEAST_TRUSTED = 20
_MOST_TRUSTED = 20_000
_HELD_OUT = 0.25


@dataclass(frozen=True)
class Lesson:
    """What a filter learns from."""

    taught: "Batch"
    held_out: "Batch"
    """For the threshold, which samples that were learned from would set too tight."""
    classes: int
    """0 for regression."""
    total: int
    """How many samples there are, trusted or not."""
    trainer: "Trainer"
    seed: tuple[object, ...]

    @classmethod
    def of(cls, trusted: "Samples", others: int, trainer: "Trainer", *seed: object) -> "Lesson":
        from common.training.randomness import generator

        if len(trusted) < LEAST_TRUSTED:
            raise InputError(
                f"A filter needs {LEAST_TRUSTED} trusted samples, and has {len(trusted)}. Add some."
            )
        order = generator(*seed, "trusted").permutation(len(trusted))[:_MOST_TRUSTED]
        held_out, taught = map(trusted.batch, np.split(order, [round(_HELD_OUT * len(order))]))
        classes = 0 if trusted.is_numeric else trainer.network.count_outputs(trusted)
        return cls(taught, held_out, classes, len(trusted) + others, trainer, seed)


class Filter(Section):
    """Its annotated attributes are its options."""

    def learn(self, lesson: Lesson) -> Judge:
        raise NotImplementedError

    def scores(self, samples: "Samples", lesson: Lesson) -> Scores:
        """A class that no trusted sample has cannot be judged, and its samples get NaN."""
        judge, found = self.learn(lesson), []
        for inputs, labels in samples.in_order():
            is_known = np.isin(labels, lesson.taught[1].unique()) if lesson.classes else True
            found.append(
                np.where(is_known, np.nan_to_num(judge((inputs, labels)), nan=1e9), np.nan)
            )
        return np.concatenate(found)
