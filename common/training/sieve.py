"""Splitting a layer's update into what clean data explains, and the rest.

Let A be the inputs that clean samples give the layer. Honest training changes its weights by errors
times inputs like A, whatever the mix of classes. For a change W, with C = A'A:

    explained = W C (C + ridge)^-1        rest = W - explained
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from common.training.batches import Batch
from common.training.network import Network
from common.training.taps import Floats, Tap, listen, tappable
from common.training.weights import Weights

Changes = NDArray[np.float32]
"""Updates x outputs x inputs."""

# These bound the cost for any layer.
_MOST_OUTPUTS = 64
_MOST_INPUTS = 2048
_MOST_ROWS = 256


def _some(count: int, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    return np.sort(rng.choice(count, min(count, most), replace=False))


def ridge_fit(rows: Floats, strength: float) -> Floats:
    """The matrix that writes any vector as a combination of `rows`, as far as they allow."""
    ridge = strength * len(rows) * rows.var(axis=0).mean() + 1e-6 * np.mean(rows**2) or 1
    if len(rows) > rows.shape[1]:
        return np.linalg.inv(rows.T @ rows + ridge * np.eye(rows.shape[1])) @ rows.T
    return rows.T @ np.linalg.inv(rows @ rows.T + ridge * np.eye(len(rows)))


class Sieve:
    def __init__(self, tap: Tap, start: int, rng: np.random.Generator) -> None:
        """`start` is where the layer lies in an update. Of a large layer, `rng` picks a part."""
        inputs, errors = np.concatenate(tap.inputs), np.concatenate(tap.errors)
        width = inputs.shape[1]
        self.outputs, ins = (
            _some(errors.shape[1], _MOST_OUTPUTS, rng),
            _some(width, _MOST_INPUTS, rng),
        )
        self.coordinates = start + self.outputs[:, None] * width + ins
        self.columns, self.inputs = ins, inputs[:, ins]
        if len(ins) > _MOST_ROWS:
            self.inputs = self.inputs[_some(len(inputs), _MOST_ROWS, rng)]
        factors = [ridge_fit(self.inputs, 1), self.inputs]
        is_tall = len(self.inputs) > len(ins)
        self._factors = [f.astype(np.float32) for f in ([np.dot(*factors)] if is_tall else factors)]

    def explained(self, changes: Changes) -> Changes:
        rows = changes.reshape(-1, changes.shape[-1])
        for factor in self._factors:
            rows = rows @ factor
        return rows.reshape(changes.shape)


def sieves_of(
    network: Network,
    model: Weights,
    batches: Iterable[Batch],
    rng: np.random.Generator,
    most: int = 6,
) -> dict[str, Sieve]:
    """By the key of their weights: for the output layer, and a random choice of the others."""
    keys = list(tappable(network))
    chosen = [keys[index] for index in _some(len(keys[:-1]), most - 1, rng)] + keys[-1:]
    taps = listen(network, model, chosen, batches, rng)
    return {key: Sieve(tap, network.layout.spans[key].start, rng) for key, tap in taps.items()}
