"""Labelled data that hands out batches by index."""

from collections.abc import Callable, Iterator, Sized
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, TensorDataset, default_collate

from common.config.errors import InputError
from common.config.schema import TrainSettings

Batch = tuple[torch.Tensor, torch.Tensor]
BatchFilter = Callable[[Batch], Batch]
Indices = NDArray[np.int64]

_SCORING_BATCH = 256


class Images(TensorDataset):
    """Images kept as bytes, a quarter of their size as floats, and served in [0, 1]."""

    def __getitem__(self, index: Any) -> tuple[torch.Tensor, ...]:
        return self.served(*super().__getitem__(index))

    @staticmethod
    def served(images: torch.Tensor, labels: torch.Tensor) -> Batch:
        return images / 255, labels


def _take(dataset: TensorDataset, rows: Indices) -> tuple[torch.Tensor, ...]:
    """`index_select` copies whole rows, where indexing goes value by value."""
    index = torch.from_numpy(rows)
    parts = tuple(whole.index_select(0, index.to(whole.device)) for whole in dataset.tensors)
    return dataset.served(*parts) if isinstance(dataset, Images) else parts


class Samples:
    """Some rows of a map-style data set of (input, label) pairs.

    Labels leave here as int64 classes, or as float32 amounts if `is_numeric`. Losses and scores
    tell classification from regression by that type.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        rows: Indices | None = None,
        is_numeric: bool = False,
        relabel: torch.Tensor | None = None,
    ) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            raise InputError(
                f"Data must be a torch Dataset with a length, not {type(dataset).__name__}."
            )
        self._dataset = dataset
        self.is_numeric = is_numeric
        self._relabel = relabel
        self._rows = np.arange(len(cast(Sized, dataset))) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def subset(self, positions: Indices) -> "Samples":
        return Samples(self._dataset, self._rows[positions], self.is_numeric, self._relabel)

    def joined(self, other: "Samples") -> "Samples":
        """Without a copy. Rows of different data sets are then read one by one."""
        if other._dataset is self._dataset:
            rows = np.concatenate([self._rows, other._rows])
            return Samples(self._dataset, rows, self.is_numeric, self._relabel)
        return Samples(ConcatDataset([_Rows(self), _Rows(other)]), None, self.is_numeric)

    def batch(self, positions: Indices | slice) -> Batch:
        rows = self._rows[positions]
        if type(self._dataset) in (TensorDataset, Images):
            pair = _take(cast(TensorDataset, self._dataset), rows)
        else:
            pair = default_collate([self._dataset[row] for row in rows.tolist()])
        if not isinstance(pair, list | tuple) or list(map(torch.is_tensor, pair)) != [True, True]:
            raise InputError("Each sample must be a pair: an input tensor and a label.")
        inputs, labels = pair
        if self.is_numeric:
            if labels.numel() != len(inputs):
                raise InputError("For regression, each label must be one number.")
            return inputs, labels.flatten().float()
        if labels.ndim != 1 or (labels.is_floating_point() and (labels != labels.round()).any()):
            raise InputError(
                "Each label must be one class index, a whole number from 0. "
                'To predict amounts, set task.objective = "regression".'
            )
        return inputs, labels.long() if self._relabel is None else self._relabel[labels]

    def in_order(self) -> Iterator[Batch]:
        for start in range(0, len(self), _SCORING_BATCH):
            yield self.batch(slice(start, start + _SCORING_BATCH))

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Endless batches, epoch after epoch."""
        while True:
            order = rng.permutation(len(self))
            starts = np.arange(1, self.batches_per_epoch(batch_size)) * batch_size
            for positions in np.split(order, starts):
                yield self.batch(positions)

    def steps(self, settings: TrainSettings) -> int:
        return settings.count_steps(self.batches_per_epoch(settings.batch_size))

    def batches_per_epoch(self, batch_size: int) -> int:
        # A lone last sample joins the batch before it, since BatchNorm cannot train on one.
        whole, rest = divmod(len(self), batch_size)
        return max(1, whole + (rest > 1))


class _Rows(Dataset[Batch]):
    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Batch:
        inputs, labels = self._samples.batch(slice(index, index + 1))
        return inputs[0], labels[0]
