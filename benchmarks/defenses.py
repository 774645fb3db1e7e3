"""Each rule against the kind of attack that its paper is about, beside FedAvg."""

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
    "One client replaces the model in round 17": (
        "name='model-replacement', fraction=0.05, schedule={once=17}",
        (),
    ),
    "One client replaces it every fifth round, from 30 to 50": (
        "name='model-replacement', fraction=0.05, schedule={start=30, off=4}",
        ("rounds=50", *SKEWED),
    ),
    "10% BadNets": ("name='badnets', rate=0.5, fraction=0.1", ()),
}
CLAIMS = {
    "20% flip signs": [
        *("median", "trimmed-mean", "{name='krum', f=4}", "{name='multi-krum', f=4}"),
        *("{name='bulyan', f=4}", "geometric-median", "centered-clipping", "norm-clip"),
        *("{name='dnc', f=4}", "signguard", "fltrust", "spectral-vae"),
    ],
    "20% flip signs, Dirichlet 0.5": [
        "median",
        "[{name='nnm', f=4}, 'median']",
        "[{name='arc', f=4}, {name='nnm', f=4}, 'median']",
        "['bucketing', 'median']",
    ],
    "40% flip trousers to dresses": ["auror", "pca-filter", "residual-reweighting", "pefl"],
    "30% flip all labels": [
        *("residual-reweighting", "pefl", "fltrust", "robustfl", "{name='robustfl', beta=0}"),
    ],
    "3 sybils of 10, one class each": ["foolsgold", "contra"],
    "20% BadNets": ["rlr", "flame", "alignins", "ariba", "attack-adaptive"],
    "One client replaces the model in round 17": [
        *("norm-clip", "weak-dp", "partfedavg", "{name='partfedavg', share=0.01}"),
    ],
    "One client replaces it every fifth round, from 30 to 50": [
        *("baffle", "{name='baffle', margin=1}"),
    ],
    "10% BadNets": ["['meta-fl', 'median']", "partfedavg", "['meta-fl', 'partfedavg']"],
}


def run(attack: str, defense: str, seed: int, is_attacked: bool) -> Run:
    block, data = ATTACKS[attack]
    blocks = f"attack=[{{{block}}}]" if is_attacked else "attack=[]"
    return Run((f"seed={seed}", *BASE, *data, blocks, f"cloud.defense={defense}"))


def label(defense: str) -> str:
    names = " + ".join(re.findall(r"'([a-z-]+)'", defense)) or defense
    return ", ".join([names, *re.findall(r"(?:beta|share|margin)=[0-9.]+", defense)])


def cells(attack: str, defense: str, cache: Path) -> list[str]:
    def percent(key: str, is_attacked: bool) -> str:
        runs = (run(attack, defense, seed, is_attacked).rounds(cache) for seed in SEEDS)
        # Some attacks make the model swing from round to round.
        return f"{100 * mean(line[key] for rounds in runs for line in rounds[-4:]):.1f}"

    is_targeted = re.search("target|badnets|replacement", ATTACKS[attack][0])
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
