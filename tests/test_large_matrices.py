"""The threaded and compiled paths, which only large matrices take, against plain forms."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from common import cores
from common.config.errors import InputError
from edge_server.defenses import kernels, matrix, statistics
from edge_server.defenses.updates import Sender, Updates
from hedgerow import aggregate

WIDTH = 3001


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(matrix, "_LARGE", 1 << 12)
    monkeypatch.setattr(matrix, "BLOCK_VALUES", 1 << 10)
    monkeypatch.setattr(cores, "usable_cores", lambda: 3)


def awkward(kind, rows):
    rng = np.random.default_rng(rows)
    values = rng.standard_normal((rows, WIDTH), np.float32)
    if kind == "ties":
        values = values.round()
        values[1] = values[0]
    elif kind == "near-equal":
        values = 100 * values[0] + values / 100
    elif kind == "huge":
        values[[0, -1]] = np.sign(values[[0, -1]]) * np.float32(3e38)
    elif kind == "strided":
        values = np.asfortranarray(values)
    return values


def test_the_network_sorts_any_number_of_rows():
    rng = np.random.default_rng(0)
    for rows in range(1, 201):
        block = rng.integers(-rows, rows, (rows, 2 * rows + 1)).astype(np.float32)
        assert np.array_equal(kernels.sorted_columns(block), np.sort(block, axis=0))


@pytest.mark.parametrize("rows", [11, 20, 203])
@pytest.mark.parametrize("kind", ["ties", "near-equal", "huge", "strided"])
def test_rules_equal_their_plain_forms(kind, rows):
    values, f = awkward(kind, rows), 2
    exact = values.astype(np.float64)
    distances = cdist(exact, exact, "sqeuclidean")
    found = Updates(values, [Sender(str(row)) for row in range(rows)]).squared_distances()
    np.testing.assert_allclose(found, distances, rtol=1e-5)
    scores = np.sort(distances)[:, 1 : rows - f - 1].sum(axis=1)
    best, nearest = np.argsort(scores, kind="stable"), np.argsort(distances, kind="stable")
    mixed = [exact[row[: rows - f]].mean(axis=0) for row in nearest]
    expected = {
        ("median",): np.median(exact, axis=0),
        ("trimmed-mean",): np.sort(exact, axis=0)[f:-f].mean(axis=0),
        ("krum",): exact[best[0]],
        ("multi-krum",): exact[best[: rows - f]].mean(axis=0),
        ("nnm", "median"): np.median(mixed, axis=0),
    }
    for chain, plain in expected.items():
        np.testing.assert_allclose(aggregate(chain, values, f=f), plain, rtol=3e-6, atol=1e-5)


@pytest.mark.parametrize("name", ["fedavg", "bulyan", "geometric-median", "pefl"])
def test_neither_the_size_of_blocks_nor_the_cores_change_a_result(name, monkeypatch):
    values = awkward("plain", 13) + np.sin(np.arange(WIDTH), dtype=np.float32)
    on_three = aggregate(name, values)
    monkeypatch.setattr(cores, "usable_cores", lambda: 1)
    assert np.array_equal(aggregate(name, values), on_three)
    monkeypatch.undo()
    np.testing.assert_allclose(aggregate(name, values), on_three, atol=1e-5)


@pytest.mark.parametrize("name", ["foolsgold", "auror", "pca-filter", "ariba"])
def test_a_wide_layer_is_judged_the_same_in_pieces(name, monkeypatch):
    values = awkward("plain", 14)
    values[:3, :900] += 30
    whole = aggregate(name, values)
    assert not np.allclose(whole, values.mean(axis=0), atol=0.01)
    for module in ("statistics", "pca_filter", "ariba"):
        monkeypatch.setattr(f"{statistics.__package__}.{module}.BLOCK_VALUES", 1 << 9)
    np.testing.assert_allclose(aggregate(name, values), whole, atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["fedavg", "krum", "median", "dnc", "partfedavg"])
def test_one_bad_value_is_refused_however_a_rule_first_reads_the_matrix(name, bad):
    values = awkward("plain", 9)
    values[4, -1] = bad
    with pytest.raises(InputError, match=r"Rows \[4\] are not finite"):
        aggregate(name, values)
