"""Compiled inner loops, for matrices large enough to repay loading Numba."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

LANES = 64
"""Columns that are sorted at once. A hundred rows of them fit the first-level cache."""


def _compiled(**options: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def compile(function: Callable[..., None]) -> Callable[..., None]:
        kernel: Any = numba.njit(nogil=True, **options)(function)
        # Where no folder is writable, each process compiles for itself.
        with suppress(RuntimeError):
            kernel.enable_caching()
        return kernel  # type: ignore[no-any-return]

    return compile


@cache
def _network(rows: int) -> NDArray[np.intp]:
    """Batcher's merge exchange (Knuth, TAOCP 5.2.2 M): the pairs of rows to put in order."""
    pairs = []
    top = stride = 1 << (rows - 1).bit_length() >> 1
    while stride:
        half, phase, gap = top, 0, stride
        while gap:
            pairs += [(low, low + gap) for low in range(rows - gap) if low & stride == phase]
            half, phase, gap = half // 2, stride, half - stride
        stride //= 2
    return np.array(pairs, np.intp).reshape(-1, 2)


@intrinsic
def _exchange(_: Any, values: Any, low: Any, high: Any) -> Any:
    """Order `LANES` pairs. As a loop, it would spend more on overlap checks than on the work."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        lanes = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        places = [builder.bitcast(builder.gep(data, [at]), lanes) for at in arguments[1:]]
        first, second = (builder.load(place, align=4) for place in places)
        for place, order, one, other in zip(
            places, "<>", (first, second), (second, first), strict=True
        ):
            chosen = builder.select(builder.fcmp_ordered(order, one, other), one, other)
            builder.store(chosen, place, align=4)

    return numba.void(values, low, high), emit


@_compiled()
def _run_network(tile: NDArray[np.float32], offsets: NDArray[np.intp], width: int) -> None:
    for start in range(0, width, LANES):
        for pair in range(len(offsets)):
            _exchange(tile, start + offsets[pair, 0], start + offsets[pair, 1])  # type: ignore[call-arg]


def sorted_columns(block: NDArray[np.float32]) -> NDArray[np.float32]:
    rows, width = block.shape
    # An odd count of lanes keeps the rows out of each other's cache sets.
    stride = (-(-width // LANES) | 1) * LANES
    memory = np.empty(rows * stride + LANES, np.float32)
    aligned = -memory.ctypes.data // 4 % LANES
    tile = memory[aligned : aligned + rows * stride].reshape(rows, stride)
    tile[:, :width], tile[:, width:] = block, 0
    _run_network(tile, _network(rows) * stride, width)
    return tile[:, :width]


@_compiled(fastmath={"reassoc", "contract"})
def add_gram(
    values: NDArray[np.float32], start: int, stop: int, step: int, total: NDArray[np.float64]
) -> None:
    """Add the dot products over some columns, at least to the upper triangle.

    `total` is padded to a multiple of four rows, since sixteen sums share eight loads.
    """
    last = len(values) - 1
    for left in range(start, stop, step):
        block = slice(left, min(left + step, stop))
        for i in range(0, last + 1, 4):
            a0, a1 = values[i][block], values[min(i + 1, last)][block]
            a2, a3 = values[min(i + 2, last)][block], values[min(i + 3, last)][block]
            for j in range(i, last + 1, 4):
                b0, b1 = values[j][block], values[min(j + 1, last)][block]
                b2, b3 = values[min(j + 2, last)][block], values[min(j + 3, last)][block]
                s0 = s1 = s2 = s3 = (0.0, 0.0, 0.0, 0.0)
                for k in range(len(a0)):
                    others = (b0[k], b1[k], b2[k], b3[k])
                    s0, s1 = _with_products(s0, a0[k], others), _with_products(s1, a1[k], others)
                    s2, s3 = _with_products(s2, a2[k], others), _with_products(s3, a3[k], others)
                for row, sums in enumerate((s0, s1, s2, s3)):
                    for column in range(4):
                        total[i + row, j + column] += sums[column]


@numba.njit(inline="always")
def _with_products(sums: Any, one: Any, others: Any) -> Any:
    wide = np.float64(one)
    return (
        sums[0] + wide * others[0],
        sums[1] + wide * others[1],
        sums[2] + wide * others[2],
        sums[3] + wide * others[3],
    )
