"""A round's updates as one matrix, with what the rules compute from it."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from common.training.weights import Vector, Weights
from edge_server.defenses.matrix import Floats, Matrix

__all__ = ["Floats", "Sender", "Updates", "cosines_of", "length", "ratio"]

Result = TypeVar("Result")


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


class Updates:
    """`n x d` updates (model minus base), one row for each sender, in name order.

    Dropping, scaling or mixing rows gives a new view of the same memory.
    """

    def __init__(self, matrix: NDArray[np.float32] | Matrix, senders: Sequence[Sender]) -> None:
        self.senders = list(senders)
        self._matrix = matrix if isinstance(matrix, Matrix) else Matrix(matrix)
        self._rows = np.arange(self._matrix.rows)
        self._scales = np.ones(self._matrix.rows)
        self._mixing: Floats | None = None
        """Once rows are mixed: each one's factors for the rows that arrived."""

    def __len__(self) -> int:
        return len(self.senders)

    @property
    def names(self) -> list[str]:
        return [sender.name for sender in self.senders]

    @property
    def width(self) -> int:
        return int(self._matrix.width)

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
        factors = np.zeros((*weights.shape[:-1], self._matrix.rows))
        factors[..., self._rows] = weights * self._scales
        return factors

    def row(self, index: int, which: slice | NDArray[np.integer] = slice(None)) -> Vector:
        if self._mixing is not None:
            return self.weighted_sum(np.eye(1, len(self), index)[0])[which]
        row: Vector = self._matrix.values[self._rows[index], which]
        return row * np.float32(self._scales[index])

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
        return self._matrix.weighted_sum(self.factors(weights))

    def weighted_mean(self, weights: Floats) -> Vector:
        return self.weighted_sum(weights / weights.sum())

    def map_blocks(self, work: Callable[[NDArray[np.float32], slice], Result]) -> list[Result]:
        """Call `work` with each block of `senders x coordinates`, and with its span."""
        self._matrix.screen()
        return self._matrix.each(lambda span: work(self.columns(span), span), self._matrix.blocks())

    def per_coordinate(self, rule: Callable[[NDArray[np.float32]], NDArray[Any]]) -> Vector:
        """Apply `rule` to blocks of `coordinates x senders`, sorted along the senders."""
        result = np.empty(self.width, np.float32)

        def fill(block: NDArray[np.float32], span: slice) -> None:
            result[span] = rule(self._matrix.sorted_columns(block).T)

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
