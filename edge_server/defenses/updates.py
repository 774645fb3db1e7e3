"""A round's updates as one matrix, with what the rules compute from it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from common.training.weights import Vector, Weights

Floats = NDArray[np.float64]
Result = TypeVar("Result")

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
    members: Sequence[str] = ()
    """Where the row is a cohort's mean."""
    forwarded: Mapping[str, bytes] = field(default_factory=dict)
    """What an edge's stage passed up about each of that edge's clients."""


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

    Dropping, scaling or mixing rows gives a new view of the same memory.
    """

    def __init__(self, matrix: NDArray[np.float32], senders: Sequence[Sender]) -> None:
        self.senders = list(senders)
        self._matrix = _Matrix(matrix)
        self._rows = np.arange(len(matrix))
        self._scales = np.ones(len(matrix))
        self._mixing: Floats | None = None
        """Once rows are mixed: each one's factors for the rows that arrived."""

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
        if self._mixing is None:
            view._rows = self._rows[keep]
            view._scales = (self._scales if scales is None else self._scales * scales)[keep]
        else:
            view._mixing = (self._mixing if scales is None else self._mixing * scales[:, None])[
                keep
            ]
        return view

    def mixed(self, mixing: Floats) -> "Updates":
        """A row for each row of `mixing`, which combines these. It has no single sender."""
        view = copy(self)
        view.senders = [Sender(f"mix {index}") for index in range(len(mixing))]
        view._mixing = self.factors(mixing)
        return view

    def factors(self, weights: Floats) -> Floats:
        """Weights on these rows, as factors for the rows that arrived."""
        if self._mixing is not None:
            return weights @ self._mixing
        factors = np.zeros((*weights.shape[:-1], len(self._matrix.values)))
        factors[..., self._rows] = weights * self._scales
        return factors

    def row(self, index: int) -> Vector:
        if self._mixing is not None:
            return self.weighted_sum(np.eye(1, len(self), index)[0])
        row: Vector = self._matrix.values[self._rows[index]] * np.float32(self._scales[index])
        return row

    def columns(self, which: slice | NDArray[np.integer]) -> NDArray[np.float32]:
        """Some coordinates of every row. Do not write to the result."""
        block = self._matrix.values[:, which]
        if self._mixing is not None:
            return self._mixing.astype(np.float32) @ block
        if len(self) < len(block):
            block = block[self._rows]
        return (
            block * self._scales.astype(np.float32)[:, None] if (self._scales != 1).any() else block
        )

    def gram(self) -> Floats:
        """All pairwise dot products. The matrix is read for them once a round."""
        if self._mixing is not None:
            return self._mixing @ self._matrix.gram @ self._mixing.T
        gram = self._matrix.gram[np.ix_(self._rows, self._rows)]
        return gram * np.outer(self._scales, self._scales)

    def dots(self, vector: Vector) -> Floats:
        """The dot product of each row with `vector`."""
        parts = self.map_blocks(lambda block, span: block @ vector[span].astype(np.float64))
        total: Floats = np.sum(parts, axis=0)
        return total

    def cosines_with(self, vector: Vector) -> Floats:
        return ratio(self.dots(vector), self.norms() * length(vector))

    def norms(self) -> Floats:
        norms: Floats = np.sqrt(self.gram().diagonal().clip(min=0))
        return norms

    def clipping(self, bound: float) -> Floats:
        """The scales that shorten each update to a norm of at most `bound`."""
        norms = self.norms()
        scales: Floats = np.divide(bound, norms, out=np.ones(len(norms)), where=norms > bound)
        return scales

    def cosines(self) -> Floats:
        return cosines_of(self.gram())

    def squared_distances(self) -> Floats:
        gram = self.gram()
        squares = gram.diagonal()
        distances: Floats = np.maximum(squares[:, None] + squares - 2 * gram, 0)
        return distances

    def weighted_sum(self, weights: Floats) -> Vector:
        return self.factors(weights).astype(np.float32) @ self._matrix.values

    def weighted_mean(self, weights: Floats) -> Vector:
        return self.weighted_sum(weights / weights.sum())

    def map_blocks(self, work: Callable[[NDArray[np.float32], slice], Result]) -> list[Result]:
        """Call `work` with each block of `senders x coordinates`, and with its span."""
        spans = list(self._matrix.column_blocks())

        def run(share: NDArray[np.intp]) -> list[Result]:
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                return [work(self.columns(spans[index]), spans[index]) for index in share]

        # Blocks are independent, so the number of threads changes no bit of the result.
        threads = max(1, min(os.cpu_count() or 1, len(spans) // 2))
        with ThreadPoolExecutor(threads) as pool:
            shares = pool.map(run, np.array_split(np.arange(len(spans)), threads))
            return [result for share in shares for result in share]

    def per_coordinate(self, rule: Callable[[NDArray[np.float32]], NDArray[Any]]) -> Vector:
        """Apply `rule` to blocks of `coordinates x senders`, sorted along the senders."""
        result = np.empty(self.width, np.float32)

        def fill(block: NDArray[np.float32], span: slice) -> None:
            ordered = block.T.copy()
            ordered.sort(axis=1)
            result[span] = rule(ordered)

        self.map_blocks(fill)
        return result


def length(vector: Vector) -> float:
    return float(np.sqrt(np.einsum("i,i", vector, vector, dtype=np.float64)))


def ratio(above: ArrayLike, below: ArrayLike) -> Floats:
    """Zero where `below` is."""
    above, below = np.broadcast_arrays(np.asarray(above, np.float64), below)
    result: Floats = np.divide(above, below, out=np.zeros(above.shape), where=below != 0)
    return result


def cosines_of(gram: Floats) -> Floats:
    """A zero update has cosine 0 with every other."""
    norms = np.sqrt(gram.diagonal().clip(min=0))
    return ratio(gram, np.outer(norms, norms)).clip(-1, 1)
