"""Rules that ByzFL also has give its results."""

import numpy as np
import pytest

from hedgerow import aggregate

pytestmark = pytest.mark.system


@pytest.mark.parametrize("seed", range(5))
def test_agreement_with_byzfl(seed):
    import byzfl

    matrix = np.random.default_rng(seed).standard_t(2, (13, 200)) * np.arange(1, 14)[:, None]
    pairs = [
        (aggregate("geometric-median", matrix), byzfl.GeometricMedian(1e-9, 500)(matrix)),
        (
            aggregate("centered-clipping", matrix, tau=90.0),
            byzfl.CenteredClipping(L=3, tau=90.0)(matrix),
        ),
        (aggregate("norm-clip", matrix, bound=90.0), byzfl.Clipping(90.0)(matrix.copy()).mean(0)),
        (
            aggregate(["arc", "nnm", "trimmed-mean"], matrix, f=3),
            byzfl.TrMean(3)(byzfl.NNM(3)(byzfl.ARC(3)(matrix.copy()))),
        ),
    ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
