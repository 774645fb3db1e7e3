"""The built-in data sets."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.config.data_schema import DataSchema
from common.config.errors import InputError
from common.task.corpus import Corpus, Labelled

_DIGITS = [str(digit) for digit in range(10)]
_CLOTHES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"]
_CLOTHES += ["Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
_THINGS = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_SCHEMAS = {
    "digits": (_DIGITS, [1, 8, 8]),
    "mnist": (_DIGITS, [1, 28, 28]),
    "fashion-mnist": (_CLOTHES, [1, 28, 28]),
    "cifar10": (_THINGS, [3, 32, 32]),
}
_IDX_FILES = [
    f"{split}-{kind}-ubyte"
    for split in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]
FOLDERS = {
    "mnist": "MNIST/raw",
    "fashion-mnist": "FashionMNIST/raw",
    "cifar10": "cifar-10-batches-py",
}
"""Where torchvision keeps each set that it downloads."""


def default_data_dir() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("HEDGEROW_DATA_DIR") or cache / "hedgerow").expanduser()


def describe_built_in(dataset: str) -> DataSchema:
    classes, shape = _SCHEMAS[dataset]
    return DataSchema(classes=classes, image_shape=shape)


def load_built_in(dataset: str, data_dir: Path) -> Corpus:
    match dataset:
        case "digits":
            return _digits()
        case "mnist":
            return _idx_set("MNIST", data_dir, FOLDERS[dataset])
        case "fashion-mnist":
            return _idx_set("FashionMNIST", data_dir, FOLDERS[dataset])
    return _cifar10(data_dir)


def _digits() -> Corpus:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    images = np.rint(pixels * (255 / 16)).astype(np.uint8).reshape(-1, 1, 8, 8)
    return Corpus.of((images, labels.astype(np.int64)), None)


def _from_torchvision(name: str, data_dir: Path, train: bool = True) -> Any:
    from torchvision import datasets

    try:
        return getattr(datasets, name)(data_dir, train=train, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} is not in {data_dir}, and its download failed: {error}\n"
            "Point task.data_dir or HEDGEROW_DATA_DIR at a copy in torchvision's layout."
        ) from None


def _idx_set(name: str, data_dir: Path, folder: str) -> Corpus:
    # torchvision fetches the files, but importing it only to read them would double start-up.
    paths = [data_dir / folder / file for file in _IDX_FILES]
    if not all(path.exists() or path.with_suffix(".gz").exists() for path in paths):
        _from_torchvision(name, data_dir)
    train_x, train_y, test_x, test_y = map(_read_idx, paths)
    return Corpus.of(
        (train_x[:, None], train_y.astype(np.int64)),
        (test_x[:, None], test_y.astype(np.int64)),
    )


def _read_idx(path: Path) -> NDArray[np.uint8]:
    try:
        packed = path.with_suffix(".gz")
        with path.open("rb") if path.exists() else gzip.open(packed) as file:
            array = np.empty(np.frombuffer(file.read(4 * file.read(4)[3]), ">u4"), np.uint8)
            # In slices, since gzip would otherwise hold a second copy of the whole.
            for rows in np.array_split(array, 100):
                rows[:] = np.frombuffer(file.read(rows.size), np.uint8).reshape(rows.shape)
        return array
    except (OSError, EOFError, ValueError, IndexError, MemoryError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to fetch it again.") from None


def _cifar10(data_dir: Path) -> Corpus:
    def arrays(split: Any) -> Labelled:
        return split.data.transpose(0, 3, 1, 2).copy(), np.array(split.targets, np.int64)

    train, test = (_from_torchvision("CIFAR10", data_dir, train) for train in (True, False))
    return Corpus.of(arrays(train), arrays(test))
