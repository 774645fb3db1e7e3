import numpy as np
import pytest
import torch
from scenes import attack, turn
from support import UNDEFENDED

from common.config.errors import InputError
from hedgerow import aggregate

TURN = turn()


def test_label_flips():
    batch = (torch.arange(3.0), torch.tensor([0, 7, 9]))
    assert attack("label-flip").poison(batch, TURN)[1].tolist() == [9, 2, 0]
    targeted = attack("label-flip", source=7, target=1)
    assert targeted.poison(batch, TURN)[1].tolist() == [0, 1, 9]
    assert [part.tolist() for part in targeted.goal(batch)] == [[1.0], [1]]
    assert batch[1].tolist() == [0, 7, 9]


def test_badnets_stamps_part_of_a_batch_and_is_scored_without_the_target_class():
    batch = (torch.zeros(8, 1, 28, 28), torch.arange(8))
    images, labels = attack("badnets", target=5).poison(batch, TURN)
    assert labels.tolist() == [5, 5, 2, 3, 4, 5, 6, 7]
    assert images.sum() == images[:2, :, 24:, 24:].sum() == 2 * 16
    assert not batch[0].any()
    images, labels = attack("badnets", target=5, trigger={"size": 3, "corner": "top-left"}).goal(
        batch
    )
    assert labels.tolist() == [5] * 7 and images.sum() == images[:, :, :3, :3].sum() == 7 * 9


def test_update_attacks():
    assert attack("sign-flip").shape(np.array([1.0, -2.0]), TURN).tolist() == [-4, 8]
    assert attack("noise", sigma=3).shape(np.ones(9999), TURN).std() == pytest.approx(3, rel=0.05)
    spoiled = attack("non-finite", value="inf").shape(np.ones(5), TURN)
    assert np.isinf(spoiled).sum() == 1
    with pytest.raises(ValueError, match="not finite"):
        aggregate("fedavg", [spoiled])


@pytest.mark.parametrize(
    ("block", "success"),
    [
        ("name='sign-flip'", 0.7),
        ("name='noise'", 0.25),
        ("name='label-flip'", 0.4),
        ("name='label-flip', source=7, target=1", 0.5),
        ("name='badnets'", 0.9),
    ],
)
def test_each_attack_harms_fedavg_and_only_while_it_is_scheduled(run, block, success):
    result = run(
        "rounds=8", *UNDEFENDED, f"attack.0={{{block}, fraction=0.6, schedule={{start=4}}}}"
    )
    assert result.rounds[2]["attack_success"] < 0.1
    assert result.summary["attack_success"] > success


@pytest.mark.system
def test_an_attacker_is_honest_outside_its_schedule(run):
    assert (
        run("rounds=3", "attack.0.schedule.start=4").sha256 == run("rounds=3", "attack=[]").sha256
    )
    result = run(
        "rounds=5",
        "edge.local_rounds=2",
        "attack.0={name='non-finite', nodes='client-0-0', schedule={off=1}}",
    )
    assert [reason == "non-finite" for reason in result.reasons("client-0-0")[::2]] == [
        1,
        0,
        1,
        0,
        1,
    ]
    assert result.summary["rejected"]["client-0-0"] == 3


def test_a_malicious_edge_plants_a_backdoor_through_its_root_set(run):
    result = run("rounds=8", *UNDEFENDED, "attack.0={name='badnets', nodes='edge-0'}")
    assert result.summary["attack_success"] > 0.8 and result.accuracy > 0.9


@pytest.mark.parametrize(
    ("option", "expected"), [("target=10", "classes are 0 to 9"), ("trigger.size=9", "is 8 across")]
)
def test_options_that_do_not_fit_the_task_stop_the_run(run, option, expected):
    with pytest.raises(InputError, match=expected):
        run("attack.0.name=badnets", f"attack.0.{option}")
