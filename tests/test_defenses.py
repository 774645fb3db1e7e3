import numpy as np
import pytest
from flwr.app import ArrayRecord, MetricRecord, RecordDict
from flwr.serverapp.strategy.multikrum import select_multikrum
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean
from support import ROOT

from common.config.errors import RunError
from hedgerow import aggregate

ROBUST = ["median", "trimmed-mean", "krum", "multi-krum", "flame", "bulyan", "geometric-median"]
ROBUST += ["centered-clipping", "dnc", "signguard", "norm-clip", "weak-dp", "residual-reweighting"]
LINE = np.array([[0, 0], [1, 0], [3, 0], [4.5, 0], [100, 8]])

matrices = st.builds(
    lambda rows, columns, seed: (
        np.random.default_rng(seed).normal(1, 1, (rows, columns)).astype("f")
    ),
    st.integers(5, 12),
    st.sampled_from([7, 300, 30_011]),
    st.integers(0, 1000),
)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fedavg", {}, [21.7, 1.6]),
        ("fedavg", {"samples": [4, 2, 2, 2, 10]}, [50.85, 4]),
        ("median", {"f": 2}, [3, 0]),
        ("trimmed-mean", {"beta": 0.2}, [8.5 / 3, 0]),
        ("trimmed-mean", {"f": 2}, [3, 0]),
        # With two neighbours the scores are 10, 5, 6.25, 14.5 and a great deal.
        ("krum", {"f": 1}, [1, 0]),
        ("multi-krum", {"f": 1, "m": 2}, [2, 0]),
        ("multi-krum", {"f": np.int64(1)}, [2.125, 0]),
        # Multi-Krum drops the last row, and the median of four is the mean of the middle two.
        (["multi-krum", "median"], {"f": 1}, [2, 0]),
    ],
)
def test_values_worked_out_by_hand(name, options, expected):
    np.testing.assert_allclose(aggregate(name, LINE, **options), expected, rtol=1e-6)


def test_flame_keeps_the_majority_direction_and_clips_to_the_median_of_all_norms():
    matrix = [[1, 0], [2, 0], [10, 0], [0, 3], [-4, 0]]
    np.testing.assert_allclose(aggregate("flame", matrix, noise=0), [(1 + 2 + 3) / 3, 0], rtol=1e-6)


def test_flames_noise_follows_the_median_norm_and_the_seed():
    matrix = np.ones((5, 10_000))
    noisy = aggregate("flame", matrix, noise=0.01, seed=1)
    assert (noisy - 1).std() == pytest.approx(0.01 * 100, rel=0.05)
    assert np.array_equal(noisy, aggregate("flame", matrix, noise=0.01, seed=1))
    assert not np.array_equal(aggregate("flame", matrix), aggregate("flame", matrix))


@given(matrices)
def test_rules_agree_with_numpy_scipy_and_flower(matrix):
    np.testing.assert_allclose(aggregate("median", matrix), np.median(matrix, axis=0), atol=1e-6)
    trimmed = aggregate("trimmed-mean", matrix, beta=0.3)
    np.testing.assert_allclose(trimmed, trim_mean(matrix, 0.3, axis=0), atol=1e-5)
    replies = [RecordDict({"a": ArrayRecord([row]), "m": MetricRecord()}) for row in matrix]
    chosen = [reply["a"]["0"].numpy() for reply in select_multikrum(replies, 1, 3)]
    ours = aggregate("multi-krum", matrix, f=1, m=3)
    np.testing.assert_allclose(ours, np.mean(chosen, axis=0), atol=1e-5)


@pytest.mark.parametrize("name", ["fedavg", *(n for n in ROBUST if n != "weak-dp")])
@pytest.mark.parametrize("value", [0, 1e-42, 2.5])
def test_identical_updates_give_themselves(name, value):
    result = aggregate(name, np.full((7, 4), value))
    np.testing.assert_allclose(result, np.full(4, value), rtol=0.02, atol=1e-43)


@pytest.mark.parametrize("name", ROBUST)
def test_one_absurd_update_is_ignored(name):
    matrix = np.random.default_rng(0).normal(1, 0.01, (7, 50))
    matrix[2] = 3e38
    np.testing.assert_allclose(
        aggregate(name, matrix, seed=0), np.ones(50), atol=0.25 if name == "weak-dp" else 0.1
    )


def test_krum_tells_near_equal_updates_apart():
    matrix = (100 + LINE[:, :1] * np.full(5000, 1e-4)).astype(np.float32)
    assert np.array_equal(aggregate("krum", matrix, f=1), matrix[1])


@pytest.mark.parametrize(
    ("name", "matrix", "options", "expected"),
    [
        ("median", [[1, 2], [np.nan, 0]], {}, r"Rows \[1\] are not finite"),
        ("fedavg", [[np.inf, -np.inf]], {}, "not finite"),
        ("fedavg", [[1e300]], {}, "not finite in float32"),
        ("median", [1, 2], {}, "shape"),
        ("median", np.empty((0, 3)), {}, "shape"),
        ("fedavg", LINE, {"samples": [1, 1, 1, 1, -1]}, "positive"),
        ("krum", LINE[:2], {}, "at least 3"),
        ("krum", LINE, {"f": 4}, "at least 6"),
        ("trimmed-mean", LINE, {"f": 3}, "at least 7"),
        ("trimmed-mean", LINE, {"bta": 0.1}, "Did you mean 'beta'"),
        ("siren", LINE, {}, "root set"),
        ("bulyan", LINE, {"f": 1}, "at least 7"),
        (["bucketing", "krum"], LINE[:4], {}, "krum needs at least 3 updates a round, and gets 2"),
        (["nnm", "foolsgold"], LINE, {}, "Put foolsgold first"),
    ],
)
def test_aggregate_refuses(name, matrix, options, expected):
    with pytest.raises(ValueError, match=expected):
        aggregate(name, matrix, **options)


def test_a_users_own_defense_stops_a_users_own_attack(run):
    own = ROOT / "examples" / "own_methods.py"
    common = ("rounds=4", "cloud.defense=fedavg", f"attack.0.name={own}:Shuffle")
    assert run(*common, "edge.defense=fedavg").accuracy < 0.6
    defended = run(*common, f"edge.defense={own}:ShortestHalf")
    assert defended.accuracy > 0.9
    assert set(defended.reasons(defended.summary["attackers"][0])) == {"long"}


def test_an_entry_point_adds_a_defense(tmp_path, monkeypatch):
    info = tmp_path / "plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[hedgerow.defenses]\nshort = own_methods:ShortestHalf\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    np.testing.assert_allclose(aggregate("short", LINE, keep=0.25), [0.5, 0])


def test_with_too_few_sound_replies_the_model_stays(run):
    result = run(
        "rounds=2",
        "edge.clients=3",
        "edge.defense=krum",
        "attack.0={name='non-finite', fraction=0.33}",
    )
    assert "edge-0: kept the model: krum needs 3 updates, got 2" in result.rounds[0]["notes"]
    assert set(result.reasons("edge-0")) == {"no-update"}
    assert result.rounds[0]["accuracy"] == result.rounds[1]["accuracy"] < 0.3


def test_a_faulty_defense_at_an_edge_stops_the_run(run, tmp_path):
    path = tmp_path / "faulty.py"
    path.write_text(
        "import hedgerow\n"
        "class Faulty(hedgerow.Defense):\n"
        "    def defend(self, updates, round): return hedgerow.Decision([1.0])"
    )
    with pytest.raises(RunError, match=r"edge-0 failed.*must be 4 finite numbers"):
        run(f"edge.defense={path}:Faulty")
