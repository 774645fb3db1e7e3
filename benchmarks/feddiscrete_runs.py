"""The runs behind the FedDiscrete page."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from arena_runs import Run

SEEDS = (1, 2, 3, 4, 5)
TUNING_SEED = 100

ONE_FLIP, ALL_FLIP = "name='label-flip', source=7, target=1", "name='label-flip'"
OURS, WITH_ROOT = "feddiscrete", "['siren', 'feddiscrete']"
SPARSE = "{name='frl', top=0.4}"
USUAL = ("fedavg", "multi-krum", "median", "foolsgold")
AT_HALF = (*USUAL, "krum", "trimmed-mean", "fltrust", "auror", "pefl")
FORMS = {
    "The default": "",
    "The default, with no penalty": "penalty=0.0",
    "The default, with equal votes": "weighted=false",
    "`similarity`, weighted": "score='similarity', penalty=0.0",
    "The paper's": "score='paper', weighted=false, penalty=1.0",
}


@dataclass(frozen=True)
class Setting:
    title: str
    paper: str = ""
    target: float | None = None
    is_skewed: bool = False
    alpha: float = 1.0
    attack: str = ""
    attackers: int = 0
    others: tuple[str, ...] = ("frl", *USUAL)
    is_cifar: bool = False

    def run(self, defense: str, seed: int) -> Run:
        overrides = [f"seed={seed}", f"cloud.defense={defense}"]
        overrides += ["task.partition=dirichlet", f"task.alpha={self.alpha}"] * self.is_skewed
        if self.is_cifar:
            overrides += [f"task.dataset={os.environ['HEDGEROW_DATA_DIR']}/cifar10-jpeg"]
        if self.attackers:
            overrides += [f"rounds={6 if self.attackers == 5 else 8}"]
        if "frl" in defense or "feddiscrete" in defense:
            nodes = [f"client-{edge}-0" for edge in range(self.attackers)]
            overrides += [f"edge.defense={defense}"]
        else:
            # One root set as large as the six together leaves each client the same samples.
            nodes = [f"client-0-{2 * edge}" for edge in range(self.attackers)]
            overrides += ["edge={count=0, clients=10}", "task.root_size=600", "train.lr=0.05"]
            if f := self.attackers and {"krum": 5, "multi-krum": 5, "trimmed-mean": 4}.get(defense):
                overrides += [f"cloud.defense={{name='{defense}', f={min(f, self.attackers)}}}"]
        overrides += [f"attack=[{{{self.attack}, nodes={nodes}}}]"] * bool(nodes)
        data = "cifar10" if self.is_cifar else "mnist"
        return Run(tuple(overrides), example=f"feddiscrete-{data}.toml")

    def runs(self, defense: str) -> list[Run]:
        has_spread = defense in (OURS, WITH_ROOT) and not self.is_cifar
        return [self.run(defense, seed) for seed in (SEEDS if has_spread else SEEDS[:1])]


_FEW = ("frl", *USUAL, "robustfl", "contra")
_HALF = {"attackers": 5, "others": ("frl", *AT_HALF)}
_HALF_WITH_ROOT = {"attackers": 5, "others": (WITH_ROOT, "frl", *AT_HALF)}
_CIFAR = {"is_cifar": True, "others": ("fedavg",)}
_SKEWED = {"is_skewed": True}
_ON_RANKS = {"attackers": 2, "others": ("frl",)}
SETTINGS = (
    Setting("MNIST, IID", "97.83", 98.9, others=("frl", SPARSE, *USUAL)),
    Setting("MNIST, non-IID", "97.26", 98.6, **_SKEWED),
    Setting("10% flip 7 to 1", "96.61", 98.3, attack=ONE_FLIP, attackers=1, others=_FEW),
    Setting("20% flip 7 to 1", "94.17", 98.0, attack=ONE_FLIP, attackers=2, others=_FEW),
    Setting("50% flip 7 to 1, IID", "88.34", 88.34, attack=ONE_FLIP, **_HALF),
    Setting("50% flip 7 to 1, non-IID", "78.99", 78.99, attack=ONE_FLIP, **_HALF, **_SKEWED),
    Setting("50% flip y to 9-y, IID", "88.34", 88.34, attack=ALL_FLIP, **_HALF_WITH_ROOT),
    Setting(
        "50% flip y to 9-y, non-IID", "78.99", 78.99, attack=ALL_FLIP, **_HALF_WITH_ROOT, **_SKEWED
    ),
    Setting("20% `reverse-ranking`", attack="name='reverse-ranking'", **_ON_RANKS),
    Setting("20% `vem`", attack="name='vem'", **_ON_RANKS),
    Setting("CIFAR-10 (JPEG copy), IID", "71.31", 71.31, **_CIFAR),
    Setting("CIFAR-10 (JPEG copy), non-IID", "69.07", 69.07, **_CIFAR, **_SKEWED),
)
TRIALS = (
    Setting("No attack", **_SKEWED),
    Setting("No attack, Dirichlet 0.2", alpha=0.2, **_SKEWED),
    Setting("40% flip 7 to 1", attack=ONE_FLIP, attackers=4, **_SKEWED),
    Setting("40% flip y to 9-y", attack=ALL_FLIP, attackers=4, **_SKEWED),
)


def trial(setting: Setting, form: str) -> Run:
    options = ", ".join(filter(None, ["name='feddiscrete'", form]))
    run = setting.run(f"{{{options}}}", TUNING_SEED)
    return Run((*run.overrides, "rounds=6"), example=run.example)


def every_run() -> Iterator[Run]:
    yield from (trial(setting, form) for form in FORMS.values() for setting in TRIALS)
    for setting in SETTINGS:
        for defense in (*setting.others, OURS):
            yield from setting.runs(defense)
