"""The rows of a round as they arrived, and the few ways in which rules read them all."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from common.config.errors import InputError
from common.cores import spread
from common.training.weights import Vector

Floats = NDArray[np.float64]
Item = TypeVar("Item")
Result = TypeVar("Result")

# A block of this many values stays in the processor's cache while it is sorted or multiplied.
BLOCK_VALUES = 1 << 17
# With fewer values than this, neither a thread nor Numba repays its start.
_LARGE = 1 << 22
# With more rows than this, NumPy's sort and BLAS are as fast as the kernels.
_MOST_KERNEL_ROWS = 200


def spans(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


class Matrix:
    """Blocks depend on the shape alone, so the number of cores changes no bit of a result."""

    def __init__(self, values: NDArray[np.float32], is_screened: bool = True) -> None:
        """Unless it `is_screened`, the first reading raises for a value that is not finite."""
        self._values = values.view()
        self._values.flags.writeable = False
        self._is_screened = is_screened
        self.rows, self.width = values.shape
        self._has_kernels = values.size >= _LARGE and self.rows <= _MOST_KERNEL_ROWS
        self._block_width = max(256, BLOCK_VALUES // max(self.rows, 1))

    @property
    def values(self) -> NDArray[np.float32]:
        self.screen()
        return self._values

    def screen(self, sums: NDArray[Any] | None = None) -> None:
        """`sums` take in every value. They are finite only if their terms are."""
        if self._is_screened:
            return
        self._is_screened = True
        if sums is None:
            sums = self.weighted_sum(np.full(self.rows, 1 / self.rows))
        if np.isfinite(sums).all():
            return
        if bad := [i for i, row in enumerate(self._values) if not np.isfinite(row).all()]:
            raise InputError(f"Rows {bad[:10]} are not finite in float32. Leave them out.")

    def each(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return spread(work, items, 2 * self._values.size // _LARGE)

    def blocks(self) -> list[slice]:
        # Threads meet at the GIL between blocks, so a large matrix has larger ones.
        return spans(self.width, self._block_width * min(4, 1 + self._values.size // _LARGE))

    def sorted_columns(self, block: NDArray[np.float32]) -> NDArray[np.float32]:
        if self._has_kernels:
            from edge_server.defenses import kernels

            return kernels.sorted_columns(block)
        ordered = block.T.copy()
        ordered.sort(axis=1)
        return ordered.T

    @cached_property
    def gram(self) -> Floats:
        # float32 would overflow on a huge update, and lose the distance between near-equal ones.
        # Each part has a result of its own, so there are few where the rows are many.
        parts = min(64, self.width // (64 * self.rows + 1), 4 * self._values.size // _LARGE)
        partials = self.each(self._gram_of, spans(self.width, self.width // max(parts, 1) + 1))
        upper: Floats = np.triu(sum(partials))
        self.screen(upper.diagonal())
        return upper + np.triu(upper, 1).T

    def _gram_of(self, part: slice) -> Floats:
        rows = self.rows
        if self._has_kernels and self._values.flags.c_contiguous:
            from edge_server.defenses import kernels

            padded = np.zeros((rows + -rows % 4,) * 2)
            kernels.add_gram(self._values, part.start, part.stop, self._block_width, padded)
            return padded[:rows, :rows]
        total, values = np.zeros((rows, rows)), self._values[:, part]
        for span in spans(values.shape[1], max(self._block_width, min(1024, self.width // 64))):
            block = values[:, span].astype(np.float64)
            total += block @ block.T
        return total

    def weighted_sum(self, factors: Floats) -> Vector:
        narrow = factors.astype(np.float32)
        used = np.flatnonzero(narrow)
        # Picking rows copies them, which pays only if they are few.
        rows = used if 4 * len(used) <= self.rows else slice(None)
        total = np.empty(self.width, np.float32)

        def fill(span: slice) -> None:
            np.matmul(narrow[rows], self._values[rows, span], out=total[span])

        step = max(1024, _LARGE // 2 // max(self.rows, 1) // 64 * 64)
        self.each(fill, spans(self.width, step if self._values.size >= _LARGE else self.width))
        self.screen(total if len(used) == self.rows else None)
        return total
