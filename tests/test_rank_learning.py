"""Edge-popup, and federations that train rankings."""

import math

import numpy as np
import pytest
import safetensors.torch
import torch
from deployment import Deployment
from support import DEMO, Run
from torch import nn

from common.config.errors import InputError
from common.config.schema import TrainSettings
from common.task.models import build_model
from common.training.edge_popup import RankedNetwork
from common.training.ranking import RANKING
from hedgerow.ca.provision import provision
from hedgerow.lab.evaluate import evaluate
from hedgerow.plan import Plan

PAPER = ("edge.count=5", "edge.clients=2", "task.root_size=40", "train.lr=0.2", "attack=[]")


def both(rule):
    return (*PAPER, f"edge.defense={rule}", f"cloud.defense={rule}")


def test_the_top_of_a_ranking_is_the_network_and_every_score_gets_a_gradient():
    network = RankedNetwork(nn.Linear(4, 1), "cpu", keep=0.5, seed=0)
    key = f"weight{RANKING}"
    halves = [network.whole({key: np.float32([order])}) for order in ([3, 0, 2, 1], [0, 3, 1, 2])]
    assert (halves[0]["weight"] != 0).tolist() == [[1, 0, 1, 0]] and not halves[0]["bias"].any()
    frozen = halves[0]["weight"] + halves[1]["weight"]
    np.testing.assert_allclose(abs(frozen), 0.5**0.5)
    network.module.train()(torch.tensor([[1.0, 2, 3, 4]])).backward()
    np.testing.assert_allclose(network.parameters()[key].grad, frozen * [1, 2, 3, 4], 1e-6)
    assert network.weights()[key].tolist() == [[0, 3, 1, 2]]


def test_a_function_of_one_ranking_ignores_the_one_that_is_loaded():
    network = RankedNetwork(nn.Linear(4, 1), "cpu", keep=0.5, seed=0)
    network.load({f"weight{RANKING}": np.float32([[0, 3, 1, 2]])})
    logits = network.function({f"weight{RANKING}": np.float32([[3, 0, 2, 1]])})(torch.eye(4))
    assert (logits[:, 1] != 0).tolist() == [1, 0, 1, 0]


def test_a_users_model_exports_a_state_dict_that_gives_the_same_outputs():
    def model():
        layers = [nn.Conv1d(2, 4, 3, groups=2), nn.GroupNorm(2, 4), nn.ReLU(), nn.Flatten()]
        return nn.Sequential(*layers, nn.Dropout(), nn.Linear(12, 3), nn.LayerNorm(3))

    network, inputs = RankedNetwork(model(), "cpu", 0.3, 0), torch.randn(5, 2, 5)
    plain, whole = model().eval(), network.whole(network.initial)
    plain.load_state_dict({key: torch.tensor(array) for key, array in whole.items()})
    assert np.count_nonzero(whole["5.weight"]) == math.ceil(0.3 * 36)
    for weights in (network.initial, whole):
        logits, _ = network.outputs(weights, [(inputs, torch.zeros(5))])
        assert np.array_equal(logits, plain(inputs).detach())


def tied():
    one, other = nn.Linear(2, 2), nn.Linear(2, 2)
    other.weight = one.weight
    return nn.Sequential(one, other)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.Embedding(3, 2), r"1 \(Embedding\): it ranks plain"),
        (nn.LSTM(2, 2), r"1 \(LSTM\)"),
        (nn.BatchNorm1d(2, affine=False), r"1 \(BatchNorm1d\).*Use GroupNorm"),
        (tied(), r"1\.1 \(Linear\): it shares"),
        (nn.LazyLinear(2), "known size"),
    ],
)
def test_a_layer_that_cannot_be_ranked_is_refused_by_name(layer, expected):
    with pytest.raises(InputError, match=expected):
        RankedNetwork(nn.Sequential(nn.Linear(2, 2), layer), "cpu", 0.5, 0)


@pytest.mark.parametrize(
    ("rule", "most_bits"), [("frl", 12), ("feddiscrete", 12), ("{name='frl', top=0.4}", 8)]
)
def test_voting_learns_from_small_uploads_and_publishes_a_plain_model(run, rule, most_bits):
    result = run("rounds=8", *both(rule))
    assert result.accuracy > 0.85
    assert 8 * result.summary["uplink_bytes"]["client_to_edge"] / (8 * 10 * 4736) < most_bits
    plain = build_model("mlp", (1, 8, 8), 10)
    plain.load_state_dict(safetensors.torch.load_file(result.folder / "model.safetensors"))
    assert evaluate(result.folder, [], result.folder)["accuracy"] == result.accuracy


@pytest.mark.parametrize("name", ["reverse-ranking", "label-flip"])
@pytest.mark.system
def test_feddiscrete_shuts_out_what_harms_the_plain_vote(run, name):
    block = f"attack.0={{name='{name}', fraction=0.3}}"
    plain, scored = (run("rounds=8", *both(rule), block) for rule in ("frl", "feddiscrete"))
    assert scored.accuracy > 0.9 > plain.accuracy
    rejected = {v["node"] for v in scored.rounds[-1]["verdicts"] if v["reason"] == "contribution"}
    assert rejected == set(scored.summary["attackers"])


def test_vem_harms_the_plain_vote(run):
    assert run("rounds=4", *both("frl"), "attack.0={name='vem', fraction=0.4}").accuracy < 0.7


@pytest.mark.parametrize("name", ["badnets", "a3fl", "neurotoxin", "edge-case"])
@pytest.mark.system
def test_data_backdoors_work_on_rankings(run, name):
    result = run("rounds=6", *both("frl"), f"attack.0={{name='{name}', fraction=0.5}}")
    assert result.summary["attack_success"] > 0.7 and result.accuracy > 0.8


def test_other_rules_can_stand_before_the_vote_or_above_it(run):
    chain = ("edge.defense=['siren', 'feddiscrete']", "cloud.defense=median")
    result = run("rounds=6", *PAPER, *chain, "attack.0={name='label-flip', fraction=0.5}")
    assert result.accuracy > 0.85


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("train.compression=8-bit", "train.compression is for weights"),
        ("task.client_app=app.py:app", "task.client_app is for weights"),
        ("cloud.defense=partfedavg", "cannot work on rankings"),
        ("attack.0={name='edge-case-pgd', fraction=0.2}", "no radius"),
    ],
)
def test_what_needs_weights_is_refused(override, expected):
    with pytest.raises(InputError, match=expected):
        Plan.load(None, [*both("frl"), override])


def test_an_attack_on_rankings_needs_them():
    with pytest.raises(InputError, match="it attacks rankings"):
        Plan.load(None, ["attack.0.name=vem"])


def test_the_rate_suits_scores_by_default_and_can_decay(tmp_path):
    (file := tmp_path / "federation.toml").write_text(DEMO.read_text().replace("lr = 0.05", ""))
    plans = (Plan.load(file, [f"edge.defense={rule}"]) for rule in ("frl", "median"))
    assert [plan.nodes["cloud"].plan.train.lr for plan in plans] == [0.4, 0.03]
    train = TrainSettings(lr=2.0, lr_decay="cosine")
    assert [train.in_round(number, 3).lr for number in (1, 2, 3)] == pytest.approx([2, 1.5, 0.5])


@pytest.mark.system
@pytest.mark.parametrize("rule", ["feddiscrete", "meta-fl"])
def test_killed_nodes_resume_to_the_simulations_model(tmp_path, processes, run, rule):
    overrides = (
        *("rounds=60", "edge.count=1", "edge.clients=3", "edge.quorum=1.0"),
        *(f"edge.defense={rule}", f"cloud.defense={'fedavg' if rule == 'meta-fl' else rule}"),
        "attack.0={name='a3fl', steps=2, nodes='client-0-2'}",
    )
    deployment = Deployment(processes, *overrides)
    provision(Plan.load(None, deployment.overrides).nodes.values(), tmp_path / "kits", True)
    commands = {"cloud": "cloud", "edge-0": "edge", "client-0-2": "attacker"}
    commands |= dict.fromkeys(["client-0-0", "client-0-1"], "client")
    for name, command in commands.items():
        deployment.start(command, name, extra=["--out=run"] * (name == "cloud"))
    for number, names in ((8, ["client-0-0", "client-0-2"]), (20, ["cloud", "edge-0"])):
        deployment.wait_for("cloud", f"round {number}:")
        for name in names:
            deployment.kill(name)
        for name in names:
            deployment.start(commands[name], name)
    assert deployment.exit_codes() == {0}
    assert "resuming after round" in processes.log("cloud")
    deployed, simulated = Run(tmp_path / "run"), run(*overrides)
    assert deployed.sha256 == simulated.sha256 and deployed.verdicts() == simulated.verdicts()
    final = safetensors.torch.load_file(tmp_path / "state" / "client-0-0" / "model.safetensors")
    assert all(np.array_equal(final[key], array) for key, array in deployed.model.items())
