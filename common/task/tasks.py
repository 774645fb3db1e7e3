"""A task gives each node the model and that node's own data."""

from abc import ABC, abstractmethod
from dataclasses import fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import torch

from common.config.errors import InputError
from common.config.node import NodeConfig
from common.config.schema import TaskSettings
from common.config.user_code import blaming, load_file
from common.task.datasets import default_data_dir, load_corpus
from common.task.models import build_model
from common.task.partition import deal
from common.training.network import Network, seed_torch
from common.training.samples import Samples
from common.training.trainer import Recipe, Trainer

Split = Literal["train", "root", "test"]


class Task(ABC):
    recipe = Recipe()
    class_names: list[str] | None = None

    def __init__(self, settings: TaskSettings, seed: int) -> None:
        self.settings = settings
        self.seed = seed

    @abstractmethod
    def _model(self) -> torch.nn.Module: ...

    @abstractmethod
    def data(self, node: NodeConfig, split: Split) -> Samples | None:
        """The node's own samples, or None where it has none."""

    @cached_property
    def trainer(self) -> Trainer:
        """Shared by the nodes of one process, which load their weights before each use."""
        seed_torch(self.seed, "model")
        return Trainer(Network(self._model(), self.settings.device), self.recipe)

    @property
    def network(self) -> Network:
        return self.trainer.network


class BuiltInTask(Task):
    def __init__(self, settings: TaskSettings, seed: int, clients: int, servers: int) -> None:
        super().__init__(settings, seed)
        data_dir = Path(settings.data_dir) if settings.data_dir else default_data_dir()
        self._corpus = load_corpus(settings.dataset, data_dir, settings.image_size)
        self.class_names = self._corpus.classes
        labels = self._corpus.train.tensors[1].numpy()
        self.root_rows, self.client_rows = deal(labels, settings, clients, servers, seed)

    def _model(self) -> torch.nn.Module:
        _, channels, height, width = self._corpus.train.tensors[0].shape
        shape = (channels, height, width)
        return build_model(self.settings.model, shape, len(self._corpus.classes))

    def data(self, node: NodeConfig, split: Split) -> Samples | None:
        if split == "test":
            return Samples(self._corpus.test)
        rows = self.client_rows if split == "train" else self.root_rows
        return Samples(self._corpus.train, rows[node.share.index]) or None


class FileTask(Task):
    def __init__(self, settings: TaskSettings, seed: int, path: Path) -> None:
        super().__init__(settings, seed)
        self._path = path
        seed_torch(seed, "task file")
        self._functions = {k: v for k, v in vars(load_file(path)).items() if callable(v)}
        for name, signature in (("model", "model()"), ("data", "data(node, split)")):
            if name not in self._functions:
                raise InputError(f"{path} must define {signature}. `hedgerow init` shows how.")
        parts = {field.name for field in fields(Recipe)} & self._functions.keys()
        # A stock ClientApp's task file has a train() of its own, which is not ours to call.
        if not settings.client_app:
            self.recipe = Recipe(**{name: self._functions[name] for name in parts})

    def _model(self) -> torch.nn.Module:
        with blaming(self._path, "model()"):
            model = self._functions["model"]()
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"{self._path}: model() must return a torch.nn.Module.")
        return model

    def data(self, node: NodeConfig, split: Split) -> Samples | None:
        network = self.network
        seed_torch(self.seed, node.name, split)
        with blaming(self._path, f"data({node.name!r}, {split!r})"):
            dataset = self._functions["data"](node.name, split)
            if dataset is None or not (samples := Samples(dataset)):
                return None
            network.count_classes(samples)
        return samples


def task_of(node: NodeConfig) -> Task:
    return _load(node.task.model_dump_json(), node.seed, node.share.clients, node.share.servers)


@lru_cache(maxsize=4)
def _load(settings_json: str, seed: int, clients: int, servers: int) -> Task:
    settings = TaskSettings.model_validate_json(settings_json)
    if settings.file:
        return FileTask(settings, seed, Path(settings.file))
    return BuiltInTask(settings, seed, clients, servers)
