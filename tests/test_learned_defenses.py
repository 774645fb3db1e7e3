"""The defenses that train something of their own, and BaFFLe's votes."""

import numpy as np
import pytest
import torch
from rig import MODEL, Rig, Root
from scipy.special import softmax
from sklearn.neighbors import LocalOutlierFactor

from common.training.validation import error_rates, outlier_factor
from edge_server.defenses.attack_adaptive import attention, features
from edge_server.defenses.spectral_vae import above_the_mean

close = np.testing.assert_allclose
FLAT = ("edge.count=0", "edge.clients=10")


def test_attack_adaptives_features_are_uncentred_singular_scores():
    matrix = np.random.default_rng(0).normal(1, 1, (5, 20))
    vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    found = features((matrix @ matrix.T)[None])
    close(abs(found[:, :5]), abs(vectors * values) / np.median(np.linalg.norm(matrix, axis=1)))
    assert not found[:, 5:].any() and (found[:, 0] > 0).all()


def test_attention_follows_the_papers_passes():
    rows = np.array([[1, 0.1], [1, -0.2], [0.9, 0.4], [-1, 0], [1, 0]])
    query = np.median(rows, axis=0)
    for _ in range(5):
        weights = softmax(10 * rows @ query / np.linalg.norm(rows, axis=1) / np.linalg.norm(query))
        weights[weights < 0.1] = 0
        query = weights @ rows
    close(attention(lambda x: x, torch.tensor(rows), 0.5), weights / weights.sum())
    assert weights[3] == 0


def test_the_vae_drops_what_lies_above_the_mean_error():
    assert above_the_mean(np.array([1.0, 2, 3, 10, 4])).tolist() == [0, 0, 0, 1, 0]
    assert not above_the_mean(np.full(7, 0.1)).any()
    # The rig's own updates lie around 1.
    matrix = np.random.default_rng(0).normal([[1]] * 4 + [[-3]], 1, (5, 30))
    assert Rig("spectral-vae").weights(matrix) == [0.25] * 4 + [0]


def test_robustfl_without_hiding_is_one_plain_step_from_the_mean():
    matrix = np.random.default_rng(0).normal(0, 1, (4, 30))
    rig = Rig("robustfl", beta=0.0, steps=1)
    round = rig.round
    rig.round = lambda: (made := round()).settings.update(batch_size=3000, lr=0.5) or made
    mean = matrix.mean(axis=0)
    chances = softmax(Root.inputs @ (MODEL["out"] + mean[18:].reshape(3, 4)).T, axis=1)
    gradient = (chances - np.eye(3)[Root.labels]).T @ Root.inputs / 3000
    plain = rig.play(matrix).update
    close(plain, mean - 0.5 * np.r_[np.zeros(18), gradient.ravel()], atol=1e-5)
    assert not np.allclose(*(Rig("robustfl", beta=b).play(matrix).update for b in (0.0, 1.0)))


@pytest.mark.parametrize("name", ["spectral-vae", "attack-adaptive"])
def test_a_detector_learns_from_the_root_set_alone_to_stop_label_flips(run, name):
    flips = "attack.0={name='label-flip', fraction=0.3}"
    found = run("rounds=4", *FLAT, f"cloud.defense={name}", flips).summary["detection"]
    assert found["recall"] == 1 and found["precision"] > 0.7


def test_error_rates_and_the_outlier_factor():
    logits, labels = np.eye(3)[[0, 1, 1, 1]], np.array([0, 0, 2, 1])
    assert error_rates(logits, labels).tolist() == [0.25, 0, 0.25, 0, 0.5, 0]
    *others, point = np.random.default_rng(0).normal(0, 1, (15, 6))
    theirs = LocalOutlierFactor(n_neighbors=10, novelty=True).fit(others).score_samples([point])
    close(outlier_factor(point, np.array(others), 10, 1e-9), -theirs[0])
    assert outlier_factor(np.zeros(2), np.zeros((5, 2)), 3, 0.01) == 1


@pytest.mark.parametrize(
    "tiers",
    [
        (*FLAT, "cloud.defense={name='baffle', lookback=8}"),
        ("edge.defense={name='baffle', lookback=8}", "cloud.defense=fedavg"),
        ("cloud.defense={name='baffle', lookback=8}", "edge.defense=fedavg"),
    ],
)
@pytest.mark.system
def test_validators_roll_back_the_round_of_an_attack(run, tiers):
    block = "name='label-flip', source=7, target=1, scale='replace', schedule={once=13}"
    result = run("rounds=14", "train.steps=8", *tiers, f"attack.0={{{block}, nodes='client-0-0'}}")
    assert "validators voted against it" in result.rounds[12]["notes"][0]
    assert result.summary["attacks"][0]["peak"] < 0.2 and result.accuracy > 0.9


@pytest.mark.parametrize(("liars", "is_stalled"), [(0.4, False), (0.6, True)])
def test_lying_validators_need_the_quorum(run, liars, is_stalled):
    block = f"attack.0={{name='false-alarm', decoy=false, fraction={liars}}}"
    result = run("rounds=2", *FLAT, "cloud.defense=baffle", block)
    assert [bool(line["notes"]) for line in result.rounds] == [is_stalled] * 2
    assert (result.accuracy < 0.3) == is_stalled
