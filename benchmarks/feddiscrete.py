"""FedDiscrete beside its paper and beside other rules. It rewrites docs/feddiscrete.md."""

import math
import time
from pathlib import Path
from statistics import mean, median, stdev

import numpy as np
from arena_runs import Run, execute_all
from feddiscrete_runs import (
    FORMS,
    OURS,
    SETTINGS,
    SPARSE,
    TRIALS,
    WITH_ROOT,
    Setting,
    every_run,
    trial,
)
from results_page import ROOT, publish, table

from common.config.schema import TrainSettings
from common.task.tasks import task_of
from hedgerow.node.member import fix_threads
from hedgerow.plan import Plan

PAGE = ROOT / "docs" / "feddiscrete.md"
LABELS = {WITH_ROOT: "`siren + feddiscrete`, with root sets", SPARSE: "`frl`, top 0.4"}
WITH_MATRIX = ("MNIST, IID", "20% flip 7 to 1", "CIFAR-10 (JPEG copy), IID")


def percent(shares: list[float]) -> str:
    spread = f" ± {100 * stdev(shares):.2f}" if len(shares) > 1 else ""
    return f"{100 * mean(shares):.2f}{spread}"


def summaries(setting: Setting, defense: str, cache: Path) -> list[dict]:
    return [run.summary(cache) for run in setting.runs(defense)]


def success(setting: Setting, found: list[dict]) -> str:
    return percent([s["attack_success"] for s in found]) if "target" in setting.attack else ""


def headline(cache: Path) -> str:
    rows = []
    for setting in SETTINGS:
        for defense in (OURS, WITH_ROOT) if WITH_ROOT in setting.others else (OURS,):
            found = summaries(setting, defense, cache)
            accuracies, title = [s["accuracy"] for s in found], setting.title
            is_met = setting.target and 100 * mean(accuracies) >= setting.target
            goal = (
                f"{setting.target}, {'met' if is_met else '**missed**'}" if setting.target else ""
            )
            title += ", with root sets" * (defense == WITH_ROOT)
            rows.append([title, setting.paper, percent(accuracies), goal, success(setting, found)])
    return table(["Setting", "Paper", "Ours", "Goal", "Attack success"], rows)


def comparison(cache: Path) -> str:
    rows = []
    for setting in SETTINGS:
        for defense in (OURS, *setting.others):
            found = summaries(setting, defense, cache)
            lines = [line for run in setting.runs(defense) for line in run.rounds(cache)]
            means = (
                f"{100 * mean(row[key] for s in found for row in s['per_class']):.1f}"
                for key in ("precision", "recall", "f1")
            )
            rows.append(
                [
                    f"**{setting.title}**" if defense == OURS else "",
                    LABELS.get(defense, f"`{defense}`"),
                    f"{100 * mean(s['accuracy'] for s in found):.2f}",
                    " / ".join(means),
                    success(setting, found).partition(" ")[0],
                    f"{sum(line['seconds'] for line in lines) / len(found):.0f}",
                    f"{mean(s['uplink_bytes']['client_to_edge'] for s in found) / 1e6:.1f}",
                ]
            )
    header = ["Setting", "Rule", "Accuracy", "Precision / recall / F1", "Success", "Seconds", "MB"]
    return table(header, rows)


def confusion(setting: Setting, cache: Path) -> str:
    found = summaries(setting, OURS, cache)
    counts = np.rint(np.mean([s["confusion_matrix"] for s in found], axis=0)).astype(int)
    rows = []
    for label, own in enumerate(zip(*(s["per_class"] for s in found), strict=True)):
        scores = (f"{100 * mean(o[key] for o in own):.1f}" for key in ("precision", "recall", "f1"))
        rows.append(
            [f"**{label}** {own[0]['name'].strip(str(label))}", *map(str, counts[label]), *scores]
        )
    header = ["", *map(str, range(len(counts))), "Precision", "Recall", "F1"]
    return f"<details><summary>{setting.title}</summary>\n\n{table(header, rows)}\n\n</details>"


def forms(cache: Path) -> str:
    def cell(run: Run, setting: Setting) -> str:
        found = run.summary(cache)
        lost = [v for line in run.rounds(cache) for v in line["verdicts"] if not v["accepted"]]
        honest = sum(v["by"] != "cloud" and v["node"] not in found["attackers"] for v in lost)
        figures = [percent([found["accuracy"]]), success(setting, [found]), str(honest)]
        return " / ".join(filter(None, figures))

    rows = [[name, *(cell(trial(s, form), s) for s in TRIALS)] for name, form in FORMS.items()]
    return table(["Form", *(setting.title for setting in TRIALS)], rows)


def step_seconds(setting: Setting) -> list[float]:
    """Plain, then edge-popup: a whole call of training, taken in turns."""
    run, trainers, times = setting.run(OURS, 1), [], ([], [])
    for rule in ("fedavg", OURS):
        overrides = [*run.overrides, f"edge.defense={rule}", f"cloud.defense={rule}"]
        node = Plan.load(ROOT / "examples" / run.example, overrides).nodes["client-0-0"]
        trainers.append((task_of(node).trainer, task_of(node).data(node, "train")))
    settings = TrainSettings(steps=80, batch_size=64, lr=0.01)
    for _ in range(3 if setting.is_cifar else 11):
        for (trainer, samples), own in zip(trainers, times, strict=True):
            started = time.process_time()
            trainer.train(trainer.network.initial, samples, settings, (0,))
            own.append((time.process_time() - started) / settings.steps)
    return list(map(median, times))


def costs(cache: Path) -> str:
    rows = []
    for setting in (s for s in SETTINGS if not s.attack and not s.is_skewed):
        run = setting.runs(OURS)[0]
        node = Plan.load(ROOT / "examples" / run.example, run.overrides).nodes["cloud"]
        sizes = [array.size for array in task_of(node).network.initial.values()]
        bound = sum(size * math.ceil(math.log2(size)) for size in sizes) / sum(sizes)
        bits = []
        for rule in (OURS, SPARSE):
            found = rule in (OURS, *setting.others) and summaries(setting, rule, cache)[0]
            entries = found and 10 * found["rounds"] * sum(sizes)
            bits.append(
                f"{8 * found['uplink_bytes']['client_to_edge'] / entries:.2f}" if found else ""
            )
        plain, popup = step_seconds(setting)
        timing = [f"{1000 * plain:.2f}", f"{1000 * popup:.2f}", f"{popup / plain:.2f}"]
        rows.append(
            [setting.title.partition(",")[0], f"{sum(sizes):,}", f"{bound:.2f}", *bits, *timing]
        )
    header = ["Model", "Weights", "ceil(log2 n)", "Bits sent", "With top 0.4"]
    return table([*header, "SGD step, ms", "Edge-popup step", "Ratio"], rows)


def main() -> None:
    cache = execute_all(every_run(), "feddiscrete")
    fix_threads()
    matrices = (confusion(s, cache) for s in SETTINGS if s.title in WITH_MATRIX)
    publish("headline", headline(cache), PAGE)
    publish("comparison", comparison(cache), PAGE, names_machine=False)
    publish("confusion", "\n\n".join(matrices), PAGE, names_machine=False)
    publish("forms", forms(cache), PAGE, names_machine=False)
    publish("costs", costs(cache), PAGE, names_machine=False)


if __name__ == "__main__":
    main()
