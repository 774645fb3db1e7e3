"""Small networks that defenses train for themselves. Their weights are arrays in the state."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Arrays = list[NDArray[np.float32]]


def fresh(widths: Sequence[int], rng: np.random.Generator) -> Arrays:
    """Each layer's matrix, and then its bias."""
    arrays = []
    for inputs, outputs in pairwise(widths):
        matrix = rng.standard_normal((inputs, outputs), np.float32) / np.float32(inputs**0.5)
        arrays += [matrix, np.zeros(outputs, np.float32)]
    return arrays


def tensors(arrays: Arrays) -> list[Tensor]:
    return [torch.tensor(array) for array in arrays]


def apply(weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
    for layer, (matrix, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        inputs = (torch.nn.functional.leaky_relu(inputs) if layer else inputs) @ matrix + bias
    return inputs


def fitted(arrays: Arrays, loss: Callable[[list[Tensor]], Tensor], steps: int, lr: float) -> Arrays:
    weights = [tensor.requires_grad_() for tensor in tensors(arrays)]
    optimizer = torch.optim.Adam(weights, lr, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(weights).backward()
        optimizer.step()
    trained = [tensor.detach().numpy() for tensor in weights]
    # A detector that diverged would stay broken in the state for good.
    return trained if all(np.isfinite(array).all() for array in trained) else arrays
