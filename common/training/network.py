"""A torch model that takes and gives weights as NumPy arrays."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from common.config.errors import InputError
from common.training.randomness import seed_globals
from common.training.samples import Batch, Samples
from common.training.weights import Layout, Weights


def seed_torch(*parts: object) -> None:
    seed = seed_globals(*parts)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Network:
    """Its weights are those that travel: tied ones once, and frozen ones not at all."""

    keep = 1.0
    """The share of each layer's weights that is in use."""

    def __init__(
        self, module: torch.nn.Module, device: str = "cpu", sends_all: bool = False
    ) -> None:
        self.device = torch.device(device)
        if self.device.type == "cuda":
            if (self.device.index or 0) >= torch.cuda.device_count():
                raise InputError(f'There is no CUDA device {device!r} here. Set device = "cpu".')
            torch.backends.cudnn.deterministic = True
        self.module = module.to(self.device)
        try:
            self._sent = list(module.state_dict()) if sends_all else _changing_keys(module)
            self.initial = self.weights()
        except (TypeError, AttributeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"The model's state_dict cannot be sent as arrays ({error}). "
                "Use float32 layers whose sizes are known."
            ) from None
        self.layout = Layout(self.initial, self.initial.keys() - self.parameters().keys())
        if not self.layout.size:
            raise InputError("The model has nothing to train. Unfreeze a layer.")

    def parameters(self) -> dict[str, torch.nn.Parameter]:
        return dict(self.module.named_parameters(remove_duplicate=False))

    def weights(self) -> Weights:
        state = self.module.state_dict()
        return {key: state[key].cpu().numpy().copy() for key in self._sent}

    def whole(self, weights: Weights) -> Weights:
        """The full state_dict that `weights` stand for."""
        self.load(weights)
        return {key: value.cpu().numpy().copy() for key, value in self.module.state_dict().items()}

    def frozen_mark(self) -> list[float]:
        """The length of the weights that are not sent, and their projection on a fixed line."""
        squares = projection = 0.0
        for tensor in self._frozen():
            for piece in tensor.detach().flatten().split(1 << 20):
                values = piece.cpu().double().numpy()
                squares += values @ values
                projection += values @ np.cos(np.arange(len(values)))
        return [float(np.sqrt(squares)), float(projection)] if squares else []

    def _frozen(self) -> list[torch.Tensor]:
        return [tensor for key, tensor in self.module.named_parameters() if key not in self.initial]

    def tensors(self, weights: Weights) -> dict[str, torch.Tensor]:
        """What the module holds for `weights`, by its own keys."""
        return {key: torch.tensor(array, device=self.device) for key, array in weights.items()}

    def load(self, weights: Weights) -> None:
        self.module.load_state_dict(self.tensors(weights), strict=False)

    def outputs(self, weights: Weights, batches: Iterable[Batch]) -> tuple[NDArray[Any], ...]:
        """The logits of `weights` on every sample, and the labels."""
        self.load(weights)
        self.module.eval()
        logits, labels = [], []
        with torch.no_grad():
            for inputs, targets in batches:
                outputs = self.module(inputs.to(self.device)).float().cpu().numpy()
                logits.append(outputs[:, None] if outputs.ndim == 1 else outputs)
                labels.append(targets.numpy())
        return np.concatenate(logits), np.concatenate(labels)

    def function(self, weights: Weights) -> Callable[[torch.Tensor], torch.Tensor]:
        """The logits of `weights`, with gradients for the inputs. What is loaded stays as it is."""
        tensors = self.tensors(weights)

        def logits(inputs: torch.Tensor) -> torch.Tensor:
            was_training, placed = self.module.training, inputs.to(self.device, copy=True)
            outputs: torch.Tensor = torch.func.functional_call(self.module.eval(), tensors, placed)
            self.module.train(was_training)
            return outputs.cpu()

        return logits

    def count_outputs(self, samples: Samples) -> int:
        """Try the model on a first batch, so that a mismatch stops a node before it joins."""
        batch = next(samples.in_order())
        try:
            logits, labels = self.outputs(self.initial, [batch])
        except Exception as error:
            raise InputError(
                f"The model fails on {batch[0].dtype} inputs of shape {tuple(batch[0].shape)}: "
                f"{error}. Make the model and the data agree."
            ) from error
        if samples.is_numeric:
            if logits.shape[1:] != (1,):
                raise InputError(
                    f"The model's output has shape {logits.shape}. "
                    "For regression it must give one number for each sample."
                )
        elif logits.ndim != 2 or labels.min() < 0 or labels.max() >= logits.shape[1]:
            raise InputError(
                f"The model's output has shape {logits.shape}, and the labels run from "
                f"{labels.min()} to {labels.max()}. It must give one logit for each class."
            )
        return int(logits.shape[1])


def _changing_keys(module: torch.nn.Module) -> list[str]:
    keys: dict[object, str] = {}
    for key, tensor in module.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.nn.Parameter):
            if tensor.requires_grad:
                keys.setdefault(id(tensor), key)
        # A buffer that starts with infinities is a fixed mask, and would fail every screening.
        elif tensor.isfinite().all():
            keys[key] = key
    return list(keys.values())


class Yardstick:
    """A small fixed set on which models are compared sample by sample."""

    def __init__(self, network: Network, samples: Samples) -> None:
        self._network = network
        # Read once, so that random augmentation shows every model the same inputs.
        self._batches = list(samples.in_order())
        self.labels = np.concatenate([labels.numpy() for _, labels in self._batches])

    def logits(self, weights: Weights) -> NDArray[np.float32]:
        # A model may write to its input.
        batches = ((inputs.clone(), labels) for inputs, labels in self._batches)
        return self._network.outputs(weights, batches)[0]
