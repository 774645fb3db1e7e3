"""Reading a federation file, with `--set` overrides."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from common.config.errors import InputError
from common.config.paths import with_paths
from common.config.schema import Federation

MAX_FILE_BYTES = 4 << 20
# An override of one of these replaces the other, since `--set` cannot remove a key.
_RIVALS = {"steps": "epochs", "epochs": "steps", "fraction": "nodes", "nodes": "fraction"}


def read_federation(path: Path, overrides: Iterable[str], folder: Path) -> Federation:
    """Relative paths start at `folder`."""
    values = _read_toml(path)
    for override in overrides:
        _apply(values, override)
    if not values:
        raise InputError(f"{path} holds no settings. `hedgerow init DIR` writes a first file.")
    return with_paths(Federation.parse(values), lambda text: str(folder / Path(text).expanduser()))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 4 MiB. Name a federation file, not data.")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. "
            "Check the path, or write a first file with `hedgerow init DIR`."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} nests lists or tables too deeply. Flatten them.") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise InputError(
            f"{path} is not valid TOML: {error}, in {line!a:.100}. Use plain spaces, straight "
            "quotes around text, 'single quotes' around Windows paths, and a point in decimals."
        ) from None


def parse_value(text: str) -> Any:
    """TOML where it is valid TOML, else the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


def _apply(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    # Quotes keep a name with dots whole, as in TOML.
    parts = [part.strip('"') for part in re.split(r'\.(?=(?:[^"]*"[^"]*")*[^"]*$)', key.strip())]
    if not equals or not all(parts):
        raise InputError(f"--set {override!r}: write section.key=value, as in train.lr=0.1.")
    holder: Any = values
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        slot = _slot(holder, part, key)
        if following is None:
            if isinstance(holder, dict):
                holder.pop(_RIVALS.get(part), None)
            holder[slot] = parse_value(text.strip())
            return
        if isinstance(holder, dict):
            holder.setdefault(slot, [] if following.isdecimal() else {})
        if isinstance(holder[slot], str) and "defense" in parts[:-1]:
            holder[slot] = {"name": holder[slot]}
        if isinstance(holder[slot], dict) and following == "0" and part != "nodes":
            holder[slot] = [holder[slot]]
        holder = holder[slot]


def _slot(holder: object, part: str, key: str) -> Any:
    if isinstance(holder, dict):
        return part
    if not isinstance(holder, list):
        raise InputError(f"--set {key}: what stands before {part!r} is a value and has no keys.")
    if not part.isdecimal() or int(part) > len(holder):
        raise InputError(f"--set {key}: in place of {part!r}, give an index up to {len(holder)}.")
    if int(part) == len(holder):
        holder.append({})
    return int(part)
