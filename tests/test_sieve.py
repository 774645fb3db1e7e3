import numpy as np
import pytest
import torch
from torch import nn

from common.training.network import Network
from common.training.sieve import Sieve, sieves_of
from common.training.taps import Tap, listen, tappable


def test_the_sieve_leaves_what_no_clean_input_explains():
    # Two inputs along the first axis: C = 8, and the ridge is 2 rows x a mean variance of 2.
    tap = Tap([np.array([[2.0, 0], [-2, 0]])], [np.ones((2, 1))])
    sieve = Sieve(tap, 0, np.random.default_rng(0))
    changes = np.array([[[3, 0]], [[0, 3]]], np.float32)
    np.testing.assert_allclose(sieve.explained(changes), [[[2, 0]], [[0, 0]]], atol=1e-4)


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


def test_sieves_stay_bounded_on_a_wide_model():
    layers = [nn.Linear(3000, 100), *(nn.Linear(100, 100) for _ in range(8)), nn.Linear(100, 500)]
    network, rng = Network(nn.Sequential(*layers)), np.random.default_rng(0)
    sieves = sieves_of(network, network.initial, [(torch.randn(20, 3000), torch.arange(20))], rng)
    assert len(sieves) == 6 and "9.weight" in sieves
    assert max(sieve.coordinates.size for sieve in sieves.values()) <= 64 * 2048
