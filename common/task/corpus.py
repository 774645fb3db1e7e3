"""A whole labelled data set in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import TensorDataset

from common.task.partition import hold_out_test
from common.training.samples import Images

Labelled = tuple[NDArray[Any], NDArray[Any]]
"""Inputs and labels. Images are bytes, as samples x channels x height x width."""


def as_dataset(labelled: Labelled) -> TensorDataset:
    kind = Images if labelled[0].dtype == np.uint8 else TensorDataset
    return kind(*map(torch.from_numpy, labelled))


@dataclass(frozen=True)
class Corpus:
    train: TensorDataset
    test: TensorDataset

    @classmethod
    def of(cls, train: Labelled, test: Labelled | None) -> "Corpus":
        if test is None:
            inputs, labels = train
            train, test = ((inputs[rows], labels[rows]) for rows in hold_out_test(labels))
        return cls(as_dataset(train), as_dataset(test))
