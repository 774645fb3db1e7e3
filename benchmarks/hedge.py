"""`hedge` against the catalog, and beside the other defenses.

`--seeds` caps the seeds of each row. `--defenses` chooses the board's rows to run; the others keep
their figures. With `--no-runs`, it only publishes what is in the cache. A row keeps its published
figures unless the cache has as many seeds, so empty the tables after a change to `hedge`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean

import hedge_cases as cases
import numpy as np
from arena_runs import ARENA, Run, execute_all
from hedge_cases import BOARD, COLUMNS, FEDAVG, HEDGE, Case, plan_of
from matplotlib.figure import Figure
from results_page import ROOT, publish, published, table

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
    """The share of honest updates rejected or contained, and how many clients were ever banned."""
    plan = plan_of(run)
    honest = {
        n for n in plan.topology.clients if {n, plan.topology.parents[n]}.isdisjoint(plan.attacks)
    }
    verdicts = [v for line in run.rounds(cache) for v in line["verdicts"] if v["node"] in honest]
    banned = {verdict["node"] for verdict in verdicts if verdict["banned"]}
    unheard = mean(not v["accepted"] or v.get("doubt") == "one-way" for v in verdicts)
    return 100 * unheard, len(banned)


def is_measured(runs: list[Run], cache: Path) -> bool:
    return all((run.folder(cache) / "summary.json").exists() for run in runs)


def runs_of(case: Case, undefended: bool) -> list[Run]:
    pairs = [(case.run(HEDGE, seed), case.reference(seed)) for seed in case.seeds]
    is_plain_needed = undefended and bool(case.attack)
    return [run for pair in pairs for run in pair] + [case.run(FEDAVG, 1)] * is_plain_needed


def measured(listed: list[Case], cache: Path, undefended: bool) -> list[Case]:
    """The cases with those of their seeds that are in the cache."""

    def is_done(case: Case, seed: int) -> bool:
        return is_measured(runs_of(replace(case, seeds=(seed,)), undefended), cache)

    found = [replace(c, seeds=tuple(s for s in c.seeds if is_done(c, s))) for c in listed]
    return [case for case in found if case.seeds]


def publish_rows(section: str, listed: list[Case], header: list[str], new: list[list[str]]) -> None:
    """Each case's new row, or its published one if that has more seeds. Empty columns go."""
    known = published(section, PAGE)
    for row in (dict(zip(header, line, strict=True)) for line in new):
        known[row["Case"]] = max(row, known.get(row["Case"], row), key=lambda r: int(r["Seeds"]))
    shown = [known[case.label] for case in listed if case.label in known]
    used = [column for column in header if any(row.get(column) for row in shown)]
    parts = [table(used, [[row.get(column, "") for column in used] for row in shown])] * bool(shown)
    if missing := [case.label for case in listed if case.label not in known]:
        parts.append(f"Not measured: {'; '.join(missing)}.")
    publish(section, "\n\n".join(parts), PAGE, False)


def publish_cases(section: str, listed: list[Case], cache: Path, undefended: bool) -> None:
    lines = []
    for case in measured(listed, cache, undefended):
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
        lines.append([*line, cell(case.run(FEDAVG, 1), cache) if undefended else ""])
    header = ["Case", "Seeds", "Accuracy", "Loss", "Success", "Honest rejected", "Honest banned"]
    publish_rows(section, listed, [*header, "FedAvg (success)"], lines)


def cell(run: Run, cache: Path) -> str:
    aimed, value = success(run, cache), score(run, cache)
    return ("below 0" if value < 0 else f"{value:.1f}") + (
        "" if aimed is None else f" ({aimed:.1f})"
    )


def harm(own: str, reference: str) -> float:
    """Between two cells, in points: of accuracy lost, or of success gained, whichever is more."""
    (fit, *aimed), (usual, *chance) = (
        map(float, re.findall(r"[\d.]+", c)) for c in (own, reference)
    )
    return max([usual - fit, *(a - c for a, c in zip(aimed, chance, strict=True))])


def heat_map(harms: dict[str, list[float]], columns: list[str], title: str, path: Path) -> None:
    figure = Figure((2.5 + len(columns), 1.2 + 0.3 * len(harms)), layout="constrained")
    axes, grid = figure.subplots(), np.array(list(harms.values()))
    axes.imshow(np.log1p(grid.clip(min=0)), "Reds", vmin=0, vmax=np.log1p(100), aspect="auto")
    for (row, column), value in np.ndenumerate(grid):
        colour = "white" if value > 20 else "black"
        axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(harms)), list(harms))
    axes.set_title(title)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def leaderboard(cache: Path) -> str:
    """A defense whose runs are not in the cache keeps its row of the page."""
    cells = {name: [row[c] for c in COLUMNS] for name, row in published("board", PAGE).items()}
    for name, rules in BOARD.items():
        if is_measured(runs := [case.run(rules, 1) for case in COLUMNS.values()], cache):
            cells[name] = [cell(run, cache) for run in runs]
    reference = cells["The reference"]
    on_one_seed = [replace(case, seeds=(1,)) for case in COLUMNS.values()]
    if measured(on_one_seed, cache, False) == on_one_seed:
        reference = [f"{score(case.reference(1), cache):.1f}" for case in COLUMNS.values()]
        reference[-1] += f" ({success_by_chance(cases.MATCHED, 1, cache):.1f})"
    harms = {name: list(map(harm, cells[name], reference)) for name in BOARD}
    ranked = sorted(harms, key=lambda name: max(harms[name]))
    title = "Points of harm, with 30% attackers"
    heat_map({name: harms[name] for name in ranked}, list(COLUMNS), title, PAGE.with_suffix(".png"))
    lines = [[name, *cells[name], f"{max(harms[name][1:4]):.1f}"] for name in ranked]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--defenses", nargs="+", choices=BOARD, default=BOARD)
    parser.add_argument("--no-runs", action="store_true")
    parser.add_argument("--untimed", action="store_true")
    options = parser.parse_known_args()[0]
    every = {
        "clean": cases.CLEAN,
        "targeted": cases.TARGETED,
        "placed": cases.PLACED,
        "majority": cases.MAJORITY,
        "adaptive": cases.ADAPTIVE,
        "untargeted": cases.UNTARGETED,
        "elsewhere": cases.elsewhere(),
    }
    groups = {
        name: [replace(case, seeds=case.seeds[: options.seeds]) for case in listed]
        for name, listed in every.items()
    }
    undefended = {name: name in ("adaptive", "elsewhere") for name in groups}
    runs = [case.run(BOARD[name], 1) for name in options.defenses for case in COLUMNS.values()]
    runs += [
        r for name, listed in groups.items() for c in listed for r in runs_of(c, undefended[name])
    ]
    cache = execute_all([] if options.no_runs else runs, "hedge")
    for name, listed in groups.items():
        publish_cases(name, listed, cache, undefended[name])
    publish("board", leaderboard(cache), PAGE, False)
    if not options.untimed:
        publish("time", timing(), PAGE)


if __name__ == "__main__":
    main()
