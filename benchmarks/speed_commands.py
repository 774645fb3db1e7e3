"""Whole commands and the data loaders, at a usual size and at ten times that."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cluster import DEMO
from PIL import Image
from stopwatch import best_time, figure, judged, ms, seconds, show

from common.config.schema import TaskSettings
from common.task.datasets import default_data_dir, load_built_in
from common.task.sources import describe_data, read_samples

AT_ONCE = {"`--help`": ["--help"], "`list`": ["list"], "A config error": ["up", "--set=rounds=x"]}


def command(folder: Path, *words: object, code: int = 0) -> None:
    line = [sys.executable, "-m", "hedgerow", *map(str, words)]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == code, done.stderr


def write_table(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(rows)
    table = pd.DataFrame(rng.normal(size=(rows, 20)).round(4)).add_prefix("x")
    table["site"], table["label"] = rng.choice(list("abcde"), rows), (table["x0"] > 0).astype(int)
    table.to_csv(path, index=False)
    return path


def write_images(folder: Path, count: int) -> Path:
    rng = np.random.default_rng(count)
    for number in range(count):
        (own := folder / f"class-{number % 10}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(
            own / f"{number}.jpg"
        )
    return folder


def commands_on(folder: Path, scale: int) -> dict[str, float]:
    """The demo with `scale` times its clients, and a table of 10,000 rows times `scale`."""
    table = write_table(folder / "table.csv", 10_000 * scale)
    trusted = write_table(folder / "trusted.csv", 500)
    sized = [DEMO, f"--set=edge.clients={4 * scale}", "--set=rounds=5"]
    lines = {
        "init": ["mine"],
        "provision": [*sized, "--out=kits"],
        "compose": [*sized, "--out=compose"],
        "kubernetes": [*sized, "--out=manifests"],
        "request": ["newcomer", "--out=newcomer"],
        "simulate": [*sized, "--out=run"],
        "report": ["run"],
        "audit": ["run"],
        "evaluate": ["run"],
        "unlearn": ["run", "client-0-0", "--out=unlearned"],
        "filter": [table, "--trusted", trusted],
    }
    return {name: seconds(partial(command, folder, name, *rest)) for name, rest in lines.items()}


def read(path: Path) -> None:
    read_samples(path, describe_data(TaskSettings(dataset=str(path))))


def main() -> None:
    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        folders, rows = {1: Path(small), 10: Path(large)}, []
        for name, words in AT_ONCE.items():
            wait = best_time(partial(command, folders[1], *words, code=2 * ("up" in words)))
            rows.append([name, judged(wait, wait < 0.5), ""])
        usual, tenfold = (commands_on(folder, scale) for scale, folder in folders.items())
        rows += [[f"`{name}`", figure(usual[name]), figure(tenfold[name])] for name in usual]
        show("commands", ["Command", "Usual, s", "Ten times, s"], rows)
        sources = {
            "A table of 10,000 rows and 22 columns": [f / "table.csv" for f in folders.values()],
            "1,000 JPEG files of 64 x 64": [
                write_images(f / "images", 1000 * s) for s, f in folders.items()
            ],
        }
        rows = [
            [name, *(ms(best_time(partial(read, p))) for p in paths)]
            for name, paths in sources.items()
        ]
    for name in ("digits", "fashion-mnist"):
        rows.append(
            [f"`{name}`", ms(best_time(partial(load_built_in, name, default_data_dir()))), ""]
        )
    show("loaders", ["Data", "Usual", "Ten times"], rows)


if __name__ == "__main__":
    main()
