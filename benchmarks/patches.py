"""The XAI filters and the dropout defense, against a patch in honest devices' data."""

from pathlib import Path
from statistics import mean

import numpy as np
from arena_runs import ARENA, Run, execute_all
from results_page import ROOT, publish, table

from client.attacks.poisoned_data import PoisonedData
from client.filters.xai import repair
from cloud_server.run_folder import RunFolder
from common.config.schema import CLOUD
from common.task.tasks import task_of
from common.training.root import RootSet
from edge_server.defenses.base import Round
from edge_server.defenses.xai_filter import XaiFilter
from hedgerow.node.member import fix_threads
from hedgerow.plan import Plan

PAGE = ROOT / "docs" / "filters.md"
SEEDS, TESTED = (1, 2), 1000
BASE = ("task.partition=iid", "edge.count=0", "edge.clients=6", "cloud.score_every=40", "rounds=30")
BASE += ("attack=[{name='poisoned-data', kind='patch', fraction=0.34}]", "cloud.defense=fedavg")
RATES, FORMS = (0, 0.3, 0.5, 0.7, 0.9), ("gradients", "activations")
DATA = {"MNIST": "mnist", "Fashion-MNIST": "fashion-mnist"}
GUARDS = {
    "Nothing": (),
    "`xai-filter`": ("cloud.defense=['xai-filter', 'fedavg']",),
    "`loss` filter": ("filter.name=loss",),
}


def run(seed: int, *settings: str) -> Run:
    return Run((f"seed={seed}", *BASE, *settings))


def dropping(rate: float, form: str) -> list[Run]:
    settings = (f"train.dropout={rate}", f"train.dropout_of={form}") if rate else ()
    return [run(seed, "task.dataset=fashion-mnist", *settings) for seed in SEEDS]


def outcome(runs: list[Run], cache: Path) -> str:
    summaries = [run.summary(cache) for run in runs]
    keys = ("accuracy", "attack_success")
    return " / ".join(f"{100 * mean(summary[key] for summary in summaries):.1f}" for key in keys)


def detection(poisoned: Run, cache: Path) -> dict[str, list[float]]:
    """By explainer, on test images, with the model that the undefended run left."""
    plan = Plan.load(ROOT / "examples" / ARENA, poisoned.overrides)
    task, model = task_of(cloud := plan.nodes[CLOUD]), RunFolder(poisoned.folder(cache)).model()
    root, settings = (
        RootSet(task.trainer, task.data(cloud, "root")),
        plan.federation.train.model_dump(exclude_none=True),
    )
    round = Round(
        1, model, task.network.layout, np.random.default_rng(cloud.seed), {}, settings, root
    )
    clean, labels = task.data(cloud, "test").batch(slice(TESTED))
    patched, _ = PoisonedData(kind="patch").goal((clean, labels))
    logits, found = task.network.function(model), {}
    for one in XaiFilter().train(round):
        shares = []
        for images, truth in ((patched, labels[labels != 0]), (clean, labels)):
            flagged, _, classes = repair(one, logits, images)
            shares += [flagged, classes.where(flagged, logits(images).argmax(dim=1)) == truth]
        shares.append(logits(clean).argmax(dim=1) == labels)
        found[one.explainer] = [100 * share.float().mean().item() for share in shares]
    return found


def main() -> None:
    guarded = {
        (name, guard): [run(seed, f"task.dataset={data}", *own) for seed in SEEDS]
        for name, data in DATA.items()
        for guard, own in GUARDS.items()
    }
    dropped = {(rate, form): dropping(rate, form) for rate in RATES for form in FORMS}
    cache = execute_all((r for runs in (guarded | dropped).values() for r in runs), "patches")
    fix_threads()
    rows = []
    for name in DATA:
        found = [detection(own, cache) for own in guarded[name, "Nothing"]]
        for explainer in found[0]:
            means = np.mean([own[explainer] for own in found], axis=0)
            rows.append([name, explainer, *(f"{value:.1f}" for value in means)])
    header = ["Data", "Explainer", "Patched: flagged", "then right", "Clean: flagged", "then right"]
    publish("saliency", table([*header, "right without a filter"], rows), PAGE, False)
    rows = [[guard, *(outcome(guarded[name, guard], cache) for name in DATA)] for guard in GUARDS]
    publish("guards", table(["In training", *DATA], rows), PAGE, False)
    rows = [[str(rate), *(outcome(dropped[rate, form], cache) for form in FORMS)] for rate in RATES]
    publish("dropout", table(["Rate", *(f"Of {form}" for form in FORMS)], rows), PAGE, False)


if __name__ == "__main__":
    main()
