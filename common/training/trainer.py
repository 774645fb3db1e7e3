"""Local training, on a client's data or a server's root set."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from common.config.schema import TrainSettings
from common.training.network import Network, seed_torch, torch_threads
from common.training.randomness import generator
from common.training.samples import Batch, BatchFilter, Samples
from common.training.sgd import Sgd
from common.training.weights import Weights

Optimizer = torch.optim.Optimizer | Sgd

_WEIGHTED = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


def _default_loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if labels.is_floating_point():
        # Squared error lets one outlier blow up a step that suits cross-entropy.
        return torch.nn.functional.huber_loss(outputs.flatten(), labels)
    return torch.nn.functional.cross_entropy(outputs, labels)


@contextmanager
def _held_near_start(model: torch.nn.Module, mu: float | None) -> Iterator[None]:
    """FedProx (Li et al., MLSys 2020), as gradient hooks, so that a user's own loop has it too."""

    def pull(parameter: torch.Tensor, start: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        return (parameter.detach() - start).mul_(mu or 0).add_(gradient)

    with ExitStack() as hooks:
        for parameter in model.parameters() if mu else ():
            if parameter.requires_grad:
                hook = partial(pull, parameter, parameter.detach().clone())
                hooks.callback(parameter.register_hook(hook).remove)
        yield


@contextmanager
def _dropping(model: torch.nn.Module, settings: TrainSettings) -> Iterator[None]:
    """The dropout defense (Zhao et al., IEEE Network 2021), as hooks, so that any model has it."""

    def drop(values: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.dropout(values, settings.dropout)

    with ExitStack() as hooks:
        if settings.dropout and settings.dropout_of == "gradients":
            for parameter in filter(lambda p: p.requires_grad, model.parameters()):
                # Zeroed, and the others not enlarged in return.
                hook = parameter.register_hook(lambda slope: drop(slope) * (1 - settings.dropout))
                hooks.callback(hook.remove)
        elif settings.dropout:
            weighted = [m for m in model.modules() if isinstance(m, _WEIGHTED)]
            for layer in weighted[1:]:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: (drop(x[0]),)))
        yield


def _default_optimizer(model: torch.nn.Module, settings: TrainSettings) -> Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, lr, weight_decay=decay, fused=True)
    return Sgd(parameters, lr, settings.momentum, decay, fused=True)


@dataclass(frozen=True)
class Recipe:
    """The parts of training that a task file can replace, by a function of the same name."""

    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = _default_loss
    optimizer: Callable[[torch.nn.Module, TrainSettings], Optimizer] = _default_optimizer
    train: Callable[[torch.nn.Module, Iterable[Batch], TrainSettings], float | None] | None = None


@dataclass(frozen=True)
class Trainer:
    network: Network
    recipe: Recipe

    def with_loss(self, loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> "Trainer":
        """It drops a task file's own loop, which would ignore the loss."""
        return Trainer(self.network, Recipe(loss, self.recipe.optimizer))

    def train(
        self,
        start: Weights,
        samples: Samples,
        settings: TrainSettings,
        seed: tuple[object, ...],
        batch_filter: BatchFilter | None = None,
    ) -> tuple[Weights, float | None]:
        """Return the trained weights and the mean loss."""
        seed_torch(*seed, "train")
        steps = samples.steps(settings)
        batches = islice(samples.shuffled(settings.batch_size, generator(*seed, "batches")), steps)
        device = self.network.device
        filtered = map(batch_filter, batches) if batch_filter else batches
        placed = ((inputs.to(device), labels.to(device)) for inputs, labels in filtered)
        self.network.load(start)
        self.network.module.train()
        self.network.module.zero_grad()
        with (
            torch_threads(settings.threads),
            _held_near_start(self.network.module, settings.proximal_mu),
            _dropping(self.network.module, settings),
        ):
            loss = (self.recipe.train or self._descend)(self.network.module, placed, settings)
        return self.network.weights(), None if loss is None else float(loss)

    def _descend(
        self, model: torch.nn.Module, batches: Iterable[Batch], settings: TrainSettings
    ) -> float:
        optimizer = self.recipe.optimizer(model, settings)
        losses = []
        for inputs, labels in batches:
            loss = self.recipe.loss(model(inputs), labels)
            loss.backward()
            if settings.clip_norm:
                torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())
