"""A round's updates as one matrix, with what the rules compute from it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.training.weights import Vector, Weights

Floats = NDArray[np.float64]

# A block of this many values stays in the processor's cache while it is sorted or multiplied.
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class Sender:
    name: str
    samples: float = 1.0
    """The claimed sample count, capped."""
    alarm: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)
    buffers: Weights = field(default_factory=dict)
    was_capped: bool = False


class _Matrix:
    """The rows as they arrived, shared by every stage of a round."""

    def __init__(self, values: NDArray[np.float32]) -> None:
        self.values = values.view()
        self.values.flags.writeable = False

    def column_blocks(self) -> Iterator[slice]:
        rows, columns = self.values.shape
        width = max(256, _BLOCK_VALUES // max(rows, 1))
        return (slice(start, start + width) for start in range(0, columns, width))

    @cached_property
    def gram(self) -> Floats:
        # float32 would overflow on a huge update, and lose the distance between near-equal ones.
        total = np.zeros((len(self.values),) * 2)
        for columns in self.column_blocks():
            block = self.values[:, columns].astype(np.float64)
            total += block @ block.T
        return total


class Updates:
    """`n x d` updates (model minus base), one row for each sender, in name order.

    Dropping or scaling rows gives a new view of the same memory.
    """

    def __init__(self, matrix: NDArray[np.float32], senders: Sequence[Sender]) -> None:
        self.senders = list(senders)
        self._matrix = _Matrix(matrix)
        self._rows = np.arange(len(matrix))
        self._scales = np.ones(len(matrix))

    def __len__(self) -> int:
        return len(self.senders)

    @property
    def names(self) -> list[str]:
        return [sender.name for sender in self.senders]

    @property
    def width(self) -> int:
        return int(self._matrix.values.shape[1])

    def narrowed(self, keep: NDArray[np.bool_], scales: Floats | None = None) -> "Updates":
        view = copy(self)
        view.senders = [sender for sender, kept in zip(self.senders, keep, strict=True) if kept]
        view._rows = self._rows[keep]
        view._scales = (self._scales if scales is None else self._scales * scales)[keep]
        return view

    def row(self, index: int) -> Vector:
        row: Vector = self._matrix.values[self._rows[index]] * np.float32(self._scales[index])
        return row

    def gram(self) -> Floats:
        """All pairwise dot products. The matrix is read for them once a round."""
        gram = self._matrix.gram[np.ix_(self._rows, self._rows)]
        return gram * np.outer(self._scales, self._scales)

    def norms(self) -> Floats:
        return np.sqrt(self.gram().diagonal())

    def clipping(self, bound: float) -> Floats:
        """The scales that shorten each update to a norm of at most `bound`."""
        norms = self.norms()
        scales: Floats = np.divide(bound, norms, out=np.ones(len(norms)), where=norms > bound)
        return scales

    def cosines(self) -> Floats:
        """A zero update has cosine 0 with every other."""
        norms = self.norms()
        norms[norms == 0] = np.inf
        return np.clip(self.gram() / np.outer(norms, norms), -1, 1)

    def squared_distances(self) -> Floats:
        gram = self.gram()
        squares = gram.diagonal()
        distances: Floats = np.maximum(squares[:, None] + squares - 2 * gram, 0)
        return distances

    def weighted_mean(self, weights: Floats) -> Vector:
        factors = np.zeros(len(self._matrix.values), np.float32)
        factors[self._rows] = weights / weights.sum() * self._scales
        return factors @ self._matrix.values

    def per_coordinate(self, rule: Callable[[NDArray[np.float32]], NDArray[Any]]) -> Vector:
        """Apply `rule` to blocks of `coordinates x senders`, sorted along the senders."""
        result = np.empty(self.width, np.float32)
        scales = self._scales.astype(np.float32)
        is_whole, is_scaled = len(self) == len(self._matrix.values), (scales != 1).any()

        def fill(blocks: list[slice]) -> None:
            for columns in blocks:
                block = self._matrix.values[
                    slice(None) if is_whole else self._rows, columns
                ].T.copy()
                if is_scaled:
                    block *= scales
                block.sort(axis=1)
                result[columns] = rule(block)

        # Blocks are independent, so the number of threads changes no bit of the result.
        blocks = list(self._matrix.column_blocks())
        threads = max(1, min(os.cpu_count() or 1, len(blocks) // 2))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, (blocks[first::threads] for first in range(threads))))
        return result
