"""A whole labelled image data set in memory."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from common.task.partition import stratified_order
from common.training.randomness import generator
from common.training.samples import Images, Indices

Labelled = tuple[NDArray[Any], Indices]
"""Bytes as samples x channels x height x width, and a class index for each sample."""


@dataclass(frozen=True)
class Corpus:
    train: Images
    test: Images
    classes: list[str]

    @classmethod
    def of(cls, train: Labelled, test: Labelled | None, classes: list[str]) -> "Corpus":
        """Without a test set, the same fifth is held out under every seed."""
        if test is None:
            images, labels = train
            order = stratified_order(labels, generator("test split"))
            held, kept = order[: len(order) // 5], order[len(order) // 5 :]
            train, test = (images[kept], labels[kept]), (images[held], labels[held])
        train_set, test_set = (Images(*map(torch.from_numpy, pair)) for pair in (train, test))
        return cls(train_set, test_set, classes)
