"""Writing files so that a crash leaves the old content or the new."""

import fcntl
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO


def write_atomically(path: Path, data: bytes, mode: int = 0o644) -> None:
    write_copies([path], [data], mode)


def write_copies(paths: Sequence[Path], pieces: Sequence[bytes | memoryview], mode: int) -> None:
    """Each of `paths`, which share a folder, is replaced on its own."""
    drafts = [path.with_name(f".{path.name}.new") for path in paths]

    def write(draft: Path) -> None:
        draft.unlink(missing_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())

    try:
        with ThreadPoolExecutor() as pool:
            others = pool.map(write, drafts[1:])
            write(drafts[0])
            list(others)
        for draft, path in zip(drafts, paths, strict=True):
            draft.replace(path)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
    # Without this, a power cut could undo the rename.
    folder = os.open(paths[0].parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)


def lock(folder: Path, wait: bool) -> BinaryIO:
    """Held until the file is closed, or the process dies."""
    file = (folder / ".lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        file.close()
        raise
    return file
