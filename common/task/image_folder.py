"""A folder of images: CLASS/*, or train/CLASS/* beside test/CLASS/*."""

from pathlib import Path
from statistics import mode

import numpy as np
from PIL import Image, ImageOps

from common.config.errors import InputError
from common.config.schema import BUILT_IN_DATASETS
from common.config.section import suggest
from common.task.corpus import Corpus, Labelled

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_LARGEST_DEFAULT_SIDE = 64
_LEAST_IMAGES = 5

Listing = dict[str, list[Path]]


def read_image_folder(folder: Path, image_size: int | None) -> Corpus:
    if not folder.is_dir():
        raise InputError(
            f"task.dataset: {folder} is neither an image folder nor a built-in data set. "
            + suggest(folder.name, BUILT_IN_DATASETS)
        )
    is_split = (folder / "train").is_dir() and bool(_list(folder / "train"))
    train = _list(folder / "train" if is_split else folder)
    test = _list(folder / "test") if is_split and (folder / "test").is_dir() else {}
    paths = [path for files in train.values() for path in files]
    if len(train) < 2 or len(paths) < _LEAST_IMAGES:
        raise InputError(
            f"{folder} holds {len(paths)} images of {len(train)} classes, which is too few. "
            "Give each class a folder of its images: CLASS/*, or train/CLASS/* and test/CLASS/*."
        )
    if unknown := sorted(test.keys() - train.keys()):
        raise InputError(
            f"{folder / 'test' / unknown[0]} is no class of the training images. "
            + suggest(unknown[0], train)
        )
    classes = list(train)
    size = (image_size, image_size) if image_size else _usual_size(paths)
    return Corpus.of(
        _read(train, classes, size), _read(test, classes, size) if test else None, classes
    )


def _list(folder: Path) -> Listing:
    """The images of each class, without what file managers and archives leave behind."""
    listing = {}
    for entry in sorted(folder.iterdir()):
        if entry.is_dir() and not entry.name.startswith((".", "__MACOSX")):
            listing[entry.name] = sorted(
                path
                for path in entry.iterdir()
                if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
            )
    return {name: paths for name, paths in listing.items() if paths}


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit grey to white rather than scale it.
                return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
            return image.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({error}). Remove or replace it.") from None


def _usual_size(paths: list[Path]) -> tuple[int, int]:
    width, height = mode(_open(path).size for path in paths[:: len(paths) // 50 + 1])
    shrink = min(1, _LARGEST_DEFAULT_SIDE / max(width, height))
    return max(4, round(width * shrink)), max(4, round(height * shrink))


def _read(listing: Listing, classes: list[str], size: tuple[int, int]) -> Labelled:
    files = [(path, classes.index(name)) for name, paths in listing.items() for path in paths]
    images = np.empty((len(files), 3, size[1], size[0]), np.uint8)
    for row, (path, _) in enumerate(files):
        images[row] = np.asarray(_open(path).resize(size)).transpose(2, 0, 1)
    return images, np.array([label for _, label in files], np.int64)
