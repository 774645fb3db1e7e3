"""Smaller uploads: an update as 8-bit codes, of all its coordinates or of the largest.

A packed update is one byte string. For `top-k` it starts with the positions that are sent, and if
asked the signs of the rest. Then come a float32 scale for each block of sent values, and an int8
code for each of them.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from common.config.schema import TrainSettings, share_of
from common.protocol import records
from common.protocol.arrays import Unfit
from common.protocol.quota import Quota
from common.protocol.ranking_bits import pack_bits, packed_size, unpack_bits, width_for
from common.training.ranking import RANKING, TOP_SHARE, order_of
from common.training.weights import Layout, Vector, Weights

_BLOCK = 1024
_LARGEST_CODE = 127


@dataclass(frozen=True)
class Codec:
    top_share: float | None
    """None sends every coordinate."""
    has_signs: bool = False
    """The other coordinates go as one bit each. A median of mostly zeros would stay zero."""

    def compress(self, update: Vector) -> bytes:
        if self.top_share is None:
            return _quantise(update)
        count, lengths = share_of(self.top_share, len(update)), np.abs(update)
        # NaN sorts last, so a broken update is sent as such and refused by the parent's screening.
        is_chosen = np.zeros(len(update), bool)
        is_chosen[np.argpartition(lengths, -count)[-count:]] = True
        as_list = _lists_positions(count, len(update))
        parts = [np.flatnonzero(is_chosen).astype("<u4") if as_list else np.packbits(is_chosen)]
        if self.has_signs:
            rest = np.pad(np.where(is_chosen, 0, lengths), (0, -len(update) % _BLOCK))
            means = rest.reshape(-1, _BLOCK).mean(axis=1, dtype=np.float64)
            parts += [means.astype("<f4"), np.packbits(update > 0)]
        return b"".join([*(part.tobytes() for part in parts), _quantise(update[is_chosen])])

    def expand(self, packed: bytes, out: Vector) -> Vector:
        """Write the update into `out`. Its size follows from the model's, never from the sender."""
        size = len(out)
        if self.top_share is None:
            out[:] = _restore(packed, size)
            return out
        count, bitmap_bytes = share_of(self.top_share, size), math.ceil(size / 8)
        as_list, blocks = _lists_positions(count, size), math.ceil(size / _BLOCK)
        start = 4 * count if as_list else bitmap_bytes
        values = _restore(packed[start + self.has_signs * (4 * blocks + bitmap_bytes) :], count)
        chosen: NDArray[np.integer] = (
            np.frombuffer(packed, "<u4", count)
            if as_list
            else np.flatnonzero(_bits(packed, 0, size))
        )
        if len(chosen) != count or chosen.max() >= size:
            raise Unfit("malformed", "the positions of the packed update do not fit the model")
        out[:] = 0
        if self.has_signs:
            lengths = np.frombuffer(packed, "<f4", blocks, start).repeat(_BLOCK)[:size]
            out[:] = np.where(_bits(packed, start + 4 * blocks, size), lengths, -lengths)
        out[chosen] = values
        return out


@dataclass(frozen=True)
class PartialCodec:
    """The float32 values of the assigned coordinates. Positions are never sent, nor chosen."""

    quota: Quota

    def compress(self, update: Vector) -> bytes:
        return update[self.quota.mask(len(update))].astype("<f4").tobytes()

    def expand(self, packed: bytes, out: Vector) -> Vector:
        mask = self.quota.mask(len(out))
        if len(packed) != 4 * (count := np.count_nonzero(mask)):
            raise Unfit("malformed", f"the upload is not the {count} values that were assigned")
        out[:] = 0
        out[mask] = np.frombuffer(packed, "<f4")
        return out


@dataclass(frozen=True)
class SparseRankingCodec:
    """For each layer, the weights at the top of its ranking, in order. The rest count as last."""

    share: float
    sent: Weights

    def _layers(self) -> Iterator[tuple[slice, Vector, int]]:
        for key, span in Layout(
            self.sent, [k for k in self.sent if RANKING not in k]
        ).spans.items():
            yield span, self.sent[key].ravel(), share_of(self.share, self.sent[key].size)

    def compress(self, update: Vector) -> bytes:
        return b"".join(
            pack_bits(
                order_of(base + update[span])[-count:].astype(np.uint32), width_for(len(base))
            )
            for span, base, count in self._layers()
        )

    def expand(self, packed: bytes, out: Vector) -> Vector:
        layers = list(self._layers())
        sizes = [packed_size(count, width_for(len(base))) for _, base, count in layers]
        if len(packed) != sum(sizes):
            raise Unfit("ranking", "the size of the sparse ranking does not fit the model")
        for (span, base, count), end, size in zip(layers, accumulate(sizes), sizes, strict=True):
            top = unpack_bits(packed[end - size : end], count, width_for(len(base)))
            wanted = np.arange(len(base) - count, len(base), dtype=np.float32)
            positions = np.zeros(len(base), np.float32)
            np.put(positions, top, wanted, mode="clip")
            if top.max() >= len(base) or (positions[top] != wanted).any():
                raise Unfit("ranking", "the sparse ranking names a weight twice, or none")
            out[span] = positions - base
        return out


AnyCodec = Codec | PartialCodec | SparseRankingCodec


def codec_among(config: Mapping[str, object], sent: Weights) -> AnyCodec | None:
    """The codec that a request asks for."""
    if records.EXACT_KEYS not in config:
        return None
    if quota := Quota.among(config):
        return PartialCodec(quota)
    if isinstance(top := config.get(TOP_SHARE), float) and 0 < top < 1:
        return SparseRankingCodec(top, sent)
    train = TrainSettings.among(config)
    share = train.top_k if train.compression == "top-k" else None
    return Codec(share, config.get(records.NEEDS_DENSE) is True)


def _bits(packed: bytes, start: int, count: int) -> NDArray[np.uint8]:
    return np.unpackbits(np.frombuffer(packed, np.uint8, offset=start), count=count)


def _lists_positions(count: int, size: int) -> bool:
    """Whether a list of positions is shorter than a bit for each coordinate."""
    return 32 * count < size


def _quantise(values: Vector) -> bytes:
    blocks = np.pad(values, (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / _LARGEST_CODE
    with np.errstate(invalid="ignore", divide="ignore"):
        codes = np.nan_to_num(np.rint(blocks / scales), copy=False)
    codes = codes.clip(-_LARGEST_CODE, _LARGEST_CODE).astype(np.int8).ravel()[: len(values)]
    return b"".join([scales.astype("<f4").tobytes(), codes.tobytes()])


def _restore(packed: bytes, count: int) -> Vector:
    blocks = math.ceil(count / _BLOCK)
    if len(packed) != 4 * blocks + count:
        raise Unfit("malformed", "the size of the packed update does not fit the model")
    scales = np.frombuffer(packed, "<f4", blocks).repeat(_BLOCK)[:count]
    with np.errstate(over="ignore", invalid="ignore"):
        values: Vector = scales * np.frombuffer(packed, np.int8, offset=4 * blocks)
    return values
