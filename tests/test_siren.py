from functools import partial

import numpy as np
import pytest
from support import UNDEFENDED

from common.training.alarm import AlarmRule, Watch
from common.training.comparison import hits, is_worse
from common.training.weights import Layout
from edge_server.defenses.base import Round
from edge_server.defenses.siren.levelling import levelled_hits
from edge_server.defenses.siren.published import published_reasons
from edge_server.defenses.siren.stage import Siren
from edge_server.defenses.updates import Sender, Updates

PUBLISHED = ("edge.defense={name='siren', rule='published'}", "cloud.defense=fedavg")


@pytest.fixture
def run(run):
    return partial(run, "edge.defense=siren", "cloud.defense=siren")


class Lookup:
    """A root set of 200, on which a model is its own table of two-class scores."""

    labels, has_labels = np.arange(200) % 2, True

    def logits(self, weights):
        return np.stack([-weights["w"], weights["w"]], axis=1)

    def model(self, wrong):
        scores = (2.0 * self.labels - 1).astype(np.float32)
        scores[:wrong] *= -1
        return {"w": scores}


ROOT = Lookup()


def round_from(model, state, **more):
    return Round(1, model, Layout(model), np.random.default_rng(0), state, root=ROOT, **more)


def judge(siren, state, sent, models, alarms=""):
    matrix = np.stack([model["w"] - sent["w"] for model in models.values()])
    senders = [Sender(name, alarm=name in alarms) for name in models]
    decision = siren.defend(Updates(matrix, senders), round_from(sent, state))
    return dict(zip(models, decision.reasons, strict=True)), decision


@pytest.mark.parametrize(
    ("accuracy", "alarming", "expected"),
    [
        ([0.9, 0.9, 0.1, 0.9], [], ["", "", "", ""]),
        ([0.9, 0.82, 0.8, 0.9], [2], ["", "", "accuracy", ""]),
        ([0.9, 0.9, 0.5, 0.1], [2, 3], ["silent", "silent", "", "accuracy"]),
        ([0.5, 0.5, 0.9, 0.9], [2, 3], ["silent", "silent", "", ""]),
        ([0.9, 0.9, 0.9, 0.9], [0, 1, 2, 3], ["", "", "", ""]),
        ([0.9, 0.5, 0.9, 0.9], [2, 3], ["", "accuracy", "false-alarm", "false-alarm"]),
    ],
    ids=["no alarm", "one", "divided", "confirmed", "everyone", "false"],
)
def test_the_published_cases(accuracy, alarming, expected):
    loud, everyone = np.isin(range(4), alarming), np.ones(4, bool)
    assert published_reasons(np.array(accuracy), np.ones((4, 4)), loud, everyone, 0.1) == expected


def test_the_published_angle_check_and_the_alarms_of_the_banned():
    accuracy, loud = np.array([0.9, 0.89, 0.89]), np.array([False, False, True])
    cosines = np.array([[1, -0.1, 0.1], [-0.1, 1, 0], [0.1, 0, 1]])
    assert published_reasons(accuracy, cosines, loud, np.ones(3, bool), 0.1) == ["", "angle", ""]
    assert published_reasons(accuracy, cosines, loud, ~loud, 0.1) == ["", "", ""]


def test_a_gap_must_exceed_both_the_margin_and_chance():
    def worse(size, wrong, sigmas):
        return is_worse(np.arange(size) >= wrong, np.ones(size, bool), 0.1, sigmas)

    assert worse(10, 2, sigmas=0) and not worse(10, 2, sigmas=2)
    assert worse(100, 11, sigmas=2) and not worse(100, 10, sigmas=2)


def test_levelling_forgives_a_class_bias_but_not_wrong_labels():
    labels = np.arange(90) % 3
    logits = np.eye(3, dtype=np.float32)[labels]
    biased = logits + np.array([5, 0, 0])
    assert hits(biased, labels).mean() == pytest.approx(1 / 3)
    assert levelled_hits(biased, labels).all()
    assert levelled_hits(logits[:, ::-1], labels).mean() == pytest.approx(1 / 3)
    assert not levelled_hits(logits * np.float32("nan"), labels).any()


def test_a_node_alarms_and_falls_back_on_its_own_model():
    watch, rule = Watch({}), AlarmRule(0.1, 0.04, 2.0)
    assert watch.fallback(ROOT.model(100), rule, ROOT) is None
    watch.remember(own := ROOT.model(10))
    assert watch.fallback(ROOT.model(60), rule, ROOT)["w"] is own["w"]
    assert watch.fallback(ROOT.model(14), rule, ROOT) is None


def test_after_a_dismissed_alarm_a_node_compares_global_models():
    watch, rule = Watch({}), AlarmRule(0.1, 0.04, 2.0)
    watch.remember(ROOT.model(0))
    assert watch.fallback(ROOT.model(40), AlarmRule(0.1, 0.04, 2.0, dismissed=True), ROOT) is None
    watch.remember(ROOT.model(0))
    assert watch.fallback(trusted := ROOT.model(40), rule, ROOT) is None
    assert watch.fallback(ROOT.model(90), rule, ROOT)["w"] is trusted["w"]


def test_penalty_ban_award_and_return():
    siren, state, sent = Siren(), {}, ROOT.model(20)
    history = []
    for wrong in [180] * 12 + [10] * 13:
        reasons, _ = judge(siren, state, sent, {"a": ROOT.model(10), "b": ROOT.model(wrong)})
        history.append(reasons["b"])
        assert reasons["a"] == ""
    # The penalty stops at 8, and twelve awards of a half bring it down to 2.
    assert history == ["accuracy"] * 4 + ["banned"] * 20 + [""]


def test_the_hardened_angle_check_takes_away_the_margin():
    sent = ROOT.model(20)
    best = {"w": ROOT.model(10)["w"] * 1.5}
    for scale, expected in ((1.2, ""), (0.5, "angle")):
        other = {"w": ROOT.model(24)["w"] * scale}
        assert judge(Siren(), {}, sent, {"a": best, "b": other})[0]["b"] == expected


def test_an_accurate_but_huge_update_is_clipped():
    models = {"a": ROOT.model(10), "b": ROOT.model(10), "c": {"w": ROOT.model(0)["w"] * 1e6}}
    _, decision = judge(Siren(), {}, ROOT.model(20), models)
    assert decision.scales[0] == 1 and decision.scales[2] < 1e-5


def test_a_false_alarm_is_dismissed_and_evicts_nobody():
    siren, state, sent = Siren(), {"best": ROOT.model(20)}, ROOT.model(20)
    models = {"a": ROOT.model(10), "b": ROOT.model(10), "c": ROOT.model(190)}
    assert judge(siren, state, sent, models, alarms="bc")[0] == {"a": "", "b": "", "c": "accuracy"}
    briefing = siren.brief("ab", round_from(sent, state))
    assert [AlarmRule.among(briefing[name]).dismissed for name in "ab"] == [False, True]


def test_a_fallen_aggregate_is_rolled_back():
    good, state = ROOT.model(10), {}
    assert Siren().review(good, round_from(ROOT.model(100), state)) is None
    sent = ROOT.model(14)
    assert Siren().review(ROOT.model(80), round_from(sent, state)).model is sent
    assert Siren().review(ROOT.model(80), round_from(ROOT.model(70), state)).model is good


@pytest.mark.parametrize("alarm", [False, True])
def test_the_last_model_is_checked_strictly_if_a_trusted_child_alarms(alarm):
    state = {"best": ROOT.model(0), "penalties": {"a": 0, "b": 8}, "banned": ["b"]}

    def ask(action, model, briefing):
        assert (action, list(briefing)) == ("alarm", ["a"])
        return {"a": {"alarm": alarm}}

    last = round_from(ROOT.model(0), state, is_last=True, ask=ask)
    assert (Siren().review(ROOT.model(16), last) is not None) == alarm


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.system) for n in (1, 2))])
def test_the_demo_bans_the_attackers_and_nobody_else(run, seed):
    result = run(f"seed={seed}")
    assert result.accuracy >= 0.93
    assert sorted(result.ever_banned()) == result.summary["banned"] == result.summary["attackers"]


def test_the_demos_attack_wrecks_fedavg(run):
    assert run(*UNDEFENDED).accuracy < 0.3


@pytest.mark.parametrize("attack", ["sign-flip", "label-flip", "noise"])
@pytest.mark.parametrize("alarm", ["true", "false"])
@pytest.mark.system
def test_it_holds_against_a_majority(run, attack, alarm):
    result = run("rounds=7", f"attack.0={{name='{attack}', fraction=0.75, alarm={alarm}}}")
    assert result.accuracy > 0.88
    assert result.summary["detection"]["attacks_accepted"] == 0


def test_the_published_rule_lets_silent_attackers_through(run):
    assert run("rounds=4", *PUBLISHED).summary["detection"]["attacks_accepted"] >= 3


def test_false_alarms_evict_honest_clients_only_under_the_published_rule(run):
    attack = ("rounds=6", "attack.0={name='false-alarm', fraction=0.5}")
    assert run(*attack, *PUBLISHED).summary["detection"]["honest_rejected"] >= 30
    assert run(*attack).summary["detection"]["honest_rejected"] <= 2


@pytest.mark.parametrize("attack", ["sign-flip", "label-flip"])
def test_a_silent_malicious_edge_is_banned(run, attack):
    result = run("rounds=6", f"attack.0={{name='{attack}', nodes='edge-1'}}")
    assert result.summary["banned"] == ["edge-1"] and result.accuracy > 0.92


def test_clients_recover_from_a_model_that_an_undefended_cloud_let_be_poisoned(run):
    attack = "attack.0={name='noise', sigma=5, nodes='edge-1', schedule={once=5}}"
    common = ("rounds=6", "edge.clients=2", "cloud.defense=fedavg", attack)
    result = run(*common)
    poisoned, after = result.rounds[4:]
    assert poisoned["accuracy"] < 0.4 and after["accuracy"] > 0.92
    assert all(verdict["alarm"] for verdict in after["verdicts"] if verdict["by"] != "cloud")
    assert any("upheld an alarm" in note for note in after["notes"])
    assert run(*common, "edge.defense=fedavg").accuracy < after["accuracy"] - 0.1


def test_edges_alarm_to_a_cloud_that_let_poison_through(run):
    attack = "attack.0={name='noise', sigma=5, nodes='edge-1', schedule={once=4}}"
    result = run("rounds=5", "cloud.defense={name='siren', rule='published'}", attack)
    poisoned, after = result.rounds[3:]
    assert poisoned["accuracy"] < 0.4 and after["accuracy"] > 0.9
    assert all(verdict["alarm"] for verdict in after["verdicts"] if verdict["by"] == "cloud")


def test_the_ban_does_not_depend_on_the_number_of_rounds(run):
    short, long = run("rounds=6"), run("rounds=12")
    node = short.summary["attackers"][0]
    assert short.reasons(node).index("banned") == long.reasons(node).index("banned")


def test_the_final_alarm_check_reaches_real_clients_and_edges(run, tmp_path):
    path = tmp_path / "asking.py"
    path.write_text(
        "import hedgerow\n"
        "from edge_server.defenses.siren.stage import Siren, draws_alarm\n"
        "class Asking(Siren):\n"
        "    def review(self, candidate, round):\n"
        "        blank = {key: array * 0 for key, array in candidate.items()}\n"
        "        drew = [draws_alarm(self, model, round) for model in (blank, candidate)]\n"
        "        return hedgerow.Rollback(candidate, f'alarms {drew}')"
    )
    for edges in (0, 2):
        result = run("rounds=1", "attack=[]", f"edge.count={edges}", f"cloud.defense={path}:Asking")
        assert "cloud: rolled back: alarms [True, False]" in result.rounds[0]["notes"]
