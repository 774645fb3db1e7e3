"""Both ways to unlearn a backdoor, beside training again without the attackers."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from arena_runs import ARENA, execute_all
from results_page import ROOT, publish, table

SEEDS = (1, 2, 3)
WORKLOADS = ((40, 10), (30, 40))
SETTINGS = (
    *(
        f"{tier}.{key}"
        for tier in ("edge", "cloud")
        for key in ("defense=fedavg", "history=contributions")
    ),
    "edge.clients=5",
    "cloud.score_every=40",
    "attack=[{name='badnets', fraction=0.2}]",
)
METHODS = {
    "Retraining": None,
    "`federaser`": ["--method=federaser"],
    "`distill`": ["--method=distill"],
}


def measured(out: Path, *arguments: object) -> list[float]:
    """Accuracy, success, and seconds in the rounds and in the whole command."""
    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    command = [sys.executable, "-m", "hedgerow", *map(str, arguments), "--out", out]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    whole, summary = time.perf_counter() - start, json.loads((out / "summary.json").read_text())
    rounds = [
        json.loads(line)["seconds"] for line in (out / "rounds.jsonl").read_text().splitlines()
    ]
    return [100 * summary["accuracy"], 100 * summary["attack_success"], sum(rounds), whole]


@dataclass(frozen=True)
class Trial:
    seed: int
    rounds: int
    steps: int

    def folder(self, cache: Path) -> Path:
        return cache / f"{self.seed}-{self.rounds}-{self.steps}"

    def execute(self, cache: Path) -> None:
        folder = self.folder(cache)
        if (folder / "found.json").exists():
            return
        own = (f"seed={self.seed}", f"rounds={self.rounds}", f"train.steps={self.steps}")
        sets = [f"--set={setting}" for setting in (*own, *SETTINGS)]
        simulate = ("simulate", ROOT / "examples" / ARENA, *sets)
        found = {"Backdoored": measured(run := folder / "run", *simulate)}
        attackers = json.loads((run / "summary.json").read_text())["attackers"]
        # Plain retraining, which spends no time on the attackers either.
        whole = ["--interval=1", "--effort=1"]
        for place, (name, options) in enumerate(METHODS.items()):
            found[name] = measured(
                folder / str(place), "unlearn", run, *attackers, *(options or whole)
            )
        (folder / "found.json").write_text(json.dumps(found))


def rows_of(rounds: int, steps: int, cache: Path) -> Iterator[list[str]]:
    folders = (Trial(seed, rounds, steps).folder(cache) for seed in SEEDS)
    found = [json.loads((folder / "found.json").read_text()) for folder in folders]
    means = {name: np.mean([own[name] for own in found], axis=0) for name in found[0]}
    for name, (accuracy, success, *seconds) in means.items():
        pairs = zip(seconds, means["Retraining"][2:], strict=True)
        times = [
            f"{own:.1f} ({usual / own:.1f}x)" if name in METHODS else "" for own, usual in pairs
        ]
        yield [f"{rounds} of {steps} steps", name, f"{accuracy:.1f}", f"{success:.1f}", *times]


def main() -> None:
    sys.argv.append("--jobs=1")
    cache = execute_all((Trial(seed, *own) for own in WORKLOADS for seed in SEEDS), "unlearning")
    header = ["Rounds", "Model", "Accuracy", "Success", "In rounds, s", "Whole command, s"]
    rows = [row for own in WORKLOADS for row in rows_of(*own, cache)]
    publish("unlearning", table(header, rows), ROOT / "docs" / "unlearning.md")


if __name__ == "__main__":
    main()
