"""Each rule on a case that is worked out by hand, or by a plain loop over the paper's steps."""

from itertools import combinations
from statistics import median, pstdev

import numpy as np
import pytest
from rig import Rig, flat
from scipy.optimize import minimize
from scipy.stats import siegelslopes

from edge_server.defenses.statistics import two_means
from hedgerow import aggregate

LINE = [[0, 0], [1, 0], [3, 0], [4.5, 0], [100, 8]]
close = np.testing.assert_allclose


@pytest.mark.parametrize(
    ("name", "matrix", "options", "expected"),
    [
        # The median norm is 2, so the last row becomes (1.2, 1.6).
        ("norm-clip", [[1, 0], [0, 2], [30, 40]], {}, [2.2 / 3, 1.2]),
        ("weak-dp", [[1, 0], [0, 2], [30, 40]], {"bound": 5.0, "sigma": 0.0}, [4 / 3, 2]),
        # 2 * 1 * 3 / 4 rounds down to one update, which is clipped to the next norm, 3.
        ("arc", [[1], [2], [3], [50]], {"f": 1}, [9 / 4]),
        # The pairs are (0, 1), (1, 0) and (10, 1).
        ("nnm", [[0], [1], [10]], {"f": 1}, [6.5 / 3]),
        (["nnm", "median"], [[0], [1], [10]], {"f": 1}, [0.5]),
        # One bucket of all, and buckets of one.
        ([{"name": "bucketing", "size": 5}, "median"], LINE, {}, [21.7, 1.6]),
        ([{"name": "bucketing", "size": 1}, "median"], LINE, {}, [3, 0]),
        # The margins of the signs are 4, 2 and 0.
        ("rlr", [[1, 1, 1], [1, 1, 1], [1, 1, -1], [5, -7, -5]], {"theta": 2}, [2, -1, 1]),
        ("rlr", [[1, 1, 1], [1, 1, 1], [1, 1, -1], [5, -7, -5]], {"theta": 3}, [2, 1, 1]),
        # From zero, the steps are 1, 2 and 2. From 5/3 they are -2/3, 4/3 and 2.
        ("centered-clipping", [[1], [3], [90]], {"tau": 2.0, "iterations": 1}, [5 / 3]),
        ("centered-clipping", [[1], [3], [90]], {"tau": 2.0, "iterations": 2}, [5 / 3 + 8 / 9]),
        # A convex quadrilateral's geometric median is where its diagonals cross.
        ("geometric-median", [[0, 0], [4, 0], [9, 9], [0, 4]], {}, [2, 2]),
        # The main axis is the first, so the far row along the second stays.
        ("dnc", [[0, 0], [1, 0], [-1, 0], [0, 5], [40, 0]], {"f": 1}, [0, 1.25]),
        # Krum picks the first five. The three nearest their median, 2.1, are 1, 2.1 and 4.
        ("bulyan", [[0], [1], [2.1], [4], [8], [500], [-900]], {"f": 1}, [7.1 / 3]),
    ],
)
def test_by_hand(name, matrix, options, expected):
    close(aggregate(name, matrix, **options), expected, rtol=1e-4, atol=1e-6)


def test_weak_dp_adds_the_noise_that_it_is_told():
    assert (
        aggregate("weak-dp", np.ones((3, 10_000)), sigma=0.5, seed=0) - 1
    ).std() == pytest.approx(0.5, rel=0.05)


def test_centered_clipping_starts_from_the_last_aggregate():
    rig = Rig("centered-clipping", flat(0), tau=2.0, iterations=1)
    close(
        [rig.play([[1], [3], [90]]).update[0] for _ in range(2)], [5 / 3, 5 / 3 + 8 / 9], rtol=1e-5
    )


def test_the_geometric_median_minimises_the_sum_of_distances():
    matrix = np.random.default_rng(0).standard_cauchy((9, 5))
    best = minimize(
        lambda point: np.linalg.norm(matrix - point, axis=1).sum(), np.zeros(5), tol=1e-10
    )
    close(aggregate("geometric-median", matrix), best.x, atol=1e-4)


def test_bulyan_follows_the_papers_loop():
    matrix, f = np.random.default_rng(1).standard_cauchy((11, 40)), 2
    left, picked = list(matrix), []

    def score(row):
        distances = sorted(np.sum((row - other) ** 2) for other in left)
        return sum(distances[1 : max(1, len(left) - f - 2) + 1]), np.sum((row - matrix) ** 2)

    while len(picked) < 11 - 2 * f:
        picked.append(left.pop(min(range(len(left)), key=lambda index: score(left[index]))))
    expected = [
        np.mean(sorted(c, key=lambda v, c=c: abs(v - median(c)))[:3]) for c in np.array(picked).T
    ]
    close(aggregate("bulyan", matrix, f=f), expected, atol=1e-5)


def test_after_mixing_a_senders_weight_is_its_share_of_the_accepted_rows():
    outcome = Rig(["nnm", "krum"], flat(0), f=1).play([[0], [1], [2.5], [4.5], [100]])
    assert [ruling.weight for ruling in outcome.rulings.values()] == [0.25] * 4 + [0]
    assert (outcome.update[0], outcome.rulings["4"].reason) == (2, "distance")


def test_fltrust_weighs_by_cosine_and_rescales_to_the_servers_length():
    rig = Rig("fltrust", flat(0, 0), own_update=np.array([2, 0], np.float32))
    # The cosines are 1, 0.6 and -1; the first two become (2, 0) and (1.2, 1.6).
    close(rig.play([[0.1, 0], [30, 40], [-1, 0]]).update, [(2 + 0.72) / 1.6, 0.96 / 1.6], rtol=1e-5)


def test_pefl_weighs_by_the_logit_of_the_correlation_with_the_median():
    matrix = np.random.default_rng(0).normal(np.arange(20), [[1], [3], [6], [9], [1]])
    matrix[4] *= -1
    rho = np.corrcoef(matrix, np.median(matrix, axis=0))[-1, :-1]
    mu = np.maximum(0, np.log((1 + rho) / (1 - rho)) - 0.5)
    assert mu[4] == 0
    close(aggregate("pefl", matrix), mu @ matrix / mu.sum(), atol=1e-4)


def test_foolsgold_shuts_out_twins_and_pardons_their_neighbour():
    # Row 2 has cosine 0.8 with the twins, pardoned to 0.64. The logit of 0.36 plus a half is < 0.
    assert Rig("foolsgold", flat(0, 0, 0)).weights(
        [[1, 0, 0], [2, 0, 0], [4, 3, 0], [0, 0, 1]]
    ) == [0, 0, 0, 1]
    # With cosine 0.7 it is pardoned to 0.49, and weighs ln(0.51 / 0.49) + 0.5 against 1.
    weight = np.log(0.51 / 0.49) + 0.5
    found = Rig("foolsgold", flat(0, 0, 0)).weights(
        [[1, 0, 0], [2, 0, 0], [0.7, 0.51**0.5, 0], [0, 0, 1]]
    )
    close(found, np.array([0, 0, weight, 1]) / (1 + weight), atol=1e-5)


def test_foolsgold_sees_sybils_who_differ_in_each_round_but_not_in_sum():
    rig = Rig("foolsgold", flat(0, 0, 0))
    assert min(rig.weights([[1, 1, 0], [1, -1, 0], [0, 0, 1]])) > 0.3
    assert rig.weights([[1, -1, 0], [1, 1, 0], [0, 0, 1]]) == [0, 0, 1]


def test_contra_lowers_the_reputation_of_aligned_clients_and_asks_them_less():
    rig = Rig("contra", flat(0, 0, 0), k=1, sample=0.5)
    assert rig.weights([[1, 0, 0], [2, 0, 0], [0, 1, 0], [0, 0, 1]]) == [0, 0, 0.5, 0.5]
    assert rig.state["contra#1"]["reputation"] == pytest.approx(
        {"0": 1 / 3, "1": 1 / 3, "2": 1, "3": 1}
    )
    asked = []
    for rig.number in range(1000):
        asked += rig.chain.brief(list("0123"), rig.round())
    assert len(asked) == 2000 and asked.count("0") < asked.count("2") - 40


def test_two_means_finds_the_best_of_all_splits():
    values = np.random.default_rng(0).standard_cauchy((7, 30))
    for column, is_minor, gap in zip(
        values.T, *(part.T for part in two_means(values)), strict=True
    ):
        groups = [list(group) for size in (1, 2, 3) for group in combinations(range(7), size)]
        best = min(
            groups,
            key=lambda g, c=column: c[g].var() * len(g) + np.delete(c, g).var() * (7 - len(g)),
        )
        assert np.flatnonzero(is_minor).tolist() == best
        assert gap == pytest.approx(abs(column[best].mean() - np.delete(column, best).mean()))


def test_auror_drops_who_is_in_the_minority_on_most_wide_splits():
    # Three columns split by more than alpha. Row 0 is in the minority on all, and row 1 on one.
    matrix = [[5, 5, 5, 0], [0, 0, 5, 0.1], [0, 0, 0, 0.1], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert Rig("auror", flat(0, 0, 0, 0), alpha=1.0).weights(matrix) == [0, 0.25, 0.25, 0.25, 0.25]


def test_residual_reweighting_follows_the_papers_loop():
    matrix = np.random.default_rng(0).standard_cauchy((7, 12)).astype(np.float32).astype(float)
    totals, corrected = np.zeros(7), matrix.copy()
    for values, column in zip(matrix.T, corrected.T, strict=True):
        ranks = values.argsort().argsort()
        line = median(values) + siegelslopes(values, ranks).slope * (ranks - 3)
        errors = np.abs(values - line) / (1.4826 * (1 + 5 / 6) * median(abs(values - line)) + 1e-7)
        leverage = 1 / 7 + (ranks - 3) ** 2 / 28
        trust = np.minimum(
            1, 2 * np.sqrt(2 / 7) * np.sqrt(1 - leverage) / np.maximum(errors, 1e-12)
        )
        column[trust < 0.1] = line[trust < 0.1]
        totals += trust * pstdev(trust)
    assert (corrected != matrix).any()
    close(
        aggregate("residual-reweighting", matrix),
        totals**2 @ corrected / (totals**2).sum(),
        atol=1e-4,
    )


def test_signguard_drops_by_length_and_by_the_shares_of_signs():
    rows = [[1] * 8 + [-1] * 2] * 4 + [[10] * 8 + [-10] * 2, [-1] * 8 + [1] * 2, [2] * 8 + [-2] * 2]
    outcome = Rig("signguard", flat(*[0] * 10), sample=1.0).play(rows)
    assert [ruling.reason for ruling in outcome.rulings.values()][4:] == [
        "norm",
        "signs",
        "accepted",
    ]
    close(outcome.update, rows[0], rtol=1e-6)


def test_alignins_drops_by_angle_to_the_model_and_by_agreement_of_signs():
    # All but row 3 are at right angles to the model, and all but row 4 have the majority's signs.
    rows = [[0, 3, 2], [0, 3, 2], [0, 6, 4], [1, 3, 2], [0, -3, -2]]
    outcome = Rig("alignins", flat(1, 0, 0), top=0.6).play(rows)
    assert [ruling.reason for ruling in outcome.rulings.values()][2:] == [
        "accepted",
        "angle",
        "signs",
    ]
    close(outcome.update, [0, 3, 2], rtol=1e-6)


def test_ariba_drops_the_client_with_most_of_the_odd_kernels():
    matrix = np.random.default_rng(0).normal(0, 1, (10, 20, 9))
    matrix[4] *= 6
    model = {"conv": np.zeros((20, 1, 3, 3), np.float32)}
    rulings = Rig("ariba", model, gamma=0.1).play(matrix.reshape(10, -1)).rulings
    assert [name for name, ruling in rulings.items() if not ruling.weight] == ["4"]
    assert sum(ruling.score for ruling in rulings.values()) == 20


def test_pca_filter_drops_a_minority_that_stands_apart_and_nobody_otherwise():
    rng, model = np.random.default_rng(0), {"out": np.zeros((3, 20), np.float32)}
    attacked, calm = Rig("pca-filter", model), Rig("pca-filter", model)
    for drift in (0, 30, -30):
        matrix = rng.normal(drift, 1, (10, 60))
        calm_weights = calm.weights(matrix)
        matrix[:3, 20:40] += 4
        weights = attacked.weights(matrix)
    assert min(calm_weights) > 0 and [weight > 0 for weight in weights] == [False] * 3 + [True] * 7
