"""Rankings of a layer's weights, from least to most useful.

In memory a ranking is each weight's position in it, as float32 in the layer's shape. The difference
of two is then an update like any other, and the mean of several is their Borda count.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RANKING = "#ranking"
"""Ends the key of an array that is a ranking."""
KEEP = "kept-share"
"""The setting that says how much of each ranking, from the top, makes the network."""
TOP_SHARE = "top-share"
"""The setting that asks for only so much of each ranking, from the top."""
LARGEST_LAYER = 2**24
"""float32 holds every position up to this."""


def order_of(values: NDArray[Any]) -> NDArray[np.intp]:
    """A stable argsort of the flat values, as float32."""
    # NumPy sorts integers with vector instructions, several times faster than it argsorts.
    bits = np.asarray(values, np.float32).ravel().view(np.int32)
    keys = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits).astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys.sort()
    return keys & 0xFFFFFFFF


def inverse(order: NDArray[np.integer]) -> NDArray[np.float32]:
    positions = np.empty(len(order), np.float32)
    positions[order] = np.arange(len(order), dtype=np.float32)
    return positions


def ranked(values: NDArray[Any]) -> NDArray[np.float32]:
    return inverse(order_of(values)).reshape(values.shape)


def is_permutation(values: NDArray[Any]) -> bool:
    """In linear time."""
    if not (values.min() >= 0 and values.max() < values.size):
        return False
    whole, seen = values.ravel().astype(np.intp), np.zeros(values.size, bool)
    seen[whole] = True
    return bool(seen.all() and (whole == values.ravel()).all())


def dropped(size: int, keep: float) -> int:
    """How many of a layer's weights are left out of the network."""
    return min(int(round((1 - keep) * size, 6)), size - 1)
