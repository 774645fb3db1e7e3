"""The folder that a run leaves behind."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from common.config.errors import InputError
from common.state.files import write_atomically
from common.training.weights import Weights

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs = path / "logs"
        self.targets = path / "targets.json"
        self._marker = path / "run-id"
        self._rounds = path / "rounds.jsonl"
        self._model = path / "model.safetensors"
        self._summary = path / "summary.json"

    @classmethod
    def claim(cls, path: Path | None, run: int) -> "RunFolder":
        """Take `path`, or a new folder under runs/, unless another run has it."""
        if path is None:
            stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
            for copy in count(1):
                folder = cls(Path("runs", stamp if copy == 1 else f"{stamp}-{copy}"))
                if not folder.path.exists() and folder._take(run):
                    return folder
        assert path
        folder = cls(path)
        if not folder._take(run):
            raise InputError(f"{path} is not empty. Name a new folder with --out.")
        return folder

    def _take(self, run: int) -> bool:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()):
                return self._marker.is_file() and self._marker.read_bytes() == b"%d\n" % run
        except OSError as error:
            raise InputError(
                f"Cannot use {self.path}: {error.strerror}. Name another --out."
            ) from None
        try:
            # Of two runs that both found the folder empty, only one can create this.
            with self._marker.open("xb") as marker:
                marker.write(b"%d\n" % run)
        except FileExistsError:
            return False
        return True

    def release_if_unused(self) -> None:
        """Let the same --out be named again after a run that failed before its first round."""
        if not self._rounds.exists() or not self._rounds.stat().st_size:
            for path in (self._rounds, self._marker, self.targets):
                path.unlink(missing_ok=True)
            shutil.rmtree(self.logs, ignore_errors=True)
            if not any(self.path.iterdir()):
                self.path.rmdir()

    def restart_rounds(self, records: Iterable[dict[str, Any]]) -> None:
        write_atomically(self._rounds, "".join(map(_line, records)).encode())

    def append_round(self, record: dict[str, Any]) -> None:
        with self._rounds.open("a") as file:
            file.write(_line(record))

    def publish(self, model: Weights, summary: dict[str, Any]) -> dict[str, Any]:
        data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in model.items()})
        digest = hashlib.sha256(data).hexdigest()
        write_atomically(self._model, data)
        return self.write_summary(
            {"format_version": FORMAT_VERSION, "model_sha256": digest, **summary}
        )

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        write_atomically(self._summary, f"{json.dumps(summary, indent=2)}\n".encode())
        return summary

    def rounds(self) -> Iterator[dict[str, Any]]:
        with self._rounds.open() as file:
            yield from map(json.loads, file)

    def summary(self) -> dict[str, Any]:
        try:
            summary: dict[str, Any] = json.loads(self._summary.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.path} holds no finished run: {error}. Name a run's folder."
            ) from None
        if summary.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{self._summary} has an unknown format. Upgrade Hedgerow.")
        return summary

    def model(self) -> Weights:
        try:
            return safetensors.numpy.load_file(self._model)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read {self._model}: {error}. Restore the file.") from None


def _line(record: dict[str, Any]) -> str:
    return f"{json.dumps(record, allow_nan=False)}\n"
