import numpy as np
import pytest
import torch
from rig import Rig
from support import UNDEFENDED
from torch import nn

from common.training.network import Network
from common.training.sieve import Sieve, level, sieves_of
from common.training.taps import Tap, listen, tappable
from edge_server.defenses.hedge.probes import Probes
from edge_server.defenses.hedge.reputation import Reputed, votes

SMALL = ("edge.count=0", "edge.clients=6", "rounds=10")
PATCH = "attack=[{name='badnets', fraction=0.34, norm=1}]"

MENDING = """
from edge_server.defenses.fedavg import FedAvg
from edge_server.defenses.hedge.repair import repaired

class Mending(FedAvg):
    def mend(self, candidate, round):
        return repaired(candidate, round)
"""
OWN_TASK = """
import numpy as np, torch
from torch import nn

def model():
    return nn.Sequential(
        nn.Conv1d(1, 4, 3, padding="same"), nn.BatchNorm1d(4), nn.ReLU(inplace=True),
        nn.Flatten(), nn.Linear(4 * 24, 120),
    )

def data(node, split):
    rng = np.random.default_rng(list((node + split).encode()))
    labels = rng.integers(120, size=600)
    inputs = np.random.default_rng(0).normal(size=(120, 1, 24))[labels]
    inputs += rng.normal(0, 0.5, inputs.shape)
    return torch.utils.data.TensorDataset(torch.tensor(inputs).float(), torch.tensor(labels))
"""


def test_the_sieve_leaves_what_no_clean_input_explains():
    # Two inputs along the first axis: C = 8, and the ridge is 2 rows x a mean variance of 2.
    tap = Tap([np.array([[2.0, 0], [-2, 0]])], [np.ones((2, 1))])
    sieve = Sieve(tap, 0, np.random.default_rng(0))
    changes = np.array([[[3, 0]], [[0, 3]]], np.float32)
    np.testing.assert_allclose(sieve.explained(changes), [[[2, 0]], [[0, 0]]], atol=1e-4)
    _, strain, novelty = sieve.measure(changes)
    np.testing.assert_allclose(strain, np.array([1, 3]) / np.sqrt(1.3), rtol=1e-4)
    assert novelty[0] == pytest.approx(0.5**0.5, rel=1e-3) and novelty[1] > 100
    assert level(np.array([[2.0, 2]]), np.ones(2), np.array([0.5, 0.5])) == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(2, 3, 3, stride=2, padding=1, bias=False),
        nn.Conv2d(2, 3, (3, 1), dilation=2, padding="same", bias=False),
    ],
)
def test_a_tap_holds_the_windows_that_a_convolution_sees(layer):
    network, inputs = Network(nn.Sequential(layer, nn.Flatten())), torch.randn(4, 2, 6, 6)
    batches, rng = [(inputs, torch.arange(4))], np.random.default_rng(0)
    [tap] = listen(network, network.initial, list(tappable(network)), batches, rng).values()
    made = tap.inputs[0] @ network.initial["0.weight"].reshape(3, -1).T
    true = layer(inputs).detach().movedim(1, -1).reshape(-1, 3).numpy()
    assert np.abs(made[:, None] - true).sum(axis=2).min(axis=1).max() < 1e-4


def test_the_gauge_and_the_probes_stay_bounded_on_a_wide_model_with_many_classes():
    layers = [nn.Linear(3000, 100), *(nn.Linear(100, 100) for _ in range(8)), nn.Linear(100, 500)]
    network, rng = Network(nn.Sequential(*layers)), np.random.default_rng(0)
    inputs, state, tried = torch.randn(20, 3000), {}, set()
    sieves = sieves_of(network, network.initial, [(inputs, torch.arange(20))], rng)
    assert len(sieves) == 6 and "9.weight" in sieves
    assert max(sieve.coordinates.size for sieve in sieves.values()) <= 64 * 2048
    for _ in range(2):
        assert len(Probes(network.module, inputs, state, rng).search()) == 10
        tried |= set(state["targets"])
    assert len(tried) > 10


def test_copies_share_a_vote():
    likeness = np.array([[1, 1, 0.2], [1, 1, 0.2], [0.2, 0.2, 1]])
    np.testing.assert_allclose(votes(likeness, np.ones(3)), [0.5, 0.5, 1], atol=1e-3)


def test_a_mended_client_returns_and_one_that_pauses_does_not():
    stage, state, trust = Reputed(), {}, []
    for number in range(40):
        now = np.array([3.0 * (number < 6), 3.0 * (number % 3 == 0), 0.1])
        trust.append(stage.weigh(["mended", "pausing", "honest"], {"why": now}, state).trust)
        if number == 5:
            assert stage.banned(state) == {"mended"}
    trust = np.array(trust)
    assert trust[:10, 0].max() == 0 and trust[-1, 0] > 0.9 and "mended" not in stage.banned(state)
    assert trust[:, 1].max() == 0 and trust[:, 2].min() == 1


def test_a_pardon_clears_the_suspicion_too():
    stage, state = Reputed(), {}
    for _ in range(5):
        stage.weigh(["a"], {"why": np.array([3.0])}, state)
    stage.pardon("a", state)
    assert stage.weigh(["a"], {"why": np.zeros(1)}, state).trust == [1]


@pytest.mark.parametrize("seed", range(10))
def test_the_demo_bans_the_attackers_and_nobody_else(run, seed):
    done = run(f"seed={seed}")
    assert done.accuracy >= 0.93 and done.summary["detection"]["attacks_accepted"] == 0
    assert sorted(done.ever_banned()) == done.summary["attackers"]


def test_it_stops_a_norm_matched_backdoor_on_skewed_data(run):
    skewed = (*SMALL, PATCH, "task.partition=dirichlet")
    assert run(*skewed, *UNDEFENDED).summary["attack_success"] > 0.8
    defended = run(*skewed)
    assert defended.summary["attack_success"] < 0.1 and defended.accuracy > 0.85
    assert defended.ever_banned() <= set(defended.summary["attackers"])


@pytest.mark.parametrize("attack", ["name='label-flip'", "name='sign-flip', scale=1"])
def test_it_holds_against_a_majority(run, attack):
    done = run(*SMALL, f"attack=[{{{attack}, fraction=0.67}}]")
    found = done.summary["detection"]
    assert done.accuracy > 0.88 and found["recall"] >= 0.9 and found["honest_rejected"] == 0


def test_a_majority_that_sends_nothing_does_not_stop_training(run):
    assert run(*SMALL, "attack=[{name='noise', sigma=1e-12, fraction=0.67}]").accuracy > 0.85


def test_the_cloud_shuts_out_an_edge_that_plants_a_backdoor(run):
    done = run("rounds=8", "attack=[{name='badnets', nodes=['edge-1']}]")
    assert done.summary["attack_success"] < 0.1 and done.summary["banned"] == ["edge-1"]


def test_masquerade_gets_past_the_gauge(run):
    done = run(*SMALL, "rounds=20", "attack=[{name='masquerade', fraction=0.34, evidence=0.5}]")
    assert done.summary["detection"]["recall"] < 0.3 and done.summary["attack_success"] > 0.1


def test_the_repair_alone_holds_a_backdoor_down(run, tmp_path):
    (path := tmp_path / "mending.py").write_text(MENDING)
    plain, mended = (
        run(*SMALL, PATCH, f"cloud.defense={rule}") for rule in ("fedavg", f"{path}:Mending")
    )
    assert mended.summary["attack_success"] < plain.summary["attack_success"] - 0.1
    assert mended.accuracy > plain.accuracy - 0.02


def test_it_defends_batch_norm_and_many_classes(run, tmp_path):
    (task := tmp_path / "task.py").write_text(OWN_TASK)
    done = run(*SMALL, f"task={{file='{task}'}}", "rounds=7", "attack.0.fraction=0.34")
    assert done.accuracy > 0.8 and done.summary["banned"] == done.summary["attackers"]
    assert done.summary["detection"]["honest_rejected"] == 0


def test_the_rootless_form_needs_no_root_set(run):
    done = run(*SMALL, "task.root_size=0", "cloud.defense=hedge-rootless", "attack.0.fraction=0.34")
    assert done.accuracy > 0.9 and done.summary["detection"]["recall"] > 0.5


def test_clients_that_all_train_unlike_the_server_are_still_heard():
    matrix = np.random.default_rng(0).normal(0, 500, (8, 30))
    rig = Rig("hedge")
    assert all(min(rig.weights(matrix)) > 0 for _ in range(4))
