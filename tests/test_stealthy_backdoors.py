"""The backdoors that imitate clean training: each takes, and each does what hides it."""

import numpy as np
import pytest
import torch
from scenes import attack, prepared, scene, turn
from torch import nn

from client.attacks.probing import features_and_logits
from client.attacks.training import train_poisoned
from common.config.errors import InputError
from common.config.schema import TrainSettings
from hedgerow.plan import Plan


def setting(**more):
    """A trained model of three classes, of which the last hidden neuron is dead."""
    torch.manual_seed(0)
    labels = torch.arange(90) % 3
    inputs = (torch.rand(90, 1, 6, 6) + torch.rand(3, 1, 6, 6)[labels]) / 2
    module = nn.Sequential(nn.Flatten(), nn.Linear(36, 12), nn.ReLU(), nn.Linear(12, 3))
    module[1].bias.data[-1] = -99
    settings = TrainSettings(steps=5, lr=0.05)
    first = scene(module=module, data=(inputs, labels))

    def trained(start, settings, seed):
        return first.trainer.train(start, first.samples["a"], settings, (seed,))[0]

    model = trained(first.model, TrainSettings(steps=40, optimizer="adam", lr=0.02), 0)
    difference = first.trainer.network.layout.difference
    honest = [difference(trained(model, settings, seed), model) for seed in range(4)]
    return scene(honest, module, (inputs, labels), **{"model": model, "settings": settings} | more)


@pytest.mark.parametrize("name", ["iba", "pfedba", "mirage", "layer-attack", "3dfed", "chameleon"])
@pytest.mark.system
def test_each_takes_on_real_data(run, name):
    flat = ("rounds=8", "edge.count=0", "edge.clients=5", "cloud.defense=fedavg")
    result = run(*flat, f"attack.0={{name='{name}', fraction=0.4}}")
    assert result.summary["attack_success"] >= 0.8 and result.accuracy > 0.75


def test_iba_gives_each_input_its_own_trigger_within_a_shrinking_bound():
    now, memory, largest = setting(), {}, []
    for _ in range(3):
        iba = prepared(attack("iba", bound=0.2, decay=0.5, last_bound=0.08), now, memory)
        changes = iba.stamped(now.data) - now.data[0]
        largest.append(float(changes.abs().max() / np.ptp(memory["range"])))
    np.testing.assert_allclose(largest, [0.2, 0.1, 0.08], rtol=0.05)
    assert len(changes.unique(dim=0)) == len(changes)


def test_pfedba_brings_the_poisoned_gradient_nearer_to_the_clean_one():
    def gap(steps):
        now = setting()
        chosen = prepared(attack("pfedba", loss_steps=0, steps=steps, trigger={"size": 5}), now)
        return chosen.gradient_gap(chosen.stamped(now.data), now.data).item()

    assert gap(20) < gap(0) / 2


def test_mirage_moves_triggered_features_among_the_targets():
    def distance(steps):
        now = setting()
        chosen = prepared(attack("mirage", steps=steps, trigger={"size": 5}), now)
        logits, (inputs, labels) = chosen.network.function(now.model), now.data
        genuine, triggered = (
            features_and_logits(chosen.network, logits, batch)[0].mean(dim=0)
            for batch in (inputs[labels == 0], chosen.goal(now.data)[0])
        )
        return (genuine - triggered).norm()

    assert distance(20) < distance(1) / 2


def test_layer_attack_finds_the_critical_layers_and_is_honest_in_the_rest():
    now = setting()
    chosen = prepared(attack("layer-attack"), now)
    spans = chosen.network.layout.spans
    gains = dict(zip(spans, (0.3, 0.01, 0.68, 0.01), strict=True))

    def judge(model):
        success = sum(gains[key] * model[key] for key in spans)
        return success, 1 - success

    found = chosen.critical_layers(dict.fromkeys(spans, 0), dict.fromkeys(spans, 1), judge)
    assert found == ["3.weight", "1.weight"]
    sent = chosen.shape(np.full_like(now.mean, 7), turn(now))
    assert 0 < (sent == 7).mean() < 1 and ((sent == 7) | (sent == now.mean)).all()


@pytest.mark.parametrize(("is_accepted", "decoys"), [(True, 0), (False, 1)])
def test_3dfed_masks_cancel_and_its_indicators_tell_it_when_to_send_a_decoy(is_accepted, decoys):
    def sent(now):
        chosen = prepared(attack("3dfed"), now, memory)
        return np.stack([chosen.shape(None, turn(now, name, "abc")) for name in "abc"])

    first, memory = setting(colluders=3), {}
    layout, updates = first.trainer.network.layout, sent(first)
    heads = updates[:, layout.spans["3.weight"]].reshape(3, 3, 12)[..., :-1]
    assert not np.ptp(heads[:, 0], axis=0).any() and np.ptp(heads[:, 1:], axis=0).all()
    masked = prepared(attack("3dfed"), first)._masked(first.mean, 3, first)
    np.testing.assert_allclose(masked.mean(axis=0), first.mean, atol=1e-6)
    aggregate = np.concatenate([first.honest, updates[: 3 * is_accepted]]).mean(axis=0)
    second = setting(colluders=3, round=2, model=layout.apply(first.model, aggregate))
    # A decoy is an honest update but for its wild weight and its indicator.
    assert ((sent(second) != second.honest[0]).sum(axis=1) == 2).sum() == decoys


def test_chameleon_trains_the_features_and_then_the_last_layer_alone():
    now = setting()
    models = [
        train_poisoned(chosen, turn(now), now.model, now.samples["a"])[0]
        for chosen in (prepared(attack("chameleon", head_effort=e), now) for e in (1, 2))
    ]
    assert (models[0]["1.weight"] == models[1]["1.weight"]).all()
    assert (models[0]["1.weight"] != now.model["1.weight"]).any()
    assert (models[0]["3.weight"] != models[1]["3.weight"]).any()
    # Of two equal samples and two opposite ones, only the last two are far from their peer.
    features, labels = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, -1]]), torch.tensor([0, 0, 1, 1])
    loss = attack("chameleon", pull=3).contrastive_loss(features, labels)
    np.testing.assert_allclose(loss, (1 / 0.07 + np.log(2)) / 4, rtol=1e-4)


def test_those_that_need_weights_are_refused_on_rankings():
    with pytest.raises(InputError, match="it attacks weights"):
        Plan.load(None, ["edge.defense=frl", "cloud.defense=frl", "attack.0.name=3dfed"])
