import gc
import hashlib
import json

import numpy as np
import pytest
import torch
from flat_grid import FlatGrid
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import FedAvg
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from support import APPS, UNDEFENDED

from cloud_server.relay import read_report
from common.config.errors import InputError
from common.config.node import Child
from common.link.flower_private import allow_messages
from common.link.wire import pack, unpack
from common.metrics.node import NodeMetrics
from common.protocol.arrays import to_record
from common.task.datasets import load_built_in
from common.task.models import build_model
from common.task.tasks import task_of
from edge_server.defenses.catalog import DEFENSES
from edge_server.strategy import DefendedStrategy
from hedgerow.node.member import Member
from hedgerow.plan import Plan


def test_two_tiers_of_fedavg_equal_flowers_flat_fedavg(run):
    overrides = (
        "rounds=3",
        "attack=[]",
        "edge.clients=[1, 5, 2]",
        "task.partition=dirichlet",
        *UNDEFENDED,
    )
    plan = Plan.load(None, overrides)
    clients = [plan.nodes[name] for name in plan.topology.clients]
    initial = task_of(clients[0]).network.initial
    settings = ConfigRecord(plan.federation.train.model_dump(exclude_none=True))
    flat = FedAvg(fraction_evaluate=0).start(
        FlatGrid(clients), to_record(initial), 3, train_config=settings
    )
    ours = run(*overrides).model
    for key, array in flat.arrays.items():
        assert np.abs(ours[key] - initial[key]).max() > 0.01
        np.testing.assert_allclose(ours[key], array.numpy(), atol=1e-5)


def test_local_rounds_of_one_edge_equal_as_many_global_ones(run):
    common = ("attack=[]", "edge.count=1", "cloud.score_sites=false", *UNDEFENDED)
    local, plain = run(*common, "rounds=2", "edge.local_rounds=3"), run(*common, "rounds=6")
    for key, array in plain.model.items():
        np.testing.assert_allclose(local.model[key], array, atol=1e-5)
    assert [verdict["local_round"] for verdict in local.verdicts("client-0-0")] == [1, 2, 3] * 2
    ours, theirs = local.summary["uplink_bytes"], plain.summary["uplink_bytes"]
    assert ours["client_to_edge"] == theirs["client_to_edge"]
    assert ours["edge_to_cloud"] < theirs["edge_to_cloud"] / 2


def test_sampling_asks_a_changing_share(run):
    result = run("rounds=8", "edge.clients=10", "edge.sample=0.3", "train.steps=2")
    asked = [{v["node"] for v in r["verdicts"] if v["by"] == "edge-1"} for r in result.rounds]
    assert {len(names) for names in asked} == {3}
    assert len(set.union(*asked)) > 7


def test_the_summary_agrees_with_the_published_model(run):
    result = run("rounds=2")
    model = build_model("mlp", (1, 8, 8), 10)
    model.load_state_dict({key: torch.tensor(array) for key, array in result.model.items()})
    images, labels = load_built_in("digits", None).test[:]
    predicted = model(images).argmax(1)
    summary = result.summary
    assert (
        summary["accuracy"]
        == result.rounds[-1]["accuracy"]
        == (predicted == labels).double().mean()
    )
    assert summary["confusion_matrix"] == confusion_matrix(labels, predicted).tolist()
    scores = precision_recall_fscore_support(labels, predicted)
    for key, expected in zip(("precision", "recall", "f1", "support"), scores, strict=True):
        np.testing.assert_allclose([row[key] for row in summary["per_class"]], expected)
    assert (
        result.sha256
        == hashlib.sha256((result.folder / "model.safetensors").read_bytes()).hexdigest()
    )
    assert summary["config"]["attack"][0]["name"] == "sign-flip"
    model_bytes = sum(array.nbytes for array in result.model.values())
    assert summary["uplink_bytes"]["client_to_edge"] == pytest.approx(
        2 * 12 * model_bytes, rel=0.06
    )
    assert summary["uplink_bytes"]["edge_to_cloud"] == pytest.approx(2 * 3 * model_bytes, rel=0.1)
    assert {name: summary["rejected"][name] for name in summary["attackers"]} == dict.fromkeys(
        summary["attackers"], 2
    )
    assert (summary["detection"]["attacks_rejected"], summary["detection"]["recall"]) == (6, 1)


def test_the_seed_decides_the_model(run):
    assert run("rounds=1").sha256 == run("rounds=1").sha256 != run("rounds=1", "seed=1").sha256


def test_an_overflowing_round_never_commits_a_non_finite_model(run):
    result = run("rounds=4", *UNDEFENDED, "attack.0={name='noise', sigma=5e37, fraction=0.5}")
    assert all(np.isfinite(array).all() for array in result.model.values())


def report_from(text):
    allow_messages()
    request = Message(RecordDict(), 1, "train")
    reply = Message(
        RecordDict({"hedgerow": ConfigRecord({"report": text.encode()})}), reply_to=request
    )
    return read_report("edge-0", Child(clients=["mine"]), reply)


def test_an_edge_speaks_only_for_itself_about_its_own_clients():
    claims = [
        {"node": node, "by": "cloud", "accepted": False, "reason": "x\n\x1b[2J"}
        for node in ("mine", "theirs", "edge-1")
    ]
    [verdict] = report_from(json.dumps({"verdicts": claims})).verdicts
    assert (verdict.node, verdict.by, verdict.reason) == ("mine", "edge-0", "x  [2J")
    for junk in ("[" * 10_000, '{"uplink_bytes": -1}', '{"verdicts": [{"score": NaN}]}'):
        assert report_from(junk).model_dump(exclude_defaults=True) == {}


@pytest.mark.usefixtures("short_rehearsals")
@pytest.mark.parametrize("absurd", [3, pytest.param(7, marks=pytest.mark.system)])
@pytest.mark.parametrize(
    "setting",
    [
        *(
            f"edge.defense={name}"
            for name, rule in DEFENSES.built_in.items()
            if not rule.needs_rankings
        ),
        "edge.defense=flwr:FedAdam",
        "edge.optimizer=momentum",
        "edge.optimizer=adam",
        "train.compression=8-bit",
        "train.compression=top-k",
    ],
)
def test_finite_but_absurd_updates_never_make_a_non_finite_model(run, monkeypatch, setting, absurd):
    committed, judge = [], DefendedStrategy.judge

    def spy(strategy, replies):
        committed.extend(((result := judge(strategy, replies)).model or {}).values())
        return result

    monkeypatch.setattr(DefendedStrategy, "judge", spy)
    apps = [f"nodes.client-0-{n}.client_app={APPS / 'absurd_client.py'}:app" for n in range(absurd)]
    base = ("rounds=7", "train.steps=2", "edge.count=1", "edge.clients=7", "attack=[]", *UNDEFENDED)
    result = run(*base, *apps, setting)
    assert committed and all(np.isfinite(array).all() for array in committed)
    assert "error" not in {verdict["reason"] for verdict in result.verdicts()}


def test_a_model_over_the_message_limit_is_refused_with_both_sizes(run):
    with pytest.raises(InputError, match=r"model has 0\.018\d* MiB.*edge\.max_message_mb is 0\.01"):
        run("edge.max_message_mb=0.01")


@pytest.mark.parametrize(
    ("arrays", "settings", "expected"),
    [
        ({"2.bias": np.full(64, np.nan, np.float32)}, {}, "NaN"),
        ({"2.bias": np.zeros(65, np.float32)}, {}, "another model"),
        ({}, {"lr": -1.0}, "lr"),
        ({}, {"data-schema": "other"}, "classes or columns"),
        ({}, {"server-round": "first"}, "no round"),
    ],
)
def test_a_client_checks_what_its_parent_sends(arrays, settings, expected):
    member = Member.client(Plan.load(None).nodes["client-0-1"], NodeMetrics())
    model = to_record(member.participant.network.initial | arrays)
    content = RecordDict({"arrays": model, "config": ConfigRecord({"server-round": 1} | settings)})
    reply = member.responder(None)(pack(content, run=5, type="train", ttl_s=60))
    assert expected in unpack(reply).reason


def test_a_round_leaves_no_model_for_the_garbage_collector(run):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        run("rounds=6", "attack=[]", *UNDEFENDED)
        gc.collect()
        left = [found for found in gc.garbage if isinstance(found, ArrayRecord)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    # The federation itself is a cycle, and holds its last requests. 15 nodes made 90 replies.
    assert len(left) < 15
