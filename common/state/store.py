"""A node's checkpoint and round journal, committed together in one SQLite transaction."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from common.config.errors import InputError, RunError
from common.state.files import private_folder
from common.training.weights import Weights

FORMAT_VERSION = 1
_ARRAY = "$array"
_PIECE_BYTES = 1 << 28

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


class Store:
    def __init__(self, folder: Path, owner: str) -> None:
        self._path = folder / "node.sqlite"
        try:
            if not folder.exists():
                private_folder(folder)
            self._database = sqlite3.connect(self._path, timeout=0)
            self._prepare(owner)
        except (OSError, sqlite3.Error) as error:
            raise RunError(
                f"Cannot open {self._path}: {error}. "
                "Each node needs a writable --state folder that no other process uses."
            ) from None

    def _prepare(self, owner: str) -> None:
        database = self._database
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise InputError(f"{self._path} has format {version}. Upgrade Hedgerow.")
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        if version == 0:
            with database:
                database.execute("BEGIN")
                database.execute("CREATE TABLE node (owner TEXT NOT NULL, state TEXT)")
                database.execute("CREATE TABLE arrays (piece INTEGER PRIMARY KEY, data BLOB)")
                database.execute("CREATE TABLE journal (run INTEGER, entry TEXT)")
                database.execute("INSERT INTO node (owner) VALUES (?)", [owner])
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        [found] = database.execute("SELECT owner FROM node").fetchone()
        if found != owner:
            database.close()
            raise InputError(
                f"{self._path} belongs to {found}, not to {owner}. Name another --state folder."
            )

    def load(self) -> State:
        [text] = self._database.execute("SELECT state FROM node").fetchone()
        pieces = self._database.execute("SELECT data FROM arrays ORDER BY piece")
        return decode(text, b"".join(data for [data] in pieces)) if text else {}

    def commit(self, state: State, run: int, entries: Sequence[State] = ()) -> None:
        text, data = encode(state)
        # SQLite holds at most 1 GB in one value.
        starts = range(0, len(data), _PIECE_BYTES)
        pieces = ((start, memoryview(data)[start : start + _PIECE_BYTES]) for start in starts)
        try:
            with self._database as database:
                database.execute("UPDATE node SET state = ?", [text])
                database.execute("DELETE FROM arrays")
                database.executemany("INSERT INTO arrays VALUES (?, ?)", pieces)
                rows = [(run, json.dumps(entry)) for entry in entries]
                database.executemany("INSERT INTO journal VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            raise RunError(
                f"Cannot write {self._path}: {error}. Mend that and start the node again; "
                "it resumes from its last round."
            ) from None

    def journal(self, run: int) -> Iterator[State]:
        query = "SELECT entry FROM journal WHERE run = ? ORDER BY rowid"
        return (json.loads(entry) for [entry] in self._database.execute(query, [run]))

    def close(self) -> None:
        self._database.close()
