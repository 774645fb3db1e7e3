"""The file in which colluders keep what they have learned, such as a trigger."""

import json
from pathlib import Path

from safetensors import SafetensorError

from common.config.errors import InputError, RunError
from common.state.checkpoint import State, decode, encode
from common.state.files import write_atomically

FORMAT_VERSION = 1


class Notebook:
    """A line of JSON, then safetensors. It never crosses the link."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "attack.notes"

    def _read(self) -> State:
        if not self.path.exists():
            return {}
        try:
            text, _, arrays = self.path.read_bytes().partition(b"\n")
            if (version := json.loads(text)["format_version"]) == FORMAT_VERSION:
                return decode(text.decode(), arrays)
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise InputError(
                f"Cannot read {self.path}: {error}. Restore it, or delete it to learn afresh."
            ) from None
        raise InputError(f"{self.path} has format {version!r}. Upgrade Hedgerow.")

    def latest(self, attack: str) -> State:
        notes = self._read()
        return notes["after"] if notes.get("attack") == attack else {}

    def before(self, attack: str, run: int, round: int) -> State:
        """A round that is asked again after a crash starts from what it started from then."""
        notes = self._read()
        if (notes.get("attack"), notes.get("run")) != (attack, run):
            return {}
        memory: State = notes["before" if notes["round"] == round else "after"]
        return memory

    def write(self, attack: str, run: int, round: int, before: State, after: State) -> None:
        head = {"format_version": FORMAT_VERSION, "attack": attack, "run": run, "round": round}
        text, arrays = encode(head | {"before": before, "after": after})
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, b"\n".join([text.encode(), arrays]), mode=0o600)
        except OSError as error:
            raise RunError(f"Cannot write {self.path}: {error.strerror}. Mend that.") from None
