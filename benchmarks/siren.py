"""Siren beside other rules on Fashion-MNIST. Finished runs are kept, so it resumes."""

import json
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean

from arena_runs import Run, execute_all
from results_page import publish, table

SEEDS = (1, 2, 3)
ROUNDS = (39, 40)
PUBLISHED = '{ name = "siren", rule = "published" }'


@dataclass(frozen=True)
class Row:
    partition: str
    placement: str
    percent: int
    attack: str
    alarm: bool

    @property
    def over_tls(self) -> bool:
        return self == Row("iid", "spread", 40, "sign-flip", True)

    def run(self, column: str, seed: int, rounds: int) -> Run:
        """Only the default Siren treats its last round apart; others share one longer run."""
        f = self.percent // 10
        edge, cloud = {
            "reference": ("fedavg", "fedavg"),
            "siren": ("siren", "siren"),
            "published": (PUBLISHED, PUBLISHED),
            "median": ("median", "median"),
            "multi-krum": (f'{{ name = "multi-krum", f = {f} }}', "median"),
            "fedavg": ("fedavg", "fedavg"),
        }[column]
        # Screening drops every non-finite update, which leaves FedAvg over the honest clients.
        attack = "non-finite" if column == "reference" else self.attack
        alarm = self.alarm and column in ("siren", "published")
        overrides = (
            f"seed={seed}",
            f"rounds={rounds if column == 'siren' else max(ROUNDS)}",
            f"task.partition={self.partition}",
            f"edge.defense={edge}",
            f"cloud.defense={cloud}",
            f"attack.0.name={attack}",
            f"attack.0.fraction={self.percent / 100}",
            f"attack.0.placement={self.placement}",
            f"attack.0.alarm={json.dumps(alarm)}",
        )
        return Run(overrides, self.over_tls and column == "siren")


ATTACKS = ("sign-flip", "label-flip")
ROWS = [
    *(Row("iid", "spread", *rest) for rest in product((40, 80), ATTACKS, (False, True))),
    *(Row("dirichlet", "spread", 40, attack, False) for attack in ATTACKS),
    *(Row("iid", "concentrated", 40, attack, False) for attack in ATTACKS),
]
COLUMNS = {
    "reference": "Honest only",
    "siren": "**Siren**",
    "published": "Siren as published",
    "median": "Median",
    "multi-krum": "Multi-Krum",
    "fedavg": "FedAvg",
}


def accuracy(row: Row, column: str, seed: int, rounds: int, cache: Path) -> float:
    lines = (row.run(column, seed, rounds).folder(cache) / "rounds.jsonl").read_text().splitlines()
    return 100 * json.loads(lines[rounds - 1])["accuracy"]


def cells(row: Row, cache: Path) -> list[str]:
    cases = list(product(SEEDS, ROUNDS))
    scores = {c: [accuracy(row, c, *case, cache) for case in cases] for c in COLUMNS}
    gaps = [honest - own for honest, own in zip(scores["reference"], scores["siren"], strict=True)]
    by_rounds = [mean(gaps[first :: len(ROUNDS)]) for first in range(len(ROUNDS))]
    data = {"iid": "IID", "dirichlet": "Dirichlet 0.5"}[row.partition]
    setting = data + (", concentrated" if row.placement == "concentrated" else "")
    attack = f"{row.percent}% {row.attack}, {'alarming' if row.alarm else 'silent'}"
    return [
        setting,
        attack + (" (through `up`)" if row.over_tls else ""),
        *(f"{mean(scores[column]):.1f}" for column in COLUMNS),
        " / ".join(f"{gap:.1f}" for gap in by_rounds),
        f"{max(gaps):.1f}",
    ]


def main() -> None:
    grid = product(COLUMNS, SEEDS, ROWS, ROUNDS)
    cache = execute_all((row.run(column, seed, n) for column, seed, row, n in grid), "siren")
    header = ["Data", "Attackers", *COLUMNS.values(), "Gap, 39 / 40 rounds", "Worst gap"]
    publish("siren", table(header, [cells(row, cache) for row in ROWS]))


if __name__ == "__main__":
    main()
