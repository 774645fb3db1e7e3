"""Every defense and attack, through each interface, at a usual size and at ten times that.

Finished rows are kept in runs/speed-methods, so it resumes. Delete one to measure it again.
"""

import json
import logging
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from results_page import ROOT
from speed_rules import strategy_time
from stopwatch import ms, peak_bytes, seconds, show

import hedgerow
from client.attacks.catalog import ATTACKS
from common.config.errors import InputError
from edge_server.defenses.catalog import DEFENSES
from hedgerow.lab.simulate import simulate
from hedgerow.lab.up import up
from hedgerow.plan import Plan

KEPT = ROOT / "runs" / "speed-methods"
_OPTIONS = {"semantic": ", source=7, target=1"}
_RANKED = ("reverse-ranking", "vem")


def apart(work: Callable[[], str]) -> str:
    """In a process of its own. The cell is empty if the interface does not offer the method."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(work).result()
        except InputError:
            return ""


def through_aggregate(name: str, rows: int, width: int, with_memory: bool = False) -> str:
    matrix = np.random.default_rng(rows).standard_normal((rows, width), np.float32)
    if DEFENSES.built_in[name].needs_rankings:
        matrix = matrix.argsort().astype(np.float32)
    work = partial(hedgerow.aggregate, name, matrix)
    if with_memory:
        work()
        return f"{peak_bytes(work) / matrix.nbytes:.2f}"
    return ms(min(seconds(work) for _ in range(2)))


def through_strategy(name: str, shapes: list[tuple[int, ...]]) -> str:
    strategy, rng = hedgerow.RobustStrategy(name), np.random.default_rng(0)
    layers = [[rng.standard_normal(shape, np.float32) for shape in shapes] for _ in range(7)]
    return ms(strategy_time(strategy, layers, lambda measure: min(measure(), measure())))


def through_a_run(command: Callable, clients: int, *overrides: str) -> str:
    """Rounds 2 and 3 of the arena, flat, with two steps of training."""
    flat = ["rounds=4", "train.steps=2", "edge.count=0", f"edge.clients={clients}", "attack=[]"]
    plan = Plan.load(ROOT / "examples" / "arena.toml", [*flat, "cloud.score_every=9", *overrides])
    records = []
    with TemporaryDirectory() as out:
        command(plan, Path(out), records.append)
    return ms(np.mean([record["seconds"] for record in records[1:3]]))


def defense_row(name: str, resnet: list[tuple[int, ...]]) -> list[str]:
    rule = f"cloud.defense={name}"
    cells = [
        *(partial(through_aggregate, name, *s) for s in ((21, 100_003), (211, 100_003))),
        *(partial(through_aggregate, name, 21, 1_000_003, flag) for flag in (False, True)),
        *(partial(through_strategy, name, shapes) for shapes in ([(8, 8)] * 500, resnet)),
        *(partial(through_a_run, simulate, clients, rule) for clients in (11, 111)),
        partial(through_a_run, partial(up, say=len), 11, rule),
    ]
    return list(map(apart, cells))


def attack_row(name: str) -> list[str]:
    block = f"attack=[{{name='{name}', fraction=0.3{_OPTIONS.get(name, '')}}}]"
    rule = f"cloud.defense={'frl' if name in _RANKED else 'median'}"
    return [apart(partial(through_a_run, simulate, clients, block, rule)) for clients in (11, 111)]


def kept(name: str, measure: Callable[[], list[str]]) -> list[str]:
    if not (path := KEPT / f"{name}.json").exists():
        path.write_text(json.dumps(measure()))
        print(name, path.read_text(), flush=True)
    return [f"`{name}`", *json.loads(path.read_text())]


def main() -> None:
    import sklearn.cluster  # noqa: F401  Once, and not in each cell's process.
    import torch
    from torchvision.models import resnet18

    logging.disable(logging.WARNING)
    KEPT.mkdir(parents=True, exist_ok=True)
    with torch.device("meta"):
        resnet = [tuple(parameter.shape) for parameter in resnet18(num_classes=10).parameters()]
    rows = [kept(name, partial(defense_row, name, resnet)) for name in DEFENSES.built_in]
    header = ["Defense", "21 x 100k", "211 x 100k", "21 x 1M", "Memory", "500 layers", "ResNet-18"]
    show("defenses", [*header, "`simulate`, 11", "`simulate`, 111", "`up`, 11"], rows)
    rows = [kept(name, partial(attack_row, name)) for name in ATTACKS.built_in]
    show("attacks", ["Attack", "11 clients", "111 clients"], rows)


if __name__ == "__main__":
    main()
