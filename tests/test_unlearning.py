import json
import shutil

import numpy as np
import pytest
from deployment import Deployment
from support import DEMO, HEDGEROW, ROOT, UNDEFENDED, Run, hedgerow, sets

from cloud_server.run_folder import RunFolder
from common.config.errors import InputError
from common.config.schema import CLOUD
from common.training.weights import Layout
from edge_server.defenses.updates import Sender, Updates
from edge_server.history import History
from hedgerow.lab.report.page import write_report
from hedgerow.lab.simulate import simulate
from hedgerow.plan import Plan
from hedgerow.unlearn import Request, in_the_lab

EXAMPLE = ROOT / "examples" / "unlearn.toml"
ATTACKERS = ["client-0-1", "client-1-1"]


@pytest.fixture(scope="module")
def attacked(tmp_path_factory):
    out = tmp_path_factory.mktemp("attacked")
    simulate(Plan.load(EXAMPLE, ["rounds=14"]), out, lambda _: None, 1)
    return Run(out)


def unlearn(old, out, *nodes, method="federaser"):
    in_the_lab(Request(RunFolder(old.folder), nodes, {"method": method}), out, lambda _: None, 1)
    return Run(out)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("method", ["federaser", "distill"])
def test_the_backdoor_goes_and_the_old_run_stays(attacked, tmp_path, method):
    before = files_of(attacked.folder)
    new = unlearn(attacked, tmp_path, *ATTACKERS, method=method)
    assert attacked.summary["attack_success"] > 0.9 and new.summary["attack_success"] < 0.1
    assert new.accuracy > attacked.accuracy - 0.03
    assert not {verdict["node"] for verdict in new.verdicts()} & set(ATTACKERS)
    assert len(new.rounds) == {"federaser": 7, "distill": 1}[method]
    assert files_of(attacked.folder) == before


def test_an_attacker_that_is_not_named_stays_until_a_second_unlearning(attacked, tmp_path):
    first = unlearn(attacked, tmp_path / "first", "edge-0")
    assert first.summary["attack_success"] > 0.5
    assert {verdict["by"] for verdict in first.verdicts()} == {"edge-1", "cloud"}
    second = unlearn(first, tmp_path / "second", "client-1-1")
    assert second.summary["attack_success"] < 0.05
    assert {"edge-0", "client-0-3", "client-1-1"} < set(second.summary["unlearned"]["forgotten"])


@pytest.mark.parametrize(
    ("nodes", "method", "says"),
    [
        (["client-0-9"], "federaser", "no edge or client. Did you mean"),
        (["edge-0", "edge-1"], "federaser", "no client to learn from"),
        (["client-0-1"], "distill", 'needs history = "contributions"'),
    ],
)
def test_what_cannot_be_done_is_refused_and_leaves_nothing(run, tmp_path, nodes, method, says):
    old = run("rounds=1", "edge.count=2", *UNDEFENDED)
    with pytest.raises(InputError, match=says):
        unlearn(old, tmp_path / "new", *nodes, method=method)
    assert not (tmp_path / "new").exists()


def test_a_run_without_its_history_says_so(attacked, tmp_path):
    shutil.copytree(attacked.folder, tmp_path / "old", ignore=shutil.ignore_patterns("history"))
    with pytest.raises(InputError, match="no history of this run"):
        unlearn(Run(tmp_path / "old"), tmp_path / "new", *ATTACKERS)


def history(path, width, **settings):
    serving = Plan.load(None, UNDEFENDED).nodes[CLOUD].serving.model_copy(update=settings)
    return History(path, serving, Layout({"w": np.zeros(width, np.float32)}), syncs=False)


def test_history_sums_each_round_once(tmp_path):
    kept = history(tmp_path / "history", 2, history="contributions")
    updates = Updates(np.array([[3, 4], [0, 1], [9, 9]], np.float32), list(map(Sender, "abc")))
    for number in (1, 2, 2):
        kept.record(7, number, number, updates, np.array([0.25, 0.75, 0]))
    np.testing.assert_allclose(kept.surplus(7, 2, ["a"]), [1.5, 2 - 0.5])
    assert kept.usual_lengths(7, 9, ["b"]) == [5] and kept.usual_lengths(8, 1, []) is None
    with pytest.raises(InputError, match="exactly this run's"):
        kept.surplus(7, 1, ["a"])


def test_history_stays_within_its_limit(tmp_path):
    kept = history(tmp_path / "history", 1, history_mb=0.1)
    updates = Updates(np.ones((50, 1), np.float32), [Sender(f"client-{n}") for n in range(50)])
    for number in range(1, 150):
        kept.record(7, number, number, updates, np.ones(50))
    assert kept.path.stat().st_size < 0.11 * 2**20 and kept.usual_lengths(7, 1, []) == [1]
    with pytest.raises(InputError, match="history_mb"):
        history(tmp_path / "other", 10**6, history="contributions", history_mb=1)


@pytest.mark.system
@pytest.mark.parametrize("method", ["federaser", "distill"])
def test_a_deployment_unlearns_and_trains_on(processes, tmp_path, method):
    attack = "attack=[{name='badnets', nodes=['client-0-1']}]"
    tiers = [f"{tier}.history=contributions" for tier in ("edge", "cloud")]
    shape = ("edge.count=1", "edge.clients=3", "edge.quorum=1.0")
    deployment = Deployment(processes, *UNDEFENDED, *tiers, *shape, attack)

    def provision(rounds):
        hedgerow(
            "provision",
            DEMO,
            "--out=kits",
            *sets(*deployment.overrides, f"rounds={rounds}"),
            cwd=tmp_path,
        )

    def success(folder):
        hedgerow("evaluate", folder, "kits/client-0-1", cwd=tmp_path)
        return json.loads((tmp_path / folder / "summary.json").read_text())["attack_success"]

    provision(12)
    deployment.start("edge", "edge-0", extra=["--linger=inf"])
    for role, name in zip(("client", "attacker", "client"), "012", strict=True):
        deployment.start(role, f"client-0-{name}", extra=["--linger=inf"])
    hedgerow("cloud", "kits/cloud", "--out=old", cwd=tmp_path)
    assert success("old") > 0.8
    old = Run(tmp_path / "old")
    command = (
        "unlearn",
        "old",
        "client-0-1",
        "--kit=kits/cloud",
        "--out=new",
        f"--method={method}",
    )
    assert processes.start("unlearn", HEDGEROW, *command).wait(120) == 0
    provision(14)
    hedgerow("cloud", "kits/cloud", cwd=tmp_path)
    new = Run(tmp_path / "new")
    assert new.summary["rounds"] == 14 and new.accuracy > 0.9 and success("new") < 0.1
    assert not new.verdicts("client-0-1") and Run(tmp_path / "old").sha256 == old.sha256


def test_a_report_shows_runs_with_rounds_left_out(run, attacked, tmp_path):
    sparse = run("rounds=5", "cloud.score_every=2", file=EXAMPLE)
    assert [line["accuracy"] is None for line in sparse.rounds] == [True, False, True, False, False]
    for done in (sparse, unlearn(attacked, tmp_path / "new", *ATTACKERS)):
        assert f"{100 * done.accuracy:.1f}" in write_report(done.folder)[0].read_text()
