"""A server's record of its rounds and of its operator's acts, in SQLite."""

import json
import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from common.config.errors import RunError
from common.state.checkpoint import State

log = logging.getLogger("hedgerow.state")

FILE = "journal.sqlite"
FORMAT_VERSION = 1


class Journal:
    def __init__(self, folder: Path, limit: int, committed: int) -> None:
        """Entries that were written for a checkpoint later than `committed` never happened."""
        self._path = folder / FILE
        self._limit = limit
        self._lock = threading.Lock()
        self._has_dropped = False
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            self._database.close()
            for path in folder.glob(f"{FILE}*"):
                path.replace(path.with_name(f"damaged-{path.name}"))
            log.error("%s is damaged (%s); it is set aside for a new one", self._path, error)
            self._open()
        with self._database as database:
            database.execute("DELETE FROM journal WHERE sequence > ?", [committed])

    def _open(self) -> None:
        self._database = database = sqlite3.connect(self._path, check_same_thread=False)
        if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
            raise RunError(f"{self._path} has a later format. Upgrade Hedgerow.")
        if (finding := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            error = sqlite3.DatabaseError(finding)
            error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise error
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("CREATE TABLE IF NOT EXISTS journal (sequence INTEGER, entry BLOB)")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def write(self, entries: Sequence[State], run: int | None, sequence: int | None) -> None:
        stamp = {"time": round(time.time(), 3), "run": run}
        rows = [(sequence, zlib.compress(json.dumps(stamp | entry).encode())) for entry in entries]
        with self._lock, self._database as database:
            self._make_room()
            database.executemany("INSERT INTO journal VALUES (?, ?)", rows)

    def _make_room(self) -> None:
        used = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        oldest = "DELETE FROM journal WHERE rowid = (SELECT min(rowid) FROM journal)"
        execute = self._database.execute
        while execute(used).fetchone()[0] > self._limit and execute(oldest).rowcount:
            if not self._has_dropped:
                log.warning("%s is full, so its oldest entries go; see audit_mb", self._path)
            self._has_dropped = True

    def close(self) -> None:
        with self._lock:
            self._database.close()


def read_journal(folder: Path) -> Iterator[State]:
    """Oldest first. The server may be running."""
    address = f"{(folder / FILE).absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            for [entry] in database.execute("SELECT entry FROM journal ORDER BY rowid"):
                try:
                    yield json.loads(zlib.decompress(entry))
                except zlib.error:
                    log.warning("skipped a damaged entry of %s", folder / FILE)
    except sqlite3.Error as error:
        raise RunError(f"Cannot read {folder / FILE}: {error}. Check its permissions.") from None
