"""A torch model that takes and gives weights as NumPy arrays."""

from collections.abc import Iterable, Iterator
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
    def __init__(self, module: torch.nn.Module, device: str = "cpu") -> None:
        self.device = torch.device(device)
        if self.device.type == "cuda":
            if (self.device.index or 0) >= torch.cuda.device_count():
                raise InputError(f'There is no CUDA device {device!r} here. Set device = "cpu".')
            torch.backends.cudnn.deterministic = True
        self.module = module.to(self.device)
        try:
            self.initial = self.weights()
        except (TypeError, AttributeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"The model's state_dict cannot be sent as arrays ({error}). "
                "Use float32 layers whose sizes are known."
            ) from None
        parameters = dict(module.named_parameters(remove_duplicate=False))
        self.layout = Layout(self.initial, self.initial.keys() - parameters.keys())

    def weights(self) -> Weights:
        state = self.module.state_dict()
        return {key: tensor.cpu().numpy().copy() for key, tensor in state.items()}

    def load(self, weights: Weights) -> None:
        self.module.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})

    def outputs(self, weights: Weights, batches: Iterable[Batch]) -> tuple[NDArray[Any], ...]:
        """The logits of `weights` on every sample, and the labels."""
        self.load(weights)
        self.module.eval()
        logits, labels = [], []
        with torch.no_grad():
            for inputs, targets in batches:
                logits.append(self.module(inputs.to(self.device)).float().cpu().numpy())
                labels.append(targets.numpy())
        return np.concatenate(logits), np.concatenate(labels)

    def count_classes(self, samples: Samples) -> int:
        """Try the model on a first batch, so that a mismatch stops a node before it joins."""
        batch = next(samples.in_order())
        try:
            logits, labels = self.outputs(self.initial, [batch])
        except Exception as error:
            raise InputError(
                f"The model fails on {batch[0].dtype} inputs of shape {tuple(batch[0].shape)}: "
                f"{error}. Make the model and the data agree."
            ) from error
        if logits.ndim != 2 or labels.min() < 0 or labels.max() >= logits.shape[1]:
            raise InputError(
                f"The model's output has shape {logits.shape}, and the labels run from "
                f"{labels.min()} to {labels.max()}. It must give one logit for each class."
            )
        return int(logits.shape[1])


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
