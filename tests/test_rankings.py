"""Rankings on the wire, and the votes on them."""

import json
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import Rig, flat
from scenes import attack, crafted, linear, scene
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity

from common.protocol.arrays import Unfit, read_like, to_record
from common.protocol.compression import SparseRankingCodec
from common.protocol.ranking_bits import pack_bits, pack_ranking, unpack_bits, unpack_ranking
from common.training.edge_popup import RankedNetwork
from common.training.ranking import RANKING, order_of
from common.training.trainer import Recipe, Trainer
from edge_server.defenses.feddiscrete.contribution import by_dissent, by_similarity
from edge_server.defenses.updates import Sender, Updates
from hedgerow import aggregate

KEY = f"w{RANKING}"


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1))
def test_the_fast_order_is_a_stable_argsort(values):
    assert order_of(np.float32(values)).tolist() == np.argsort(values, kind="stable").tolist()


@pytest.mark.parametrize("size", [1, 2, 3, 8, 255, 256, 257, 513, 70_001])
def test_a_ranking_comes_back_whole_from_fewer_bits_than_a_list(size):
    positions = np.random.default_rng(size).permutation(size).astype(np.float32)
    packed, width = pack_ranking(positions), int(np.ceil(np.log2(size)))
    assert np.array_equal(unpack_ranking(packed, size), positions)
    assert size < 255 or 8 * len(packed) < size * width
    assert np.array_equal(unpack_bits(pack_bits(positions, width), size, width), positions)


@given(st.binary(max_size=6), st.integers(1, 9))
def test_any_bytes_give_a_permutation_or_a_refusal(data, size):
    record = to_record(model := {KEY: np.arange(size, dtype=np.float32)})
    record[KEY].data = data
    try:
        assert sorted(read_like(record, model)[KEY]) == list(range(size))
    except Unfit as error:
        assert error.reason == "ranking"


def test_what_is_no_permutation_is_refused():
    for halves in ([0, 0, 0, 1, 2], [0, 0, 1, 2, 2], [0, 0, 1, 1, 3]):
        with pytest.raises(ValueError, match="not a permutation"):
            unpack_ranking(b"\0" + pack_bits(np.array(halves), 2), 5)
    as_floats = to_record({"w": np.arange(5, dtype=np.float32)})
    as_floats[KEY] = as_floats.pop("w")
    with pytest.raises(Unfit, match="not packed"):
        read_like(as_floats, {KEY: np.zeros(5, np.float32)})


def test_a_sparse_ranking_keeps_its_top_and_names_each_weight_once():
    base, own = np.float32([0, 1, 2, 3, 4]), np.float32([4, 0, 3, 1, 2])
    codec = SparseRankingCodec(0.4, {KEY: base})
    assert (codec.expand(codec.compress(own - base), base.copy()) + base).tolist() == [
        4,
        0,
        3,
        0,
        0,
    ]
    for packed in (pack_bits(np.array([1, 1]), 3), pack_bits(np.array([1, 5]), 3), b""):
        with pytest.raises(Unfit):
            codec.expand(packed, base.copy())


def test_the_vote_sums_positions_and_not_rankings():
    # Positions: (1, 2, 0, 3), (0, 3, 1, 2) and (3, 1, 0, 2), which sum to (4, 6, 1, 7).
    assert aggregate("frl", [[2, 0, 1, 3], [0, 2, 3, 1], [2, 1, 3, 0]]).tolist() == [2, 0, 1, 3]
    with pytest.raises(ValueError, match=r"Rows \[1\] are no rankings"):
        aggregate("frl", [[0, 1], [1, 1]])


def test_a_tied_vote_keeps_the_order_that_was_sent():
    assert not Rig("frl", flat(2, 0, 1)).play([[0, 1, 2], [2, 1, 0]]).update.any()


def test_dissent_counts_in_the_worst_class_and_fades():
    # Each honest voter differs from the majority in 2 of 16; the last in 8, in one class.
    masks = np.zeros((5, 2, 16), bool)
    for voter in range(5):
        masks[voter, :, 2 * voter : 2 * voter + 2] = True
    calm, history = masks.copy(), {}
    masks[4, 1, 8:] = True
    trust, scores = by_dissent(masks, "abcde", history)
    np.testing.assert_allclose([scores, trust], [[1, 1, 1, 1, 1.9], [1, 1, 1, 1, 0.2]])
    assert by_dissent(masks, "abcde", history)[0][4] == 0
    assert [by_dissent(calm, "abcde", history)[0][4] == 1 for _ in range(4)] == [0, 0, 0, 1]


def test_nobody_loses_trust_where_each_dissents_in_a_class_of_its_own():
    masks, history = np.eye(10, dtype=bool)[:, :, None].repeat(16, axis=2), {}
    for _ in range(5):
        assert by_dissent(masks, "abcdefghij", history)[0].tolist() == [1] * 10


@pytest.mark.parametrize("is_literal", [True, False])
def test_the_papers_contribution_follows_its_algorithm(is_literal):
    def plane(rows):
        scores = PCA(2).fit_transform(rows)
        return scores * [np.sign(max(column, key=abs)) for column in scores.T]

    rng, history, total = np.random.default_rng(0), {}, 0
    for changes in rng.normal(0, 1, (3, 8, 30)):
        reduced = plane(cosine_similarity(changes))
        own = plane(changes) if is_literal else reduced
        total += cosine_similarity(own, [np.median(reduced, axis=0)])[:, 0]
        trust, _ = by_similarity(changes, "abcdefgh", history, is_literal)
    shifted = total - np.percentile(total, 25)
    np.testing.assert_allclose(trust, np.maximum(shifted / shifted.max(), 0))


def test_the_cloud_scores_forwarded_clients_and_their_edge_obeys():
    model, settings = flat(*range(64)), {"lr": 0.1, "weight_decay": 0.01}
    cloud, edge = Rig("feddiscrete", model), Rig("feddiscrete", model)
    usual, contrary = (np.packbits(np.arange(64) // 32 == half).tobytes() for half in (1, 0))
    senders = [
        Sender("e0", forwarded={"a": contrary, "b": usual}),
        Sender("e1", forwarded={"c": usual, "d": usual}),
    ]
    rulings = cloud.chain.defend(Updates(np.zeros((2, 64), "f4"), senders), cloud.round()).rulings
    assert [rulings[name].weight for name in ("e0", "e1")] == pytest.approx([1 / 3, 2 / 3])
    told = cloud.chain.brief(["e0"], cloud.round())["e0"]
    assert json.loads(told["client-trust"]) == {"a": 0, "b": 1}
    round = replace(edge.round(), from_parent=told, settings=settings)
    assert edge.chain.brief(["a", "b"], round) == {
        "a": {"lr": 0.2, "weight_decay": 0.005},
        "b": settings,
    }
    rows = np.float32([63 - 2 * np.arange(64), np.zeros(64)])
    outcome = edge.chain.defend(Updates(rows, [Sender("a"), Sender("b")]), round)
    assert outcome.rulings["a"].reason == "contribution" and not outcome.update.any()
    assert [mask.tobytes() for mask in round.to_parent.values()] == [contrary, usual]


def on_rankings(honest, **more):
    network = RankedNetwork(linear([0] * len(honest[0])), "cpu", 0.5, 0)
    base = network.layout.vector(network.initial)
    trainer = Trainer(network, Recipe())
    return scene(np.float32(honest) - base, model=network.initial, trainer=trainer, **more), base


def test_reverse_ranking_turns_the_colluders_vote_over():
    setting, base = on_rankings([[1, 2, 0, 3], [0, 3, 1, 2], [3, 1, 0, 2]])
    assert (crafted(attack("reverse-ranking"), setting) + base).tolist() == [2, 1, 3, 0]


def test_vem_finds_the_best_order_of_the_weights_in_reach():
    honest = np.array([[0, 1, 3, 2, 4, 6, 5, 7], [0, 1, 2, 4, 3, 5, 6, 7]])
    setting, base = on_rankings(honest, colluders=2, senders=12)
    sent = np.array([crafted(attack("vem"), setting, name) + base for name in "ab"])
    # Ten honest votes sum to (0, 10, 25, 30, 35, 55, 55, 70). Two can move 14 from the cut, 35.
    reach, rest = [2, 3, 4], [0, 1, 5, 6, 7]
    assert np.array_equal(sent[:, rest], honest[:, rest])

    def distance(rows):
        return np.linalg.norm(np.sum(rows, axis=0) - honest[:, reach].sum(axis=0))

    best = max(product(*(permutations(own[reach]) for own in honest)), key=distance)
    assert np.array_equal(sent[:, reach], best)
