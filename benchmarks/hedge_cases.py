"""The runs behind docs/leaderboard.md."""

import json
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pandas as pd
from arena_runs import ARENA, Run
from results_page import ROOT

from common.task.datasets import default_data_dir
from hedgerow.plan import Plan

THREE = (1, 2, 3)
# For the cases whose first seeds were used in tuning.
LATER = (4, 5, 6)
HEDGE, FEDAVG = ("hedge", "hedge"), ("fedavg", "fedavg")


@dataclass(frozen=True)
class Case:
    label: str
    attack: str = ""
    """The keys of its [[attack]]."""
    seeds: tuple[int, ...] = THREE
    who: str = "fraction=0.3"
    settings: tuple[str, ...] = ()
    example: str = ARENA

    def run(self, rules: tuple[str, str], seed: int) -> Run:
        block = f"{{{self.attack}, {self.who}}}" if self.attack else ""
        tiers = (f"edge.defense={rules[0]}", f"cloud.defense={rules[1]}")
        sets = (f"seed={seed}", "cloud.score_every=40", *self.settings, f"attack=[{block}]", *tiers)
        return Run(sets, example=self.example)

    def reference(self, seed: int) -> Run:
        """Attackers that send nothing need to run only if they go on tuning their trigger."""
        if not self.attack:
            return self.run(FEDAVG, seed)
        is_tuned = any(f"'{name}'" in self.attack for name in ("a3fl", "iba", "pfedba", "mirage"))
        idle = self if is_tuned else replace(self, attack="name='sign-flip'")
        names = list(plan_of(idle.run(FEDAVG, seed)).attacks)
        return idle.controlled("HonestOnly", names, seed)

    def controlled(self, control: str, without: object, seed: int) -> Run:
        """With a rule of controls.py at both tiers."""
        folder = (ROOT / "examples" / self.example).parent
        controls = os.path.relpath(ROOT / "benchmarks" / "controls.py", folder)
        rule = f"{{name='{controls}:{control}', without={json.dumps(without)}}}"
        return self.run((rule, rule), seed)


@cache
def plan_of(run: Run) -> Plan:
    return Plan.load(ROOT / "examples" / run.example, run.overrides)


def named(name: str, options: str = "", remark: str = "") -> Case:
    keys = ", ".join(filter(None, [f"name='{name}'", options]))
    return Case(f"`{name}`{remark and ', '}{remark}", keys)


def knowing(name: str) -> Case:
    return named(name, "knowledge='full'")


NO_ATTACK = Case("No attack, alpha 0.5")
SIGN_FLIP, LABEL_FLIP = named("sign-flip"), named("label-flip")
ALIE, IPM = knowing("alie"), knowing("ipm")
BADNETS = named("badnets")
MATCHED = named("badnets", "norm=1", "norm-matched")

CLEAN = [
    Case("No attack, IID", settings=("task.partition=iid",)),
    NO_ATTACK,
    Case("No attack, alpha 0.1", settings=("task.alpha=0.1",)),
]
UNTARGETED = [
    SIGN_FLIP,
    named("sign-flip", "scale=1", "at the usual length"),
    LABEL_FLIP,
    *map(named, ("noise", "false-alarm")),
    ALIE,
    IPM,
    *map(knowing, ("min-max", "min-sum", "fang", "mimic", "poisonedfl")),
]
TARGETED = [
    BADNETS,
    MATCHED,
    named("badnets", "target=9, trigger={size=3, margin=13}", "3 x 3 in the middle"),
    named("badnets", "target=4, trigger={kind='pixels', seed=5}", "scattered pixels"),
    named("badnets", "target=6, trigger={kind='blended', seed=5}", "blended"),
    *map(named, ("constrain-and-scale", "model-replacement", "dba", "neurotoxin")),
    *map(named, ("model-dependent-trigger", "a3fl", "semantic", "edge-case")),
    replace(named("edge-case-pgd"), seeds=LATER),
    named("edge-case-replacement"),
    *map(named, ("iba", "pfedba", "mirage", "3dfed", "chameleon")),
    named("layer-attack", "against='multi-krum'"),
    named("label-flip", "source=7, target=9", "sneaker to boot"),
    named("label-flip", "source=6, target=0", "shirt to T-shirt"),
]
ADAPTIVE = [
    named("masquerade"),
    named("masquerade", "odd=false", "in an ordinary update"),
    named("masquerade", "steps=20", "with a tuned trigger"),
]
_PLACES = {
    "concentrated": "fraction=0.3, placement='concentrated'",
    "one edge compromised": "nodes=['edge-0']",
    "on for 2 rounds, off for 3": "fraction=0.3, schedule={on=2, off=3}",
}
PLACED = [
    replace(case, label=f"{case.label}, {place}", who=who)
    for place, who in _PLACES.items()
    for case in (SIGN_FLIP, BADNETS)
]
MAJORITY = [
    replace(case, label=f"{case.label}, {share:.0%}", who=f"fraction={share}")
    for share in (0.6, 0.8)
    for case in (SIGN_FLIP, LABEL_FLIP)
]


def _dear_houses() -> Path:
    """House prices as two classes, above and below the median."""
    table, path = pd.read_csv(default_data_dir() / "house-prices.csv"), ROOT / "runs" / "dear.csv"
    price = table.pop("SalePrice")
    path.parent.mkdir(exist_ok=True)
    pd.concat([table, (price > price.median()).rename("label")], axis=1).to_csv(path, index=False)
    return Path("..", path.relative_to(ROOT))


def elsewhere() -> list[Case]:
    table = ("task.model=mlp", "task.root_size=60", "edge.clients=4", "train.lr=0.01")
    houses = (f"task.dataset={default_data_dir() / 'house-prices.csv'}", "task.label=SalePrice")
    data = {
        "MNIST": ("task.dataset=mnist",),
        "CIFAR-10, JPEG copy": (f"task.dataset={default_data_dir() / 'cifar10-jpeg'}",),
        "House prices, two classes": (f"task.dataset={_dear_houses()}", *table),
    }
    cases = [(name, case, own) for name, own in data.items() for case in (SIGN_FLIP, BADNETS)]
    cases += [("House prices, R2", case, (*houses, *table)) for case in (SIGN_FLIP, LABEL_FLIP)]
    return [
        replace(
            c, label=f"{name}: {c.label}", seeds=LATER if "House" in name else THREE, settings=own
        )
        for name, c, own in cases
    ]


COLUMNS = {"None": NO_ATTACK, "sign-flip": SIGN_FLIP, "alie": ALIE, "ipm": IPM, "badnets": MATCHED}
_BOTH_TIERS = ("hedge", "hedge-rootless", "fedavg", "siren", "median", "flame", "fltrust")
_BOTH_TIERS += ("alignins", "rlr")
BOARD = {
    **{name: (name, name) for name in _BOTH_TIERS},
    "signguard (cloud: median)": ("signguard", "median"),
    "multi-krum (cloud: median)": ("{name='multi-krum', f=3}", "median"),
    "dnc (cloud: median)": ("{name='dnc', f=3}", "median"),
    "arc + nnm + trimmed-mean (cloud: median)": (
        "[{name='arc', f=3}, {name='nnm', f=3}, {name='trimmed-mean', f=3}]",
        "median",
    ),
}
