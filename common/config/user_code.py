"""Loading a user's Python files by path."""

import builtins
import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from common.config.errors import InputError
from common.config.section import suggest

# Names of Hedgerow's own packages that users also give to their files.
_SHARED_NAMES = ("client", "common")


def load_file(path: Path) -> ModuleType:
    """Run `path` once. It can import the files beside it."""
    name = f"_hedgerow_user_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no Python file {path}. Correct the path.")

    def import_own_first(wanted: str, *arguments: Any, **keywords: Any) -> ModuleType:
        if wanted in _SHARED_NAMES and (own := path.with_name(f"{wanted}.py")).is_file():
            return load_file(own)
        return builtins.__import__(wanted, *arguments, **keywords)

    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_own_first}
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.modules[name] = module
    try:
        with blaming(path, "loading it"):
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def load_object(reference: str) -> object:
    """Resolve `file.py:name` or `package.module:name`."""
    source, _, attribute = reference.rpartition(":")
    if not source:
        raise InputError(f"{reference!r} names no object. Write file.py:name or module:name.")
    if source.endswith(".py"):
        module = load_file(Path(source).absolute())
    else:
        try:
            module = importlib.import_module(source)
        except ImportError as error:
            raise InputError(f"{reference}: {error}. Install it, or name a .py file.") from None
    if not hasattr(module, attribute):
        public = (name for name in vars(module) if not name.startswith("_"))
        raise InputError(f"{source} has no {attribute!r}. {suggest(attribute, public)}")
    return getattr(module, attribute)


@contextmanager
def blaming(path: Path, doing: str) -> Iterator[None]:
    """Report an exception from the user's file with its line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(
            f"{path}{lines[-1] if lines else ''}: {doing} raised {type(error).__name__}: {error}"
        ) from error
