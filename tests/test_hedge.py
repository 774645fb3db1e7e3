from itertools import cycle

import numpy as np
import pytest
import torch
from rig import Rig, Root
from support import UNDEFENDED

from common.protocol.trigger_evidence import REPORTED, TriggerEvidence
from edge_server.defenses.hedge.containment import containment
from edge_server.defenses.hedge.contributions import Contributions
from edge_server.defenses.hedge.harm import misranking
from edge_server.defenses.hedge.one_way import membership
from edge_server.defenses.hedge.patterns import Patterns
from edge_server.defenses.hedge.proof import Tallies
from edge_server.defenses.hedge.reputation import Reputed
from edge_server.defenses.hedge.subspace import RidgeProjection
from edge_server.defenses.hedge.triggers import Trigger
from edge_server.defenses.hedge.votes import votes
from edge_server.defenses.updates import Sender, Updates

SMALL = ("edge.count=0", "edge.clients=6", "rounds=10")
PATCH = "attack=[{name='badnets', fraction=0.34, norm=1}]"

DIGITS = """
import numpy as np, torch
from sklearn.datasets import load_digits
from torch import nn

X, Y = (torch.tensor(part) for part in load_digits(return_X_y=True))
X, ORDER = X.float().view(-1, 8, 8) / 16, np.random.default_rng(0).permutation(len(Y))

def data(node, split):
    own = int(node.split("-")[-1]) if split == "train" else {"root": 6, "test": 7}[split]
    rows = ORDER[own::8]
    return torch.utils.data.TensorDataset(seen_by(own, X[rows]), Y[rows])
"""
OTHER_CAMERA = """
def seen_by(device, images):
    return 0.4 + 0.6 * images.roll(1, -1) if device in (0, 1, 7) else images

def model():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
"""
INVERTED_CAMERA = """
def seen_by(device, images):
    return (1 - images if device == 0 else images)[:, None]

def model():
    features = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(288, 32), nn.ReLU(), nn.Linear(32, 10))
"""
LARGER_IMAGES = """
def seen_by(device, images):
    return nn.functional.interpolate(images[:, None], scale_factor=2, mode="bilinear")

def model():
    features = nn.Conv2d(1, 8, 4, 2), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(392, 32), nn.ReLU(), nn.Linear(32, 10))
"""
LSTM = """
def seen_by(device, images):
    return images

class model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.LSTM(8, 32, batch_first=True), nn.Linear(32, 10)

    def forward(self, images):
        return self.head(self.rows(images)[0][:, -1])
"""
TEXT = """
import numpy as np, torch
from torch import nn

def model():
    return nn.Sequential(nn.EmbeddingBag(300, 16, mode='max'), nn.Linear(16, 3))

def data(node, split):
    rng = np.random.default_rng(list((node + split).encode()))
    labels = rng.integers(3, size=200)
    tokens = 1 + 10 * labels[:, None] + rng.integers(20, size=(200, 12))
    return torch.utils.data.TensorDataset(torch.tensor(tokens), torch.tensor(labels))
"""
RAGGED = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

class model(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.head = nn.GRU(2, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, signals, lengths):
        packed = pack_padded_sequence(signals, lengths, True, enforce_sorted=SORTED)
        return self.head(self.steps(packed)[1][0])

def collate(samples):
    signals, labels = zip(*sorted(samples, key=lambda sample: -len(sample[0])))
    lengths = torch.tensor([len(signal) for signal in signals])
    return pad_sequence(signals, True), lengths, torch.tensor(labels)

def data(node, split):
    return [(torch.randn(3 + row % 5, 2) + 2 * (row % 2), row % 2) for row in range(40)]
"""
OTHER_SENSOR = """
import torch
from torch import nn

def model():
    return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))

loss = nn.functional.mse_loss

def data(node, split):
    inputs = torch.randn(64, 4, generator=torch.Generator().manual_seed(sum(node.encode())))
    inputs[:, 0] += node.endswith("-0")
    return torch.utils.data.TensorDataset(inputs, inputs.abs().sum(dim=1, keepdim=True) - 3)
"""
RARE = """
import torch
from torch import nn

def model():
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))

def data(node, split):
    generator = torch.Generator().manual_seed(sum((node + split).encode()))
    inputs = torch.randn(3000 if split == "test" else 600, 5, generator=generator)
    is_rare = inputs[:, 0] + 0.3 * inputs[:, 4] > 1.9
    return torch.utils.data.TensorDataset(inputs[:, :4], is_rare.long())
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


def test_the_residual_is_what_no_clean_input_explains():
    # C has the eigenvalues 8 and 0, so the ridge is 4.
    projection = RidgeProjection(torch.tensor([[2.0, 0], [-2, 0]]))
    np.testing.assert_allclose(projection.residual(3 * torch.eye(2)), [[1, 0], [0, 3]], atol=1e-5)


def test_misranking_ignores_a_bias_and_sees_a_swap():
    labels, logits = np.array([0, 0, 1, 1]), np.array([[2, 0], [0, 1], [1, 1], [0, 3]], np.float32)
    for biased in (logits, logits + np.float32([9, 0])):
        assert misranking(biased, labels).tolist() == [0.25, 0.25]
    assert misranking(logits, 1 - labels).tolist() == [0.75, 0.75]


def rounds_to_prove(*rounds, backing=0):
    """The given rounds repeat. None if twenty prove nothing."""
    names, tallies = list(map(str, range(len(rounds[0])))), Tallies({})
    for number, relapses in zip(range(1, 21), cycle(rounds)):
        tallies.add(names, np.array(relapses, float), np.ones(len(names)))
        if tallies.prove(names, np.full(len(names), backing)):
            return number
    return None


def test_a_trigger_is_proven_by_steady_witnesses_beyond_the_noise():
    assert rounds_to_prove([3, 3, 3, 0, 0, 0]) == 1
    assert rounds_to_prove([1.3, 1.3, 0, 0, 0, 0]) == 5
    assert rounds_to_prove([1.3, 1.3, 0.4, -0.6, 0.4, -0.6]) is None
    assert rounds_to_prove([3, 3, 0, 0], *[[-0.3] * 4] * 5) is None


def test_a_lone_sender_proves_a_trigger_only_with_backing():
    assert rounds_to_prove([3, 0, 0, 0]) is None
    assert rounds_to_prove([3, 0.8, 0, 0]) is None
    assert rounds_to_prove([3, 0, 0, 0], backing=1) == 2


def test_a_few_alike_devices_in_a_crowd_prove_nothing():
    assert rounds_to_prove([3] * 4 + [0] * 196) is None
    assert rounds_to_prove([3] * 30 + [0] * 170) == 1


def test_a_sender_far_behind_the_worst_is_not_guilty():
    names, tallies = ["worst", "near", "far"], Tallies({})
    for _ in range(5):
        tallies.add(names, np.array([3, 2, 0.7]), np.ones(3))
    assert (tallies.guilt(names) > 1).tolist() == [True, True, False]


def members(*kinds, explained=0.0):
    """Who is one-way among ten senders. Those of one kind share its push, as classes x inputs."""
    rng = np.random.default_rng(0)
    residual = rng.normal(size=(10, 10, 64))
    whole = residual + 3 * rng.normal(size=residual.shape)
    shared = np.array([*kinds, *[0 * kinds[0]] * (10 - len(kinds))])
    found = membership(whole + (1 + explained) * shared, residual + shared, np.arange(10))
    return np.flatnonzero(found > 0.5).tolist()


NEW_INPUTS = 5 * np.random.default_rng(1).normal(size=(10, 64))
TO_ONE_CLASS = np.outer(np.eye(10)[3] - 0.1, NEW_INPUTS[0])


def test_a_group_that_sends_new_inputs_to_one_class_is_found_with_its_weakest_member():
    assert members(TO_ONE_CLASS, TO_ONE_CLASS, 0.7 * TO_ONE_CLASS) == [0, 1, 2]
    assert members(TO_ONE_CLASS) == []


def test_honest_groups_are_not_one_way():
    trade = np.outer(np.eye(10)[3] - np.eye(10)[4], NEW_INPUTS[0])
    assert members(*[trade] * 3) == []
    assert members(*[TO_ONE_CLASS] * 3, explained=3) == []
    assert members(*[NEW_INPUTS] * 3, explained=1) == []


def test_an_honest_minority_is_not_one_way_beside_a_majority_that_is():
    assert set(members(*[TO_ONE_CLASS] * 7)) <= set(range(7))


def test_containment_needs_several_rounds_and_ends_by_itself():
    state = {}
    levels = np.transpose(
        [containment(["once", "long"], np.array([n == 0, n < 10], float), state) for n in range(40)]
    )
    assert levels[0].max() == 0
    assert levels[1, 0] == 0 and levels[1, 2:24].min() == 1 and levels[1, -1] == 0
    assert state["containment"] == {}


def test_every_sender_of_a_crowd_is_searched_within_bounded_memory():
    class Whole:
        def products(self, columns):
            return columns(slice(None)).astype(float) @ columns(slice(None)).T

    names, state, searched = [f"{n:02}" for n in range(50)], {}, set()
    rng = np.random.default_rng(0)
    for _ in range(120):
        updates = Updates(rng.normal(size=(50, 40)).astype(np.float32), list(map(Sender, names)))
        (sums := Contributions(state)).add(updates, np.ones(50), set(names))
        searched.add(next(iter(sums.next_suspect(Whole(), set(names)))))
        assert len(state["sums"]) == 32
    assert searched == set(names)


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


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.system) for seed in range(1, 10))]
)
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
    assert done.accuracy > 0.88 and done.summary["detection"]["honest_rejected"] == 0
    # Wrong labels are told from right ones once the model has begun to learn.
    late = [verdict for record in done.rounds[3:] for verdict in record["verdicts"]]
    assert all(v["accepted"] != (v["node"] in done.summary["attackers"]) for v in late)


def test_a_majority_that_sends_nothing_does_not_stop_training(run):
    assert run(*SMALL, "attack=[{name='noise', sigma=1e-12, fraction=0.67}]").accuracy > 0.85


def test_the_cloud_shuts_out_an_edge_that_plants_a_backdoor(run):
    done = run("rounds=12", "attack=[{name='badnets', nodes=['edge-1']}]")
    assert done.summary["attack_success"] < 0.1 and done.summary["banned"] == ["edge-1"]


def test_an_edge_case_backdoor_is_contained_and_nobody_else(run, tmp_path):
    (task := tmp_path / "task.py").write_text(DIGITS + LARGER_IMAGES)
    fleet = (*SMALL, f"task={{file='{task}'}}", "rounds=12", "train.steps=10")
    fleet += ("attack=[{name='edge-case-pgd', fraction=0.34}]",)
    plain, done = run(*fleet, *UNDEFENDED), run(*fleet)
    assert plain.summary["attack_success"] > 0.8 and done.summary["attack_success"] < 0.15
    held = [v for line in done.rounds for v in line["verdicts"] if v.get("doubt") == "one-way"]
    assert sorted({v["node"] for v in held}) == done.summary["attackers"]
    assert all(v["weight"] > 0 for v in held)


@pytest.mark.system
def test_masquerade_is_not_rejected(run):
    done = run(*SMALL, "rounds=20", "attack=[{name='masquerade', fraction=0.34, evidence=0.5}]")
    assert done.summary["detection"]["recall"] < 0.3 and done.summary["attack_success"] > 0.1


def test_devices_with_another_camera_are_heard(run, tmp_path):
    (task := tmp_path / "task.py").write_text(DIGITS + OTHER_CAMERA)
    fleet = (*SMALL, f"task={{file='{task}'}}", "attack=[]", "rounds=25")
    done = run(*fleet)
    assert done.summary["rejected"] == {}
    assert done.accuracy > run(*fleet, *UNDEFENDED).accuracy - 0.05 > 0.6


def test_an_inverted_camera_is_heard_and_flipped_labels_are_not(run, tmp_path):
    (task := tmp_path / "task.py").write_text(DIGITS + INVERTED_CAMERA)
    fleet = (*SMALL, f"task={{file='{task}'}}", "rounds=12", "train.steps=30")
    done = run(*fleet, "attack=[{name='label-flip', nodes=['client-0-5']}]")
    assert done.summary["rejected"].keys() == {"client-0-5"}


@pytest.mark.system
def test_cameras_that_are_odd_in_the_same_way_are_learned(run, tmp_path):
    source = INVERTED_CAMERA.replace("device == 0", "device in (0, 1, 7)")
    (task := tmp_path / "task.py").write_text(DIGITS + source)
    fleet = (*SMALL, f"task={{file='{task}'}}", "attack=[]", "rounds=20", "train.steps=30")
    assert run(*fleet).accuracy > run(*fleet, *UNDEFENDED).accuracy - 0.1 > 0.5


def test_a_sensor_in_another_range_is_heard_and_wrong_amounts_are_not(run, tmp_path):
    (task := tmp_path / "task.py").write_text(OTHER_SENSOR)
    done = run(
        *SMALL, f"task={{file='{task}'}}", "attack=[{name='label-flip', nodes=['client-0-5']}]"
    )
    assert done.summary["rejected"].keys() == {"client-0-5"}


def test_a_rare_class_survives_half_the_devices_hiding_it(run, tmp_path):
    (task := tmp_path / "task.py").write_text(RARE)
    fleet = (*SMALL, f"task={{file='{task}'}}", "rounds=6", "train.steps=30")
    fleet += ("attack=[{name='label-flip', source=1, target=0, fraction=0.5}]",)
    plain, done = run(*fleet, *UNDEFENDED), run(*fleet)
    assert plain.summary["metrics"]["recall"] < 0.2 and done.summary["metrics"]["recall"] > 0.4
    assert done.summary["detection"]["honest_rejected"] == 0


@pytest.mark.parametrize("source", [DIGITS + LSTM, TEXT], ids=["lstm", "tokens"])
@pytest.mark.system
def test_it_stops_a_backdoor_in_any_layer(run, tmp_path, source):
    (task := tmp_path / "task.py").write_text(source)
    train = "train={steps=10, optimizer='adam', lr=0.02}"
    fleet = (*SMALL, f"task={{file='{task}'}}", train, "rounds=25")
    fleet += ("attack=[{name='badnets', fraction=0.34, effort=2}]",)
    plain, done = run(*fleet, *UNDEFENDED), run(*fleet)
    assert plain.summary["attack_success"] > 0.8 and done.summary["attack_success"] < 0.15
    assert done.accuracy > plain.accuracy - 0.05
    assert done.summary["detection"]["honest_rejected"] == 0


def test_a_server_says_what_it_cannot_check(run, tmp_path, caplog):
    caplog.set_level("INFO", "hedgerow")
    for is_sorted in (False, True):
        (task := tmp_path / f"sorted_{is_sorted}.py").write_text(f"SORTED = {is_sorted}{RAGGED}")
        assert run(*SMALL, f"task={{file='{task}'}}", "rounds=2", "attack=[]").accuracy > 0.8
        assert ("does not search for backdoors" in caplog.text) == is_sorted
        assert "seldom finds a backdoor, since an input has only 14 values" in caplog.text


def test_a_pattern_fits_recordings_of_another_length():
    space = Patterns(Root(), np.arange(6), np.random.default_rng(0))
    for values, added in (([1, 2], [1, 2, 0, 0]), ([1, 2, 3, 4, 5], [1, 2, 3, 4])):
        stamped = space.stamped(torch.arange(1), Trigger(0, np.float32(values)))
        np.testing.assert_allclose(stamped[0].numpy() - Root.inputs[0], added, atol=1e-6)


def test_another_servers_trigger_is_bounded_and_must_fit():
    space = Patterns(Root(), np.arange(6), np.random.default_rng(0))

    def passed_on(values):
        text = Trigger(1, np.asarray(values)).as_evidence([]).model_dump_json()
        return space.admitted(TriggerEvidence.among({REPORTED: text.encode()}))

    np.testing.assert_allclose(passed_on([0, 0.2, 0, -0.1]).values, [0, 0.2, 0, -0.1], atol=1e-3)
    assert np.linalg.norm(passed_on([1e30] * 4).values) < 10
    assert passed_on([1.0] * 5) is None and passed_on([7, 8, 9]) is None
    for junk in (b"{}", b"[" * 10_000, b" " * 10**6, "text", 3):
        assert TriggerEvidence.among({REPORTED: junk}) is None


@pytest.mark.system
def test_a_trigger_that_one_edge_proves_reaches_the_others(run, monkeypatch):
    admit, admitted = Patterns.admitted, []

    def noting(self, reported):
        admitted.append(reported)
        return admit(self, reported)

    monkeypatch.setattr(Patterns, "admitted", noting)
    attack = "{name='badnets', norm=1, nodes=['client-0-0', 'client-0-1']}"
    done = run("edge.count=2", "rounds=22", f"attack=[{attack}]")
    assert admitted and all(own.target == 0 and not own.senders for own in admitted)
    assert done.summary["detection"]["honest_rejected"] == 0


@pytest.mark.system
def test_an_attacker_alone_at_its_edge_is_caught_by_another_edges_trigger(run):
    attackers = ["client-0-0", "client-0-1", "client-1-0"]
    done = run(
        "edge.count=2", "rounds=22", f"attack=[{{name='badnets', norm=1, nodes={attackers}}}]"
    )
    assert sorted(done.summary["rejected"]) == attackers


def test_the_rootless_form_hears_two_senders_who_oppose_each_other():
    rig, row = Rig("hedge-rootless"), np.ones(30)
    assert all(rig.weights([row, -row]) == [0.5, 0.5] for _ in range(4))


def test_it_defends_batch_norm_and_many_classes(run, tmp_path):
    (task := tmp_path / "task.py").write_text(OWN_TASK)
    done = run(*SMALL, f"task={{file='{task}'}}", "rounds=7", "attack.0.fraction=0.34")
    assert done.accuracy > 0.8 and done.summary["banned"] == done.summary["attackers"]
    assert done.summary["detection"]["honest_rejected"] == 0


def test_the_rootless_form_needs_no_root_set(run):
    done = run(*SMALL, "task.root_size=0", "cloud.defense=hedge-rootless", "attack.0.fraction=0.34")
    assert done.accuracy > 0.9 and done.summary["detection"]["recall"] > 0.5


def test_clients_that_train_far_longer_than_the_server_could_are_heard(run):
    assert run(*SMALL, "attack=[]", "rounds=3", "train.steps=200").summary["rejected"] == {}
