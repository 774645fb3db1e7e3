"""`hedgerow simulate` beside Flower's simulation and ByzFL, as whole commands."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from results_page import ROOT
from stopwatch import figure, judged, show

from common.cores import usable_cores
from common.task.datasets import default_data_dir

SIZES = [(30, 40), (1000, 3)]
"""Clients and rounds."""


def run(*command: object) -> tuple[float, str]:
    env, started = os.environ | {"HEDGEROW_DATA_DIR": str(default_data_dir())}, time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, command)], env=env, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr[-3000:]
    return time.perf_counter() - started, done.stdout


def hedgerow(clients: int, rounds: int) -> tuple[float, float]:
    """Seconds and accuracy."""
    overrides = [f"rounds={rounds}", f"cloud.score_every={rounds}", "task.partition=iid"]
    overrides += ["edge.count=0", f"edge.clients={clients}", "cloud.defense=median"]
    sets = [f"--set={override}" for override in [*overrides, "task.root_size=0", "attack=[]"]]
    with TemporaryDirectory() as out:
        file = ROOT / "examples" / "arena.toml"
        duration, _ = run("-m", "hedgerow", "simulate", file, "--out", out, *sets)
        return duration, json.loads(Path(out, "summary.json").read_text())["accuracy"]


def peer(name: str, clients: int, rounds: int, threads: int = 1) -> tuple[float, float]:
    duration, output = run(
        ROOT / "benchmarks" / "simulation_peers.py", name, clients, rounds, threads
    )
    return duration, float(re.search(r"^result (\S+)", output, re.MULTILINE)[1])


def main() -> None:
    rows = []
    for size in SIZES:
        ours, flower = hedgerow(*size), peer("flower", *size)
        byzfl = min(peer("byzfl", *size, threads) for threads in {1, usable_cores()})
        ratio, steps = min(flower[0], byzfl[0]) / ours[0], peer("bare", *size)[1]
        cells = [
            f"{figure(time)} ({100 * accuracy:.0f}%)" for time, accuracy in (ours, flower, byzfl)
        ]
        cells += [judged(ratio, ratio >= 2), figure(steps)]
        rows.append(
            ["{:,} x {}".format(*size), *cells, judged(ours[0] / steps, ours[0] <= 1.2 * steps)]
        )
    header = [
        "Clients x rounds",
        "`simulate`",
        "Flower",
        "ByzFL",
        "Ratio",
        "Bare steps",
        "Times bare",
    ]
    show("simulation", header, rows)


if __name__ == "__main__":
    main()
