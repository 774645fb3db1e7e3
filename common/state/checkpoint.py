"""State on disk, as two equal copies with checksums. Losing either one loses nothing."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from common.config.errors import InputError, RunError
from common.state.files import write_atomically
from common.training.weights import Weights

log = logging.getLogger("hedgerow.state")

FORMAT_VERSION = 2
_ARRAY = "$array"

State = dict[str, Any]
"""JSON values and NumPy arrays, nested in dicts and lists."""


def encode(state: State) -> tuple[str, bytes]:
    arrays: Weights = {}
    places: dict[int, str] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"State holds JSON values and arrays, not {type(value).__name__}.")
        place = places.setdefault(id(value), str(len(places)))
        arrays[place] = np.asarray(value, order="C")
        return {_ARRAY: place}

    return json.dumps(state, default=set_aside), safetensors.numpy.save(arrays)


def decode(text: str, data: bytes) -> State:
    arrays = safetensors.numpy.load(data)
    state: State = json.loads(
        text, object_hook=lambda value: arrays[value[_ARRAY]] if _ARRAY in value else value
    )
    return state


class Checkpoint:
    """A copy is four lines: the SHA-256 of the rest, a header, JSON, and then safetensors."""

    def __init__(self, folder: Path, name: str, owner: str) -> None:
        self._paths = [folder / f"{name}-{copy}.checkpoint" for copy in "ab"]
        self._owner = owner
        self.sequence = 0
        """How many times it has been saved."""

    def load(self) -> State:
        """The newest sound copy. The other one is mended from it."""
        copies = [self._read(path) for path in self._paths]
        if not (sound := [copy for copy in copies if copy]):
            if any(path.exists() for path in self._paths):
                raise RunError(
                    f"Both {self._paths[0]} and its copy are damaged. Restore the folder from a "
                    "backup, or name a new --state folder to start this node afresh."
                )
            return {}
        self.sequence, data = max(sound, key=lambda copy: copy[0])
        for path, copy in zip(self._paths, copies, strict=True):
            if not copy or copy[0] < self.sequence:
                if not copy and path.exists():
                    log.warning("%s is damaged; going on from its sound copy", path)
                write_atomically(path, data, mode=0o600)
        _, _, text, arrays = data.split(b"\n", 3)
        return decode(text.decode(), arrays)

    def _read(self, path: Path) -> tuple[int, bytes] | None:
        try:
            data = path.read_bytes()
        except PermissionError:
            raise
        except OSError:
            return None
        if hashlib.sha256(memoryview(data)[65:]).hexdigest().encode() != data[:64]:
            return None
        header = json.loads(data[65 : data.index(b"\n", 65)])
        if header["format_version"] != FORMAT_VERSION:
            raise InputError(f"{path} has format {header['format_version']}. Upgrade Hedgerow.")
        if header["owner"] != self._owner:
            raise InputError(
                f"{path.parent} belongs to {header['owner']}, not to {self._owner}. "
                "Name another --state folder."
            )
        return header["sequence"], data

    def save(self, state: State) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "owner": self._owner,
            "sequence": self.sequence + 1,
        }
        text, arrays = encode(state)
        body = b"\n".join([json.dumps(header).encode(), text.encode(), arrays])
        data = b"\n".join([hashlib.sha256(body).hexdigest().encode(), body])
        for path in self._paths:
            write_atomically(path, data, mode=0o600)
        self.sequence += 1
