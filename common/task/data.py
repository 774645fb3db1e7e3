"""Where a node's samples come from: files that Hedgerow reads, or the task file's `data`."""

import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils.data import Dataset, Subset

from common.config.data_schema import DataSchema, class_index
from common.config.errors import InputError
from common.config.node import NodeConfig
from common.task.corpus import Corpus, as_dataset
from common.task.partition import deal, strata
from common.task.sources import describe_data, load_corpus, read_samples
from common.training.samples import Indices, Samples

Split = Literal["train", "root", "test"]


def has_dataset(node: NodeConfig) -> bool:
    """Without one, each node has only what its own `data` names."""
    return node.task.dataset != ""


class StoredData:
    """A node's own `data`, or else its share of `task.dataset`, which is read only then."""

    def __init__(self, node: NodeConfig) -> None:
        self._node = node
        if not node.data_schema and not has_dataset(node):
            raise InputError(
                f"{node.task.file} must define data(node, split), unless task.dataset or the "
                "nodes' own data name tables or images. `hedgerow init` shows how."
            )
        self.schema: DataSchema = node.data_schema or describe_data(node.task)

    @cached_property
    def _corpus(self) -> Corpus:
        return load_corpus(self._node.task, self.schema)

    @cached_property
    def shares(self) -> tuple[list[Indices], list[Indices]]:
        """The rows of each server and of each client."""
        node, labels = self._node, strata(self._corpus.train.tensors[1].numpy())
        return deal(labels, node.task, node.share.clients, node.share.servers, node.seed)

    def samples(self, node: NodeConfig, split: Split) -> Samples | None:
        is_numeric = self.schema.classes is None
        if own := node.task.test if split == "test" else node.data:
            labelled = read_samples(Path(own), self.schema, "test" if split == "test" else "train")
            return Samples(as_dataset(labelled), is_numeric=is_numeric)
        if not has_dataset(node):
            return None
        if split == "test":
            return Samples(self._corpus.test, is_numeric=is_numeric) or None
        shares = self.shares[split == "train"]
        if node.share.index >= len(shares):
            return None
        return Samples(self._corpus.train, shares[node.share.index], is_numeric) or None


def samples_from_code(
    data: Callable[..., Any], node: NodeConfig, split: Split, outputs: Callable[[Samples], int]
) -> Samples | None:
    """Call a task file's `data`. `outputs` tries the model on the result."""
    own = node.task.test if split == "test" else node.data
    if "path" in inspect.signature(data).parameters:
        dataset = data(node.name, split, path=Path(own) if own else None)
    elif own:
        raise InputError(
            f"{node.task.file} cannot read {own}: its data() takes no path. Define "
            "data(node, split, path), or remove data() to have tables and images read for you."
        )
    else:
        dataset = data(node.name, split)
    is_numeric = node.task.objective == "regression"
    if dataset is None or not (samples := Samples(dataset, is_numeric=is_numeric)):
        return None
    names = None if is_numeric else _folder_classes(dataset)
    if names and node.task.classes:
        places = [class_index(name, node.task.classes, node.name) for name in names]
        samples = Samples(dataset, relabel=torch.tensor(places))
    width = outputs(samples)
    if (expected := len(node.task.classes or names or ())) not in (0, width):
        raise InputError(
            f"The model has {width} outputs, and {node.name} knows {expected} classes, so its "
            "labels may be shifted. List every class in task.classes, in the order of the outputs."
        )
    return samples


def _folder_classes(dataset: Dataset[Any]) -> list[str] | None:
    """torchvision's ImageFolder numbers whichever classes it finds on this one machine."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if hasattr(dataset, "find_classes") and not getattr(dataset, "target_transform", None):
        return list(getattr(dataset, "classes", ()))
    return None
