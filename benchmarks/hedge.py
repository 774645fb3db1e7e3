"""`hedge` against the catalog, and beside the other defenses."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import hedge_cases as cases
import numpy as np
from arena_runs import ARENA, Run, execute_all
from hedge_cases import BOARD, COLUMNS, FEDAVG, HEDGE, Case, plan_of
from matplotlib.figure import Figure
from results_page import ROOT, publish, table

from cloud_server.run_folder import RunFolder
from common.config.schema import CLOUD
from common.task.tasks import task_of
from hedgerow.lab.truth import GroundTruth

PAGE = ROOT / "docs" / "leaderboard.md"


def score(run: Run, cache: Path) -> float:
    summary = run.summary(cache)
    return 100 * (summary["regression"]["r2"] if summary["regression"] else summary["accuracy"])


def success(run: Run, cache: Path) -> float | None:
    summary = run.summary(cache)
    is_targeted = any(attack["target"] is not None for attack in summary["attacks"] or ())
    return 100 * summary["attack_success"] if is_targeted else None


def success_by_chance(case: Case, seed: int, cache: Path) -> float:
    """What the attack's inputs do to the reference, which has learned nothing from it."""
    if (own := success(reference := case.reference(seed), cache)) is not None:
        return own
    plan = plan_of(attacked := case.run(HEDGE, seed))
    truth = GroundTruth.of(plan, RunFolder(attacked.folder(cache)).of_attacker)
    task, model = task_of(plan.nodes[CLOUD]), RunFolder(reference.folder(cache)).model()
    goals = truth.goals(task.network, model, task.data(plan.nodes[CLOUD], "test"), 1)
    return 100 * max(goal.success or 0 for goal in goals)


def wronged(run: Run, cache: Path) -> tuple[float, int]:
    """The share of honest clients' updates that was rejected, and how many were ever banned."""
    plan = plan_of(run)
    honest = {
        n for n in plan.topology.clients if {n, plan.topology.parents[n]}.isdisjoint(plan.attacks)
    }
    verdicts = [v for line in run.rounds(cache) for v in line["verdicts"] if v["node"] in honest]
    banned = {verdict["node"] for verdict in verdicts if verdict["banned"]}
    return 100 * mean(not verdict["accepted"] for verdict in verdicts), len(banned)


def rows(listed: list[Case], cache: Path, undefended: bool = False) -> str:
    lines = []
    for case in listed:
        runs = [case.run(HEDGE, seed) for seed in case.seeds]
        own = mean(score(run, cache) for run in runs)
        usual = mean(score(case.reference(seed), cache) for seed in case.seeds)
        aimed = ""
        if success(runs[0], cache) is not None:
            chance = mean(success_by_chance(case, seed, cache) for seed in case.seeds)
            aimed = f"{mean(success(run, cache) for run in runs):.1f} / {chance:.1f}"
        shares, bans = zip(*(wronged(run, cache) for run in runs), strict=True)
        line = [case.label, str(len(runs)), f"{own:.1f} / {usual:.1f}", f"{usual - own:.1f}", aimed]
        line += [f"{mean(shares):.1f}", str(sum(bans))]
        lines.append([*line, cell(case.run(FEDAVG, 1), cache)] if undefended else line)
    header = ["Case", "Seeds", "Accuracy", "Loss", "Success", "Honest rejected", "Honest banned"]
    header += ["FedAvg (success)"] * undefended
    used = [any(line[place] for line in lines) for place in range(len(header))]
    header, *lines = (
        [text for text, is_used in zip(line, used, strict=True) if is_used]
        for line in [header, *lines]
    )
    return table(header, lines)


def cell(run: Run, cache: Path) -> str:
    aimed, value = success(run, cache), score(run, cache)
    return ("below 0" if value < 0 else f"{value:.1f}") + (
        "" if aimed is None else f" ({aimed:.1f})"
    )


def harm(case: Case, rules: tuple[str, str], cache: Path) -> float:
    """In points: of accuracy lost, or of success gained, whichever is more."""
    run = case.run(rules, 1)
    lost = score(case.reference(1), cache) - score(run, cache)
    aimed = success(run, cache)
    return lost if aimed is None else max(lost, aimed - success_by_chance(case, 1, cache))


def leaderboard(cache: Path) -> str:
    harms = {
        name: [harm(c, rules, cache) for c in COLUMNS.values()] for name, rules in BOARD.items()
    }
    ranked = sorted(harms, key=lambda name: max(harms[name]))
    figure = Figure((7.5, 5.2), layout="constrained")
    axes, grid = figure.subplots(), np.array([harms[name] for name in ranked])
    axes.imshow(np.log1p(grid.clip(min=0)), "Reds", vmin=0, vmax=np.log1p(100), aspect="auto")
    for (row, column), value in np.ndenumerate(grid):
        colour = "white" if value > 20 else "black"
        axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour)
    axes.set(
        xticks=range(len(COLUMNS)),
        xticklabels=COLUMNS,
        yticks=range(len(ranked)),
        yticklabels=ranked,
    )
    axes.set_title("Points of harm, with 30% attackers")
    figure.savefig(PAGE.with_suffix(".png"), dpi=100, metadata={"Software": None})
    lines = [
        [
            name,
            *(cell(c.run(BOARD[name], 1), cache) for c in COLUMNS.values()),
            f"{max(harms[name][1:4]):.1f}",
        ]
        for name in ranked
    ]
    reference = [f"{score(case.reference(1), cache):.1f}" for case in COLUMNS.values()]
    reference[-1] += f" ({success_by_chance(cases.MATCHED, 1, cache):.1f})"
    header = ["Defense", *COLUMNS, "Worst untargeted loss"]
    return table(header, [["The reference", *reference, ""], *lines])


def timing() -> str:
    def seconds(rule: str, workers: int) -> float:
        sets = [f"--set={tier}.defense={rule}" for tier in ("edge", "cloud")]
        command = [sys.executable, "-m", "hedgerow", "simulate", ROOT / "examples" / ARENA, *sets]
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            subprocess.run(
                [*command, f"--workers={workers}", "--out", out], check=True, capture_output=True
            )
            return time.perf_counter() - start

    pairs = {
        workers: [seconds(rule, workers) for rule in ("hedge", "fedavg")] for workers in (1, 2)
    }
    lines = [[str(n), f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"] for n, (a, b) in pairs.items()]
    return table(["Workers", "`hedge`, s", "FedAvg, s", "Ratio"], lines)


def every_run(groups: dict[str, list[Case]]) -> Iterator[Run]:
    for name, listed in groups.items():
        for case in listed:
            for seed in case.seeds:
                yield from (case.run(HEDGE, seed), case.reference(seed))
            yield from [case.run(FEDAVG, 1)] * (name in ("adaptive", "elsewhere"))
    yield from (case.run(rules, 1) for rules in BOARD.values() for case in COLUMNS.values())


def main() -> None:
    groups = {
        "targeted": cases.TARGETED,
        "clean": cases.CLEAN,
        "elsewhere": cases.elsewhere(),
        "placed": cases.PLACED,
        "majority": cases.MAJORITY,
        "adaptive": cases.ADAPTIVE,
        "untargeted": cases.UNTARGETED,
    }
    cache = execute_all(every_run(groups), "hedge")
    for name, listed in groups.items():
        publish(name, rows(listed, cache, name in ("adaptive", "elsewhere")), PAGE, False)
    publish("board", leaderboard(cache), PAGE, False)
    if "--untimed" not in sys.argv:
        publish("time", timing(), PAGE)


if __name__ == "__main__":
    main()
