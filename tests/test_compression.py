import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from hypothesis import given
from hypothesis import strategies as st
from support import UNDEFENDED

from common.link.flower_private import allow_messages
from common.protocol.arrays import Unfit, to_record
from common.protocol.compression import Codec
from common.protocol.packing import packing

CODECS = [Codec(None), Codec(0.2), Codec(0.01), Codec(0.2, True), Codec(0.01, True)]


def through(codec, update):
    return codec.expand(codec.compress(update), np.empty_like(update))


@given(
    size=st.integers(1, 5000), scale=st.sampled_from([0, 1e-42, 1e-3, 1e37]), seed=st.integers(0, 9)
)
def test_codes_are_within_half_a_step_and_top_k_keeps_the_largest(size, scale, seed):
    update = (np.random.default_rng(seed).standard_normal(size) * scale).astype(np.float32)
    step = np.abs(update).max() / 250 + 1e-43
    assert np.abs(through(Codec(None), update) - update).max() <= step
    for share in (0.2, 0.01):
        sparse, largest = through(Codec(share), update), np.sort(np.abs(update))[::-1]
        count = int(np.ceil(round(share * size, 9)))
        assert np.count_nonzero(sparse) <= count
        np.testing.assert_allclose(
            np.sort(np.abs(sparse))[::-1][:count], largest[:count], atol=step
        )
        assert (np.sign(through(Codec(share, True), update)) * np.sign(update) >= 0).all()


@pytest.mark.parametrize("codec", CODECS)
def test_a_broken_update_stays_broken_and_a_wrong_size_is_refused(codec):
    update = np.ones(3000, np.float32)
    for wrong in (b"", codec.compress(update)[:-1], codec.compress(update) + b"0"):
        with pytest.raises(Unfit):
            codec.expand(wrong, update.copy())
    for value in (np.nan, np.inf):
        update[7] = value
        assert not np.isfinite(through(codec, update)).all()


def test_what_top_k_leaves_out_is_sent_later():
    allow_messages()
    update, memory = np.linspace(0.1, 1, 10, dtype=np.float32), {}
    app = packing(
        lambda m, _: Message(RecordDict({"a": to_record({"w": update})}), reply_to=m), memory
    )
    config = ConfigRecord({"compression": "top-k", "top_k": 0.2, "exact-keys": []})
    request = Message(
        RecordDict({"arrays": to_record({"w": update * 0}), "config": config}), 1, "train"
    )
    replies = [app(request, None).content["hedgerow"]["packed"] for _ in range(50)]
    total = sum(Codec(0.2).expand(packed, update.copy()) for packed in replies)
    np.testing.assert_allclose(total + memory["unsent"], 50 * update, rtol=1e-4)
    assert total.min() > 1


@pytest.mark.parametrize(
    ("compression", "defense", "saving"),
    [("8-bit", "siren", 3.8), ("top-k", "siren", 15), ("top-k", "median", 10)],
)
@pytest.mark.system
def test_defenses_hold_on_compressed_updates(run, compression, defense, saving):
    settings = ("rounds=10", f"edge.defense={defense}", f"cloud.defense={defense}")
    plain, packed = run(*settings), run(*settings, f"train.compression={compression}")
    assert packed.accuracy > plain.accuracy - 0.03
    assert packed.summary["banned"] == plain.summary["banned"]
    sizes = [result.summary["uplink_bytes"]["client_to_edge"] for result in (plain, packed)]
    assert sizes[0] > saving * sizes[1]


def test_attacks_act_before_the_compression(run):
    packed = ("rounds=4", "train.compression=top-k", *UNDEFENDED)
    assert run(*packed).accuracy < 0.4
    result = run(*packed, "attack.0.name=non-finite")
    assert set(result.reasons(result.summary["attackers"][0])) == {"non-finite"}
