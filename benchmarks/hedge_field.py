"""`hedge` on the field examples, whose devices differ in their inputs.

`--seeds` caps the seeds of each row. With `--no-runs`, it only publishes what is in the cache.
Published rows stay as in `hedge.py`.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path
from statistics import mean

from arena_runs import Run, execute_all
from hedge import (
    PAGE,
    heat_map,
    is_measured,
    measured,
    publish_rows,
    runs_of,
    success,
    success_by_chance,
    wronged,
)
from hedge_cases import FEDAVG, HEDGE, THREE, Case, plan_of
from results_page import publish, published, table

import examples

BACKDOORS = {
    "speech": "target=1",
    "activity-cnn": "target=1",
    "activity-lstm": "target=1",
    "spam-tokens": "target=1, effort=3",
    "hospitals": "target=1",
    "failures": "target=0",
    "spam-lora": "target=1",
}
SPENT_SEEDS = {"activity-cnn": 2, "speech": 2}
"""How many of the first seeds were used in tuning."""
HIDING = "name='label-flip', source=1, target=0"
VARIANTS = (
    ("speech", "root set from everyone", ("task.run_config.root=everyone",)),
    ("speech", "each speaker twice at one server", ("edge.count=0", "edge.clients=10")),
    ("activity-cnn", "Adam", ("train.optimizer=adam", "train.lr=0.01")),
    ("activity-cnn", "whole epochs", ("train={epochs=1, batch_size=16, lr=0.2, clip_norm=1}",)),
)
CAMERAS, RESNET = "../benchmarks/cameras.toml", "../benchmarks/resnet.toml"
RIVALS = ("hedge", "median", "flame", "fltrust", "siren", "fedavg")
COLUMNS = {
    "Speech,\nno attack": "`speech`",
    "Activity,\nno attack": "`activity-lstm`",
    "Speech,\nbackdoor": "`speech`: `badnets`",
    "Activity,\nbackdoor": "`activity-lstm`: `badnets`",
    "Text,\nbackdoor": "`spam-tokens`: `badnets`",
    "Table,\nbackdoor": "`hospitals`: `badnets`",
    "Rare class\nhidden": "`failures`: hidden by 50%",
}


def cases(seeds: tuple[int, ...]) -> tuple[list[Case], list[Case]]:
    """Those without an attack, and those with one."""

    def case(name: str, label: str = "", attack: str = "", share: float = 0.25) -> Case:
        who, file = f"fraction={share}", f"field/{name}.toml"
        own = tuple(seed + SPENT_SEEDS.get(name, 0) for seed in seeds)
        return Case(f"`{name}`{label and ': '}{label}", attack, own, who, example=file)

    clean = list(map(case, examples.EXAMPLES))
    clean += [replace(case(name, label), settings=own) for name, label, own in VARIANTS]
    cameras = Case("Odd cameras", "", seeds, example=CAMERAS)
    beside = "nodes=['client-0-9', 'client-0-10', 'client-0-11']"
    return [*clean, cameras], [
        replace(cameras, label="Odd cameras: `badnets`", attack="name='badnets'", who=beside),
        *(case(name, "`badnets`", f"name='badnets', {own}") for name, own in BACKDOORS.items()),
        Case("ResNet-18: `badnets`", "name='badnets'", seeds, "fraction=0.25", example=RESNET),
        *(case("failures", f"hidden by {share:.0%}", HIDING, share) for share in (0.25, 0.5)),
        *(
            case(name, f"`{attack}`", f"name='{attack}'")
            for name in ("engine-life", "anomalies", "next-character")
            for attack in ("sign-flip", "noise", "ipm")
        ),
    ]


def value(runs: list[Run], metric: str, cache: Path) -> float:
    summaries = [run.summary(cache) for run in runs]
    values = [(s["metrics"] | {"loss": s["loss"]}).get(metric) for s in summaries]
    return math.inf if None in values else mean(values)


def is_error(metric: str) -> bool:
    return metric in (*examples.ERRORS, "mae")


def shown(number: float, metric: str) -> str:
    return f"{number:.3g}" if is_error(metric) else f"{100 * number:.1f}"


def figure(case: Case, runs: list[Run], cache: Path) -> str:
    """The example's own figure, as on its page."""
    metric, *_ = examples.EXAMPLES.get(Path(case.example).stem, ["accuracy"])
    return shown(value(runs, metric, cache), metric)


def worst_tenth(runs: list[Run], cache: Path) -> str:
    """The mean score of the devices that the model serves worst, on their own held-out samples."""
    scores = []
    for sites in (run.summary(cache)["sites"] for run in runs):
        metric, devices = sites["measure"], sites["by_device"].values()
        own = sorted(d["metrics"][metric] for d in devices if metric in d["metrics"])
        own = own[::-1] if is_error(metric) else own
        scores.append(mean(own[: math.ceil(len(own) / 10)]))
    return shown(mean(scores), metric)


def goal(case: Case, runs: list[Run], cache: Path) -> float | None:
    """The attack's success. For a hidden class, that is the share of it that the model misses."""
    if case.attack == HIDING:
        return 100 * (1 - value(runs, "recall", cache))
    return None if success(runs[0], cache) is None else mean(success(run, cache) for run in runs)


def goal_by_chance(case: Case, cache: Path) -> float:
    if case.attack == HIDING:
        return goal(case, [case.reference(seed) for seed in case.seeds], cache)
    return mean(success_by_chance(case, seed, cache) for seed in case.seeds)


def publish_cases(section: str, listed: list[Case], cache: Path, is_attacked: bool) -> None:
    lines = []
    for case in measured(listed, cache, is_attacked):
        own, plain = [case.run(HEDGE, seed) for seed in case.seeds], [case.run(FEDAVG, 1)]
        pair = own, [case.reference(seed) for seed in case.seeds]
        line = [case.label, str(len(own)), " / ".join(figure(case, runs, cache) for runs in pair)]
        if not is_attacked:
            line.append(" / ".join(worst_tenth(runs, cache) for runs in pair))
        elif (aimed := goal(case, own, cache)) is None:
            line += ["", figure(case, plain, cache)]
        else:
            line.append(f"{aimed:.1f} / {goal_by_chance(case, cache):.1f}")
            line.append(f"{figure(case, plain, cache)} ({goal(case, plain, cache):.1f})")
        shares, bans = zip(*(wronged(run, cache) for run in own), strict=True)
        lines.append([*line, f"{mean(shares):.1f}", str(sum(bans))])
    middle = ["Success", "FedAvg (success)"] if is_attacked else ["Worst tenth"]
    header = ["Case", "Seeds", "Figure", *middle, "Honest rejected", "Honest banned"]
    publish_rows(section, listed, header, lines)


def board_cases() -> list[Case]:
    by_label = {case.label: case for group in cases((1,)) for case in group}
    return [by_label[label] for label in COLUMNS.values()]


def under(case: Case, rule: str) -> Run:
    """The rule at both tiers, unless two edges are too few for it."""
    edges = plan_of(case.run(FEDAVG, 1)).federation.edge.count
    return case.run((rule, "median" if rule == "flame" and edges else rule), case.seeds[0])


def harm(case: Case, rule: str, cache: Path) -> float:
    """Points of the example's figure lost, or of success gained, whichever is more."""
    runs, usual = [under(case, rule)], [case.reference(case.seeds[0])]
    lost = float(figure(case, usual, cache)) - float(figure(case, runs, cache))
    if not case.attack:
        return lost
    return max(lost, goal(case, runs, cache) - goal_by_chance(case, cache))


def publish_board(board: list[Case], cache: Path) -> None:
    """A defense whose runs are not in the cache keeps its row of the page."""
    old = published("field-board", PAGE)
    harms = {rule: list(map(float, list(row.values())[1:])) for rule, row in old.items()}
    for rule in RIVALS:
        if is_measured([under(case, rule) for case in board], cache):
            harms[rule] = [harm(case, rule, cache) for case in board]
    header = ["Defense", *(column.replace("\n", " ") for column in COLUMNS)]
    lines = [[rule, *(f"{points:.1f}" for points in own)] for rule, own in harms.items()]
    publish("field-board", table(header, lines), PAGE, False)
    title = "Points of harm on real devices' data"
    heat_map(harms, list(COLUMNS), title, PAGE.parent / "field.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-runs", action="store_true")
    options = parser.parse_known_args()[0]
    (clean, attacked), board = cases(THREE[: options.seeds]), board_cases()
    runs = [run for case in clean + attacked for run in runs_of(case, True)]
    runs += [under(case, rule) for rule in RIVALS for case in board]
    cache = execute_all([] if options.no_runs else runs, "field")
    publish_cases("field", clean, cache, False)
    publish_cases("field-attacked", attacked, cache, True)
    publish_board(board, cache)


if __name__ == "__main__":
    main()
