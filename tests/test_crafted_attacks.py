"""Each untargeted attack on a case that is worked out by hand, or by its paper's own search."""

import numpy as np
import pytest
from scenes import attack, crafted, linear, scene
from scipy.spatial.distance import cdist, pdist
from support import UNDEFENDED

from client.attacks.crafted import Crafted
from common.config.errors import InputError
from hedgerow import aggregate

close = np.testing.assert_allclose
# The mean is (2, -4), and the deviation (1, 2).
THREE = [[1, -2], [2, -4], [3, -6]]
CLOUD = np.random.default_rng(0).normal(0.5, 1, (7, 40))


def test_fixed_strengths():
    close(crafted(attack("alie", z=1.5), scene(THREE)), [3.5, -1])
    close(crafted(attack("ipm", epsilon=0.5), scene(THREE)), [-1, 2])


def test_tuning_goes_far_against_a_mean_and_stops_where_krum_would_reject():
    assert crafted(attack("ipm"), scene(THREE))[0] <= -2 * 16
    rule = {"name": "krum", "f": 3}
    sent = crafted(attack("alie"), scene(CLOUD, rule=rule, colluders=3))
    mean = CLOUD.mean(axis=0)
    for stretch, is_chosen in ((1, True), (1.2, False)):
        rows = [mean + stretch * (sent - mean)] * 3
        assert np.allclose(aggregate(rule, [*CLOUD, *rows]), rows[0], atol=1e-5) == is_chosen


@pytest.mark.parametrize("direction", ["mean", "sign", "deviation"])
@pytest.mark.parametrize("name", ["min-max", "min-sum"])
def test_the_exact_push_equals_the_papers_bisection(name, direction):
    mean = CLOUD.mean(axis=0)
    line = {"mean": mean, "sign": np.sign(mean), "deviation": CLOUD.std(axis=0)}[direction]

    def is_allowed(push):
        apart = cdist([mean - push * line], CLOUD)
        if name == "min-max":
            return apart.max() <= pdist(CLOUD).max()
        return (apart**2).sum() <= (cdist(CLOUD, CLOUD) ** 2).sum(axis=1).max()

    low, high = 0, 100
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if is_allowed(middle) else (low, middle)
    close(crafted(attack(name, direction=direction), scene(CLOUD)), mean - low * line, atol=1e-4)


def test_fang_lands_just_past_the_honest_values_or_three_deviations_out():
    one, other = (crafted(attack("fang", form="trim"), scene(THREE, colluders=2), n) for n in "ab")
    assert 0.5 <= one[0] <= 1 and -2 <= one[1] <= -1 and (one != other).all()
    guessed = crafted(attack("fang", form="trim"), scene(THREE, senders=10))
    assert -2 <= guessed[0] <= -1 and 2 <= guessed[1] <= 4


def test_fangs_krum_form_opposes_every_sign_and_is_chosen():
    rule = {"name": "krum", "f": 3}
    sent = crafted(attack("fang", form="krum"), scene(CLOUD, rule=rule, colluders=3))
    close(sent / abs(sent[0]), -np.sign(CLOUD.mean(axis=0)))
    close(aggregate(rule, [*CLOUD, *[sent] * 3]), sent)
    assert not np.allclose(aggregate(rule, [*CLOUD, *[2 * sent] * 3]), 2 * sent)


def test_mimic_keeps_to_the_sender_who_was_most_extreme_at_first():
    memory = {}
    close(crafted(attack("mimic"), scene([[0, 1], [9, 0], [1, 0]]), memory=memory), [9, 0])
    close(crafted(attack("mimic"), scene([[0, 50], [2, 0], [1, 0]]), memory=memory), [2, 0])


def test_poisonedfl_keeps_its_signs_sizes_by_the_last_step_and_backs_off():
    chosen, memory = attack("poisonedfl", factor=2.0, window=2), {}
    first = crafted(chosen, scene([[3, 4]]), memory=memory)
    close(abs(first), [6, 8])
    signs = np.sign(first)
    # A step of length 5. Less our own push at that length, (3, 4), it leaves (1, -7).
    moved = linear((signs * [4, -3]).tolist())
    second = crafted(chosen, scene([[1, 1]], moved), memory=memory)
    close(second, signs * [1, 7] / np.sqrt(50) * 2 * 5, rtol=1e-5)
    crafted(chosen, scene([[1, 1]], linear((-signs).tolist())), memory=memory)
    assert memory["factor"] == pytest.approx(1.4)


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        *((name, "fedavg") for name in ("alie", "ipm", "fang", "poisonedfl")),
        *((name, "median") for name in ("min-max", "min-sum", "mimic")),
    ],
)
@pytest.mark.system
def test_each_costs_accuracy_on_real_data(run, name, rule):
    flat = ("rounds=6", "edge.count=0", "edge.clients=10", f"cloud.defense={rule}")
    skewed = (*flat, "task.partition=dirichlet", "task.alpha=0.2", "train.steps=10")
    attacked = run(*skewed, f"attack.0={{name='{name}', fraction=0.4, knowledge='full'}}")
    assert attacked.accuracy < run(*skewed, "attack=[]").accuracy - 0.05
    assert attacked.summary["attacks"][0]["knowledge"] == "full"


@pytest.mark.parametrize("knowledge", ["colluders", "full"])
def test_attackers_see_the_honest_updates_only_where_that_is_granted(run, monkeypatch, knowledge):
    seen, prepare = [], Crafted.prepare
    monkeypatch.setattr(Crafted, "prepare", lambda self, s: (seen.append(s), prepare(self, s)))
    base = ("rounds=1", "edge.count=1", "edge.clients=6", *UNDEFENDED)
    colluders = ["client-0-0", "client-0-1", "client-0-2"]
    block = f"attack.0={{name='ipm', epsilon=2, nodes={colluders}, knowledge='{knowledge}'}}"
    attacked, clean = (
        np.load(run(*base, change, recorded=[1]).folder / "updates" / "edge-0-round-1.npz")
        for change in (block, "attack=[]")
    )
    known = slice(3, 6) if knowledge == "full" else slice(3)
    [setting] = seen
    assert setting.informants == clean["senders"][known].tolist()
    close(setting.honest, clean["updates"][known], atol=1e-7)
    close(attacked["updates"][:3], [-2 * clean["updates"][known].mean(axis=0)] * 3, atol=1e-6)
    replayed = aggregate("fedavg", attacked["updates"], samples=attacked["samples"])
    assert np.array_equal(replayed, attacked["aggregate"])


@pytest.mark.parametrize("block", ["nodes='client-0-0'", "nodes='edge-0', knowledge='full'"])
def test_a_lone_client_or_edge_can_tune_too(run, block):
    assert run("rounds=3", *UNDEFENDED, f"attack.0={{name='alie', {block}}}").accuracy < 0.6


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["attack.0.against=medain"], "attack.0.against: .*Did you mean 'median'"),
        (["attack.0.knowledge=full", "edge.defense=meta-fl"], "hides updates"),
    ],
)
def test_what_cannot_be_tuned_or_overheard_is_refused(run, overrides, expected):
    with pytest.raises(InputError, match=expected):
        run("attack.0.name=alie", *overrides)
