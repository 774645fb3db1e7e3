"""The folder that a sweep fills: an index, and a run's folder for each cell."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cloud_server.run_folder import RunFolder
from common.config.errors import InputError, RunError
from common.state.files import lock, write_atomically

FORMAT_VERSION = 1
INDEX = "sweep.json"


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def run(self, cell: str) -> RunFolder:
        return RunFolder(self.path / "cells" / cell)

    def _failure(self, cell: str) -> Path:
        return self.path / "cells" / f"{cell}.failed"

    @contextmanager
    def claimed(self, cells: Sequence[Mapping[str, Any]]) -> Iterator[None]:
        """Results of cells that are no longer listed stay, and count again if they come back."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if (self.path / INDEX).exists():
                self.cells()
            elif any(entry.name not in (".lock", "lost+found") for entry in self.path.iterdir()):
                raise InputError(
                    f"{self.path} holds no sweep and is not empty. Name another --out."
                )
            with lock(self.path, wait=False):
                index = {"format_version": FORMAT_VERSION, "cells": cells}
                write_atomically(self.path / INDEX, json.dumps(index, indent=1).encode())
                (self.path / "cells").mkdir(exist_ok=True)
                yield
        except BlockingIOError:
            raise InputError(f"A sweep is running in {self.path}. Wait for it.") from None
        except OSError as error:
            raise RunError(
                f"Cannot write to {self.path}: {error.strerror}. Mend that and start again."
            ) from None

    def cells(self) -> list[dict[str, Any]]:
        try:
            index = json.loads((self.path / INDEX).read_bytes())
            if index["format_version"] == FORMAT_VERSION:
                return list(index["cells"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot read {self.path / INDEX}: {error}. Restore it.") from None
        raise InputError(f"{self.path / INDEX} has an unknown format. Upgrade Hedgerow.")

    def is_done(self, cell: str) -> bool:
        return self.run(cell).path.exists()

    def failure(self, cell: str) -> str | None:
        return self._failure(cell).read_text() if self._failure(cell).exists() else None

    def keep(self, cell: str, result: Mapping[str, bytes] | str) -> None:
        """A run's files, or why it failed. The run's folder appears whole or not at all."""
        if isinstance(result, str):
            write_atomically(self._failure(cell), result.encode())
            return
        draft = self.path / "cells" / f".{cell}"
        shutil.rmtree(draft, ignore_errors=True)
        for name, data in result.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(draft / name, data)
        draft.rename(self.run(cell).path)
        self._failure(cell).unlink(missing_ok=True)
