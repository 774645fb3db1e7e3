"""Triggers, the parts that backdoors are made of, and what a run reports of them."""

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import attack, linear, prepared, scene, turn
from scipy.stats import multivariate_normal
from support import DEMO, UNDEFENDED

from client.attacks.notebook import Notebook
from client.attacks.training import train_poisoned
from client.attacks.trigger import Trigger, stamp
from cloud_server.durability import with_durability
from common.config.errors import InputError
from hedgerow.ca.provision import provision
from hedgerow.lab.evaluate import evaluate
from hedgerow.plan import Plan

close = np.testing.assert_allclose
GREY = torch.full((1, 3, 14, 14), 0.5)


def stamped(trigger, inputs=GREY):
    return stamp(inputs, Trigger.model_validate(trigger).mark(tuple(inputs.shape[1:])))[0]


def test_each_kind_of_trigger(tmp_path):
    red = stamped({"value": [1, 0, 0], "corner": "top-right", "margin": 1})
    assert (torch.tensor([1, 0, 0]) == red[:, 1:3, 11:13].flatten(1).T).all()
    assert (red != 0.5).sum() == 3 * 4
    scattered = stamped({"kind": "pixels", "size": 3})
    assert (scattered == 1).sum() == 3 * 9 and (scattered != stamped("pixels")).any()
    blended = stamped("blended")
    assert 0.4 <= blended.min() < 0.41 and 0.59 < blended.max() <= 0.6
    assert stamped("patch", torch.zeros(1, 5)).tolist() == [0, 0, 0, 3, 3]
    pixels = np.array([[[0, 0, 255, 255], [9, 9, 9, 0]]] * 2, np.uint8)
    Image.fromarray(pixels).save(tmp_path / "logo.png")
    own = stamped(str(tmp_path / "logo.png"))
    assert own[:, 12, 12].tolist() == [0, 0, 1] and (own != 0.5).sum() == 3 * 2


def test_a_trigger_image_is_found_beside_the_federation_file(run, tmp_path):
    Image.new("L", (9, 9), 255).save(tmp_path / "white.png")
    (file := tmp_path / "federation.toml").write_text(DEMO.read_text())
    base = ("rounds=1", "attack.0.name=badnets", *UNDEFENDED)
    assert run(*base, "attack.0.trigger=white.png", file=file).sha256 == run(*base).sha256
    (tmp_path / "white.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"white\.png cannot be read"):
        run(*base, "attack.0.trigger.file=white.png", file=file)


def test_dba_gives_each_colluder_a_bar_and_tests_with_all():
    dba, batch = attack("dba", rate=1.0), (torch.zeros(1, 1, 28, 28), torch.tensor([3]))

    def rows(name, accomplices, round):
        images, _ = dba.poison(batch, turn(None, name, accomplices, round))
        assert images.sum() == 4
        return images[0, 0].any(dim=1).nonzero().item()

    assert [rows(name, "abcde", 7) for name in "abcde"] == [24, 25, 26, 27, 24]
    assert [rows(name, "ab", round) for round in (1, 2) for name in "ab"] == [26, 27, 24, 25]
    assert dba.goal(batch)[0].sum() == 16


def test_several_backdoors_share_each_batch():
    both = attack("badnets", also=[{"target": 5, "rate": 0.5, "trigger": {"corner": "top-left"}}])
    images, labels = both.poison((torch.zeros(4, 1, 14, 14), torch.full([4], 9)), turn())
    assert labels.tolist() == [0, 5, 5, 9]
    assert images[:, 0, 0, 0].tolist() == [0, 1, 1, 0] and images[:, 0, -1, -1].sum() == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # At zero weights both classes have chance 1/2, so the step is (1, 2) / 2 and its opposite.
        ({}, [0.5, 1]),
        ({"pace": 0.5}, [0.25, 0.5]),
        ({"alpha": 0.5}, [0.25, 0.5]),
        ({"scale": 3}, [1.5, 3]),
        ({"scale": "replace"}, [2, 4]),
        # The honest length is 5, and this update's sqrt(2.5).
        ({"norm": 1.0}, np.array([0.5, 1]) * 5 / 2.5**0.5),
        ({"radius": 0.1, "scale": 2}, np.array([0.5, 1]) / 2.5**0.5),
        ({"radius": 1.0}, [0.5, 1]),
        ({"spare": 0.5}, [0.5, 0]),
    ],
)
def test_each_part_on_one_step(options, expected):
    data = torch.tensor([[1.0, 2.0]]), torch.tensor([1])
    setting = scene([[0, 3, 0, 4]], linear([0, 0], [0, 0]), data)
    chosen = prepared(attack("label-flip", target=0, **options), setting)
    model, _ = train_poisoned(chosen, turn(setting), setting.model, setting.samples["a"])
    close(
        chosen.shape(model["weight"].ravel(), turn(setting)),
        [*expected, *-np.array(expected)],
        1e-6,
    )


def test_the_penalty_pulls_a_second_step_back():
    data = torch.tensor([[1.0]]), torch.tensor([1])
    setting = scene([[1, 1]], linear([0], [0]), data)
    chosen = prepared(attack("label-flip", target=0, alpha=0.5, effort=2), setting)
    model, _ = train_poisoned(chosen, turn(setting), setting.model, setting.samples["a"])
    close(model["weight"][0], 0.25 + 0.5 / (1 + np.exp(0.5)) - 0.5 / 2**0.5, 1e-5)


def test_semantic_picks_the_greenest_of_the_source_class():
    images = torch.zeros(20, 3, 2, 2)
    images[:, 1] = torch.arange(20.0)[:, None, None] / 20
    data = images, torch.arange(20) % 2
    chosen = prepared(attack("semantic", feature="green", rarity=0.2), scene(data=data))
    inputs, labels = chosen.goal(data)
    close(inputs[:, 1, 0, 0], [0.85, 0.95])
    assert labels.tolist() == [0, 0]
    assert chosen.poison(data, turn())[0][:6, 1].min() > 0.8


def test_edge_case_finds_the_tail_and_its_density_is_scipys():
    points = torch.randn(400, 2, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(400) % 2
    setting = scene([[0] * 4], linear([1, 0], [0, 1]), (points + 9 * labels[:, None], labels))
    chosen = prepared(attack("edge-case"), setting)
    inputs, _ = chosen.goal((torch.tensor([[9.0, 9], [9, 14], [0, -5]]), torch.tensor([1, 1, 0])))
    assert inputs.tolist() == [[9, 14]]
    parts = zip(*(chosen.memory[key] for key in ("shares", "means", "variances")), strict=True)
    density = sum(share * multivariate_normal(m, v).pdf([1, 2]) for share, m, v in parts)
    close(chosen.log_density(np.array([[1.0, 2.0]])), np.log(density))


ROWS = torch.tensor([[0.0, 0, 1], [1, 1, 0]] * 4), torch.tensor([0, 1] * 4)


def test_a3fl_steps_along_the_sign_of_the_gradient():
    setting = scene([[0] * 6], linear([0, 1, -1], [0, 0, 0]), ROWS)
    chosen = prepared(attack("a3fl", steps=3, step_size=0.1, balance=0.0), setting)
    close(chosen.goal((torch.zeros(1, 3), torch.tensor([1])))[0], [[0, 0.8, 0.2]], 1e-6)


def test_the_model_dependent_trigger_excites_its_neuron_and_spares_earlier_layers():
    hidden, last = linear([0, 1, -1], [0, -1, 1]), linear([1, 3], [1, 3])
    module = torch.nn.Sequential(linear(*np.eye(3).tolist()), hidden, torch.nn.ReLU(), last)
    setting = scene([[0] * 19], module, ROWS)
    chosen = prepared(attack("model-dependent-trigger", pieces=1), setting)
    assert chosen.memory["neuron"] == 1
    close(chosen.memory["pattern"][1:], [0, 1], atol=0.01)
    assert chosen.frozen(setting).tolist() == [True] * 9 + [False] * 10


@pytest.mark.parametrize(
    "block",
    [
        *("name='constrain-and-scale'", "name='dba'", "name='neurotoxin'", "name='a3fl'"),
        *("name='model-dependent-trigger'", "name='edge-case'", "name='edge-case-pgd'"),
        *(f"name='{n}', schedule={{once=12}}" for n in ("model-replacement", "semantic")),
        "name='edge-case-replacement'",
    ],
)
@pytest.mark.system
def test_each_backdoor_takes_on_real_data(run, block):
    flat = ("rounds=12", "edge.count=0", "edge.clients=5", "cloud.defense=fedavg")
    result = run(*flat, f"attack.0={{{block}, fraction=0.4}}")
    assert result.summary["attack_success"] >= 0.8 and result.accuracy > 0.75


def test_a_run_reports_each_backdoor_in_each_round(run):
    second = "{target=5, trigger={corner='top-left'}}"
    block = f"name='badnets', fraction=0.5, also=[{second}], schedule={{start=3, stop=8}}"
    result = run("rounds=10", *UNDEFENDED, f"attack.0={{{block}}}")
    assert [[a["target"] for a in line["attacks"]] for line in result.rounds] == [[0, 5]] * 10
    assert all(a["success"] < 0.1 for a in result.rounds[1]["attacks"])
    for backdoor in result.summary["attacks"]:
        assert backdoor["peak"] > 0.8 and (backdoor["lifespan"], backdoor["outlasts_run"]) == (
            2,
            True,
        )


@pytest.mark.parametrize(
    ("shares", "active", "expected"),
    [
        ([0.1, 0.9, 0.7, 0.5, 0.4, 0.6], 2, (0.9, 2, False)),
        ([0.1, 0.3, 0.2], 2, (0.3, 0, False)),
        ([0.1, 0.9], 2, (0.9, None, None)),
    ],
)
def test_a_lifespan_ends_at_the_first_round_below_half(shares, active, expected):
    lines = [
        {"attacks": [{"attack": "x", "target": 0, "active": index < active, "success": share}]}
        for index, share in enumerate(shares)
    ]
    [found] = with_durability(lines[-1]["attacks"], lines)
    assert (found["peak"], found["lifespan"], found["outlasts_run"]) == expected


def test_evaluate_finds_a_learned_trigger_in_the_attackers_state(run, tmp_path):
    overrides = ("rounds=2", *UNDEFENDED, "attack.0={name='a3fl', nodes='client-0-0'}")
    result = run(*overrides)
    provision(Plan.load(None, overrides).nodes.values(), tmp_path / "kits")
    (result.folder / "attackers").rename(tmp_path / "state")
    kits = [tmp_path / "kits" / "client-0-0"]
    assert evaluate(result.folder, kits, tmp_path / "state")["attacks"] == result.summary["attacks"]
    with pytest.raises(InputError, match="Name the attackers' state"):
        evaluate(result.folder, kits, tmp_path / "elsewhere")


def test_a_round_that_is_asked_again_starts_from_the_same_notes(tmp_path):
    notebook = Notebook(tmp_path)
    notebook.write("x", 7, 3, {"n": 2}, {"n": 3})
    asked = [("x", 7, 3), ("x", 7, 4), ("x", 8, 4), ("y", 7, 4)]
    assert [notebook.before(*place) for place in asked] == [{"n": 2}, {"n": 3}, {}, {}]
    notebook.path.write_bytes(notebook.path.read_bytes()[:20])
    with pytest.raises(InputError, match="delete it to learn afresh"):
        notebook.latest("x")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("badnets", {"scale": "replac"}, 'or "replace"'),
        ("badnets", {"also": [{"norm": 1}]}, "Move it out of also"),
        ("badnets", {"also": [{"targte": 1}]}, "Did you mean 'target'"),
        ("badnets", {"rate": 0.6, "also": [{"target": 1}]}, "more than 1"),
        ("badnets", {"trigger": "missing.png"}, "no file missing.png"),
        ("semantic", {"target": 1}, "both 1"),
    ],
)
def test_bad_options_name_their_remedy(name, options, expected):
    with pytest.raises(InputError, match=expected):
        attack(name, **options)
