"""Each rule against the kind of attack that its paper is about, beside FedAvg."""

import json
import re
from itertools import product
from pathlib import Path
from statistics import mean

from arena_runs import Run, execute_all
from results_page import publish, table

SEEDS = (1, 2, 3)
BASE = ("task.model=mlp", "rounds=20", "edge.count=0", "edge.clients=20", "task.partition=iid")
SKEWED, ONE_CLASS = (
    ("task.partition=dirichlet",),
    ("task.partition=shards", "task.shards=1", "edge.clients=10"),
)

# For each attack: its table in the federation file, and the data that it runs on.
ATTACKS = {
    "20% flip signs": ("name='sign-flip', fraction=0.2", ()),
    "20% flip signs, Dirichlet 0.5": ("name='sign-flip', fraction=0.2", SKEWED),
    "40% flip trousers to dresses": ("name='label-flip', source=1, target=3, fraction=0.4", ()),
    "30% flip all labels": ("name='label-flip', fraction=0.3", ()),
    "3 sybils of 10, one class each": ("name='label-flip', target=0, fraction=0.3", ONE_CLASS),
    "20% BadNets": ("name='badnets', rate=0.5, fraction=0.2", ()),
}
CLAIMS = {
    "20% flip signs": [
        *("median", "trimmed-mean", "{name='krum', f=4}", "{name='multi-krum', f=4}"),
        *("{name='bulyan', f=4}", "geometric-median", "centered-clipping", "norm-clip"),
        *("{name='dnc', f=4}", "signguard", "fltrust"),
    ],
    "20% flip signs, Dirichlet 0.5": [
        "median",
        "[{name='nnm', f=4}, 'median']",
        "[{name='arc', f=4}, {name='nnm', f=4}, 'median']",
        "['bucketing', 'median']",
    ],
    "40% flip trousers to dresses": ["auror", "pca-filter", "residual-reweighting", "pefl"],
    "30% flip all labels": ["residual-reweighting", "pefl", "fltrust"],
    "3 sybils of 10, one class each": ["foolsgold", "contra"],
    "20% BadNets": ["norm-clip", "weak-dp", "rlr", "flame", "alignins", "ariba"],
}


def run(attack: str, defense: str, seed: int, is_attacked: bool) -> Run:
    block, data = ATTACKS[attack]
    blocks = f"attack=[{{{block}}}]" if is_attacked else "attack=[]"
    return Run((f"seed={seed}", *BASE, *data, blocks, f"cloud.defense={defense}"))


def label(defense: str) -> str:
    return " + ".join(re.findall(r"'([a-z-]+)'", defense)) or defense


def cells(attack: str, defense: str, cache: Path) -> list[str]:
    def percent(key: str, is_attacked: bool) -> str:
        folders = (run(attack, defense, seed, is_attacked).folder(cache) for seed in SEEDS)
        # Some attacks make the model swing from round to round.
        last = [
            line for f in folders for line in (f / "rounds.jsonl").read_text().splitlines()[-4:]
        ]
        return f"{100 * mean(json.loads(line)[key] for line in last):.1f}"

    is_targeted = "target" in ATTACKS[attack][0] or "badnets" in ATTACKS[attack][0]
    success = percent("attack_success", True) if is_targeted else ""
    shown = f"**{attack}**" if defense == "fedavg" else ""
    return [
        shown,
        f"`{label(defense)}`",
        percent("accuracy", False),
        percent("accuracy", True),
        success,
    ]


def main() -> None:
    rows = [(attack, defense) for attack, rules in CLAIMS.items() for defense in ("fedavg", *rules)]
    cache = execute_all(
        (run(*row, *rest) for row, *rest in product(rows, SEEDS, (False, True))), "defenses"
    )
    header = ["Attack", "Rule", "Accuracy, no attack", "Accuracy, attacked", "Attack success"]
    publish("defenses", table(header, [cells(*row, cache) for row in rows]))


if __name__ == "__main__":
    main()
