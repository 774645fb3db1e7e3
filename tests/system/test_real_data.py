"""Training on real data sets, where HEDGEROW_DATA_DIR already holds them. Nothing is downloaded."""

import pytest
from support import ROOT, UNDEFENDED, needs_data

pytestmark = pytest.mark.system

ARENA = ROOT / "examples" / "arena.toml"


def test_siren_holds_on_fashion_mnist_where_fedavg_falls(run):
    needs_data("FashionMNIST")
    overrides = ("rounds=8", "task.partition=iid", "attack.0.fraction=0.8")
    result = run(*overrides, "edge.defense=siren", "cloud.defense=siren", file=ARENA)
    assert result.accuracy > 0.68 and result.summary["banned"] == result.summary["attackers"]
    assert run(*overrides, *UNDEFENDED, file=ARENA).accuracy < 0.3


def test_hedge_stops_a_backdoor_on_skewed_fashion_mnist(run):
    needs_data("FashionMNIST")
    attack = ("rounds=12", "edge.count=0", "attack.0.name=constrain-and-scale")
    assert run(*attack, *UNDEFENDED, file=ARENA).summary["attack_success"] > 0.7
    result = run(*attack, file=ARENA)
    assert result.summary["attack_success"] < 0.15 and result.accuracy > 0.68


def test_a_majority_cannot_keep_hedge_rolling_back_to_an_untrained_model(run):
    needs_data("FashionMNIST")
    result = run("seed=100", "rounds=22", "edge.count=0", "attack.0.fraction=0.8", file=ARENA)
    assert result.accuracy > 0.5 and result.summary["banned"] == result.summary["attackers"]


def test_mnist_trains(run):
    needs_data("MNIST")
    assert run("task.dataset=mnist", "task.model=cnn", "train.lr=0.02", "rounds=3").accuracy > 0.85


def test_cifar10_trains_as_an_image_folder(run):
    folder = needs_data("cifar10-jpeg")
    overrides = ("task.model=small-cnn", "task.root_size=200", "train.lr=0.02", "rounds=8")
    assert run(f"task.dataset={folder}", *overrides).accuracy > 0.33
