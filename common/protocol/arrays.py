"""Reading a peer's arrays without trusting what they say about themselves."""

import math
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from common.protocol.ranking_bits import pack_ranking, unpack_ranking
from common.training.ranking import RANKING
from common.training.weights import Weights

_MAX_HEADER_BYTES = 1024
_NUMPY, _PACKED_RANKING = "numpy.ndarray", "hedgerow.ranking"


class Unfit(Exception):
    """A message that cannot be used, with a reason from a fixed list and the details."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def to_record(weights: Weights) -> ArrayRecord:
    return ArrayRecord({key: _to_array(key, array) for key, array in weights.items()})


def _to_array(key: str, array: NDArray[Any]) -> Array:
    if key.endswith(RANKING):
        return Array("float32", array.shape, _PACKED_RANKING, pack_ranking(array))
    # The same bytes as `np.save` gives, with one copy where that makes three.
    values = np.asarray(array, order="C")
    name, header = _name_and_header(values.dtype, values.shape)
    return Array(name, values.shape, _NUMPY, b"".join([header, values.data]))


@lru_cache(maxsize=1024)
def _name_and_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[str, bytes]:
    header = BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    return str(dtype), header.getvalue()


def from_record(record: ArrayRecord) -> Weights:
    """Read-only views, of a model that needs no screening: our own, or one checked elsewhere."""
    return {key: _view(key, a, tuple(a.shape), np.dtype(a.dtype)) for key, a in record.items()}


def _ranking(key: str, array: Array, shape: tuple[int, ...]) -> NDArray[np.float32]:
    try:
        if array.stype != _PACKED_RANKING:
            raise ValueError("it is not packed as one")
        return unpack_ranking(array.data, math.prod(shape)).reshape(shape)
    except ValueError as error:
        raise Unfit("ranking", f"{key!r} is no ranking: {error}") from None


def read_like(record: ArrayRecord, model: Weights) -> Weights:
    """Read-only views of `record`, which must have the keys, shapes and dtypes of `model`."""
    keys = set(record.keys())
    if missing := model.keys() - keys:
        raise Unfit("keys", f"{min(missing)!r} is missing")
    if extra := keys - model.keys():
        raise Unfit("keys", f"{min(extra)!r:.80} is not in the model")
    return {key: _view(key, record[key], own.shape, own.dtype) for key, own in model.items()}


def _view(key: str, array: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if key.endswith(RANKING):
        return _ranking(key, array, shape)
    # np.load would allocate whatever shape the header claims.
    start = 10 + int.from_bytes(array.data[8:10], "little")
    header = _parse_header(array.data[:start]) if start <= _MAX_HEADER_BYTES else None
    if header is None or array.stype != _NUMPY:
        raise Unfit("malformed", f"{key!r} is not a NumPy array")
    given_shape, is_fortran, given_dtype = header
    if given_shape != shape:
        raise Unfit("shape", f"{key!r} has shape {given_shape}, not {shape}")
    if given_dtype != dtype:
        raise Unfit("dtype", f"{key!r} is {given_dtype}, not {dtype}")
    if len(array.data) - start != math.prod(shape) * dtype.itemsize:
        raise Unfit("malformed", f"the data of {key!r} does not fit its shape")
    values = np.frombuffer(array.data, dtype, offset=start)
    return values.reshape(shape, order="F" if is_fortran else "C")


@lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]] | None:
    stream = BytesIO(header)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            return np.lib.format.read_array_header_1_0(stream)
    except Exception:  # NumPy evaluates the header as a Python literal, which can fail in any way.
        pass
    return None


def is_finite(array: NDArray[Any]) -> bool:
    """A sum of squares is finite only if its terms are, and is quicker than a test of each."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(np.vdot(array, array)) or np.isfinite(array).all())


def check_values(weights: Weights) -> None:
    for key, array in weights.items():
        if not is_finite(array):
            raise Unfit("non-finite", f"{key!r} holds NaN or infinity")
        if key.endswith("running_var") and (array < 0).any():
            raise Unfit("malformed", f"{key!r} holds a negative variance")
