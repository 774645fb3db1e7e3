"""Writing generated files, and the source that images are built from."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import yaml

from common.config.errors import InputError
from common.state.files import write_atomically

MARK = "# Written by `hedgerow"

_PACKAGES_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("hedgerow", "cloud_server", "edge_server", "client", "common")
_IN_WHEEL = _PACKAGES_ROOT / "hedgerow" / "source"
_LONGEST_INLINE = 80
_COPY_MARK = ".hedgerow-source"


def as_yaml(*documents: object, shares_parts: bool = True) -> str:
    """With `shares_parts`, an object that occurs again is written as an anchor."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return not shares_parts or bool(super().ignore_aliases(data))

        def represent_data(self, data: object) -> yaml.Node:
            node = super().represent_data(data)
            if isinstance(node, yaml.CollectionNode) and len(str(data)) > _LONGEST_INLINE:
                node.flow_style = False
            return node

    return yaml.dump_all(
        documents, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=1000
    )


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}. Name another --out.") from None


def refuse_handwritten(paths: list[Path]) -> None:
    for path in paths:
        if path.exists() and not path.read_bytes().startswith(MARK.encode()):
            raise InputError(f"{path} exists, and Hedgerow did not write it. Name another --out.")


def write_generated(files: Mapping[Path, str], command: str, mode: int = 0o644) -> None:
    refuse_handwritten(list(files))
    header = f"{MARK} {command}`. Change the federation file, and run that again.\n"
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, (header + text).encode(), mode)


def place_source(out: Path) -> str:
    """Give `out` a build context, unless it is the checkout, and return that as a relative path."""
    if out.resolve() == _PACKAGES_ROOT:
        return "."
    target = out / "source"
    if target.exists():
        if not (target / _COPY_MARK).exists():
            raise InputError(f"{target} exists, and Hedgerow did not write it. Name another --out.")
        shutil.rmtree(target)
    target.mkdir()
    (target / _COPY_MARK).touch()
    skip = shutil.ignore_patterns("__pycache__", "source")
    extras = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGES_ROOT
    for folder in (*(_PACKAGES_ROOT / package for package in _PACKAGES), extras / "deploy"):
        shutil.copytree(folder, target / folder.name, ignore=skip)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(extras / name, target)
    return "./source"
