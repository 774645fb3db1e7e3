"""Rankings on the wire, at no more than ceil(log2 n) bits an entry."""

import numpy as np
from numpy.typing import NDArray

from common.training.ranking import is_permutation

Whole = NDArray[np.integer]


def width_for(size: int) -> int:
    return (size - 1).bit_length()


def packed_size(count: int, width: int) -> int:
    whole, rest = divmod(width, 8)
    return whole * count + rest * -(-count // 8)


def pack_bits(values: Whole, width: int) -> bytes:
    """A plane for each whole byte of the width, from the lowest, then one for each further bit."""
    whole, rest = divmod(width, 8)
    planes = values.astype("<u4").view(np.uint8).reshape(-1, 4).T.copy()
    bits = [np.packbits(planes[whole] & (1 << bit)) for bit in range(rest)]
    return b"".join(plane.tobytes() for plane in [*planes[:whole], *bits])


def unpack_bits(data: bytes, count: int, width: int) -> Whole:
    if len(data) != packed_size(count, width):
        raise ValueError("its size does not fit the layer")
    whole, rest = divmod(width, 8)
    raw, planes = np.frombuffer(data, np.uint8), np.zeros((count, 4), np.uint8)
    for byte in range(whole):
        planes[:, byte] = raw[byte * count : (byte + 1) * count]
    top = np.zeros(count, np.uint8)
    for bit, plane in enumerate(raw[whole * count :].reshape(rest, -(-count // 8))):
        top |= np.unpackbits(plane, count=count) << bit
    planes[:, whole] = top
    return planes.view("<u4").ravel()


def pack_ranking(positions: NDArray[np.float32]) -> bytes:
    """Positions 2j and 2j + 1 share all but their last bit, so one bit tells them apart."""
    whole = positions.ravel().astype(np.uint32)
    order = np.empty(len(whole), np.uint32)
    order[whole] = np.arange(len(whole), dtype=np.uint32)
    odd_comes_first = order[1::2] < order[: len(order) // 2 * 2 : 2]
    return np.packbits(odd_comes_first).tobytes() + pack_bits(whole >> 1, _half_width(len(whole)))


def unpack_ranking(data: bytes, size: int) -> NDArray[np.float32]:
    """Raises `ValueError` unless it is a permutation."""
    pairs = size // 2
    start = -(-pairs // 8)
    halves = unpack_bits(data[start:], size, _half_width(size)).astype(np.intp)
    if len(data) < start or halves.max() >= size - pairs:
        raise ValueError("it is not a permutation")
    places, last = np.arange(size, dtype=np.int32), np.zeros(size - pairs, np.int32)
    # Of repeated indices, NumPy keeps the last assignment.
    last[halves] = places
    # An unpaired top position counts as the even one, coming last.
    odd_comes_first = np.ones(size - pairs, bool)
    odd_comes_first[:pairs] = np.unpackbits(np.frombuffer(data, np.uint8, start), count=pairs)
    positions = 2 * halves + ((last[halves] == places) != odd_comes_first[halves])
    if not is_permutation(positions):
        raise ValueError("it is not a permutation")
    return np.asarray(positions, np.float32)


def _half_width(size: int) -> int:
    return max(width_for(size) - 1, 0)
