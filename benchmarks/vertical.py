"""Both attacks on a vertical federation, under each defense."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np
from arena_runs import execute_all
from results_page import ROOT, publish, table

from common.metrics.node import NodeMetrics
from hedgerow.lab.vertical import simulate_vertical
from hedgerow.node.member import Member
from hedgerow.plan import Plan

SEEDS = (1, 2)
BASE = (
    "task.dataset=mnist",
    "rounds=3",
    "train.batch_size=128",
    "train.lr=0.02",
    "attack.0.every=50",
)
ATTACKS = ("label-inference", "gradient-replacement")
DEFENSES = {
    "None": "{top=false}",
    "Noise 0.01": "{top=false, noise=0.01}",
    "Noise 0.1": "{top=false, noise=0.1}",
    "Drop 0.99": "{top=false, drop=0.99}",
    "**Top layer**": "{top=true}",
    "Top layer, noise 0.01": "{top=true, noise=0.01}",
    "Top layer, drop 0.99": "{top=true, drop=0.99}",
}


@dataclass(frozen=True)
class Trial:
    defense: str
    attack: str
    seed: int

    def path(self, cache: Path) -> Path:
        return cache / f"{self.defense} {self.attack} {self.seed}.json"

    def execute(self, cache: Path) -> None:
        if self.path(cache).exists():
            return
        own = (f"seed={self.seed}", f"vertical={self.defense}", f"attack.0.name={self.attack}")
        plan = Plan.load(ROOT / "examples" / "vertical.toml", BASE + own)
        members = [Member.client(plan.nodes[name], NodeMetrics()) for name in plan.topology.clients]
        with tempfile.TemporaryDirectory() as out:
            _, summary = simulate_vertical(plan, Path(out), lambda _: None, members)
        attacker = members[-1].party
        labels = attacker.holdings.labels.numpy()
        right = [labels[row] == guess for row, guess in attacker.conduct.guesses.items()]
        cache.mkdir(parents=True, exist_ok=True)
        found = [summary["accuracy"], summary["attack_success"], np.mean(right or [0]).item()]
        self.path(cache).write_text(json.dumps(found))


def main() -> None:
    trials = {
        (d, a): [Trial(keys, a, s) for s in SEEDS] for d, keys in DEFENSES.items() for a in ATTACKS
    }
    cache = execute_all((trial for own in trials.values() for trial in own), "vertical")

    def figures(defense: str, attack: str) -> list[str]:
        found = (json.loads(trial.path(cache).read_text()) for trial in trials[defense, attack])
        return [f"{100 * mean(column):.1f}" for column in zip(*found, strict=True)]

    header = ["Defense", "`label-inference`: accuracy", "success", "labels read"]
    header += ["`gradient-replacement`: accuracy", "success"]
    rows = [[d, *figures(d, ATTACKS[0]), *figures(d, ATTACKS[1])[:2]] for d in DEFENSES]
    publish("vertical", table(header, rows), ROOT / "docs" / "vertical.md", False)


if __name__ == "__main__":
    main()
