"""meta-fl and partfedavg: what crosses the link, and what the server can make of it."""

import numpy as np
import pytest
from rig import Rig, flat
from scipy.stats import chisquare
from support import APPS, UNDEFENDED

from common.config.errors import InputError
from common.link.grid import ChildGrid
from common.protocol.arrays import Unfit
from common.protocol.compression import PartialCodec
from common.protocol.quota import Quota
from common.protocol.secure import terms
from common.protocol.secure.member import CohortMember
from common.protocol.secure.words import Words
from common.state.checkpoint import decode, encode
from common.training.weights import Layout
from edge_server.defenses.base import Round
from edge_server.secure_aggregation import Cohort, SecureRound, public_keys
from hedgerow import RobustStrategy

close = np.testing.assert_allclose
MODEL = {"w": np.zeros(3, np.float32), "running_var": np.ones(1, np.float32), "n": np.array(10)}
UPDATES = {name: np.float32([k, -k / 8, 1e-3]) for k, name in enumerate("abcde", 1)}
ONE_EDGE = ("edge.count=1", "edge.clients=7", "attack=[]", *UNDEFENDED)


class Session:
    """Five members, who are restarted from their stored state before every step."""

    def __init__(self, gone=(), spoil=lambda name, step, answer: answer, bound=8.0):
        self.memories = {name: {} for name in UPDATES}
        self._gone, self._spoil = dict(gone), spoil
        keys = {
            name: CohortMember(self.memories[name]).hold(row, np.array([1, 10, 2, 1, 0, -1.0, 4]))
            for name, row in UPDATES.items()
        }
        round = Round(1, MODEL, Layout(MODEL), np.random.default_rng(0), ask=self._ask)
        self.secure = SecureRound(round, [Cohort("cohort 1", keys, {})], bound)
        self.means = list(self.secure.means())

    def _ask(self, step, _, briefing):
        answers = {}
        for name, settings in briefing.items():
            if self._gone.get(name) != step:
                self.memories[name] = decode(*encode(self.memories[name]))
                answer = CohortMember(self.memories[name]).answer(step, settings)
                answers[name] = {step: self._spoil(name, step, answer)}
        return answers


@pytest.mark.parametrize(
    ("gone", "members", "mean"),
    [
        ({}, "abcde", 3),
        ({"a": terms.SHARE}, "bcde", 3.5),
        ({"c": terms.UPLOAD}, "abde", 3),
        ({"a": terms.UPLOAD, "d": terms.UPLOAD}, "bce", 10 / 3),
        ({"e": terms.UPLOAD, "a": terms.UNMASK}, "abcd", 2.5),
    ],
)
def test_a_cohort_survives_dropouts_at_every_step(gone, members, mean):
    session = Session(gone)
    [(sender, row)] = session.means
    close(row, [mean, -mean / 8, 1e-3], atol=1e-7, rtol=1e-7)
    assert "".join(sender.members) == members and sender.samples == 10 * len(members)
    assert sender.buffers == {"running_var": 0, "n": 14} and sender.metrics == {"train_loss": 2}
    reasons = {name: unfit.reason for name, unfit in session.secure.unfit.items()}
    assert reasons == dict.fromkeys(UPDATES.keys() - set(members), "timeout")


@pytest.mark.parametrize("step", [terms.SHARE, terms.UPLOAD, terms.UNMASK])
def test_without_a_majority_nothing_is_unmasked(step):
    session = Session(dict.fromkeys("abc", step))
    assert not session.means and session.secure.unfit["e"].reason == "cohort"


@pytest.mark.parametrize(
    ("step", "fault", "members"),
    [
        (terms.UPLOAD, lambda answer: answer[1:], "bcde"),
        (terms.SHARE, lambda answer: answer[:-1] + bytes([answer[-1] ^ 1]), "abcde"),
        (terms.UPLOAD, lambda answer: answer[::-1], ""),
        (terms.UNMASK, lambda answer: answer[::-1], ""),
    ],
)
def test_a_member_that_breaks_the_protocol_never_gives_a_wrong_sum(step, fault, members):
    session = Session(spoil=lambda n, s, answer: fault(answer) if (n, s) == ("a", step) else answer)
    assert "".join(name for sender, _ in session.means for name in sender.members) == members
    for _, row in session.means:
        close(row, np.mean([UPDATES[name] for name in members], axis=0), atol=1e-7)


def test_clipping_is_reported_and_the_largest_cohort_does_not_overflow():
    session = Session(bound=2.0)
    close(session.means[0][1][0], 9 / 5)
    assert "clipped 3 coordinates" in session.secure.notes[0]
    for size in (2, 32, terms.LARGEST_COHORT):
        total = Words.zeros(2, 5)
        for _ in range(size):
            total.add(Words.encode(np.float32([9, -9]), np.zeros(5), 8.0, size).to_bytes())
        close(total.decode(8.0, size)[0], [8 * size, -8 * size])


def test_a_member_takes_each_step_once_and_never_stands_alone():
    members = [CohortMember({}) for _ in range(3)]
    keys = [member.hold(UPDATES["a"], np.zeros(5)) for member in members]
    first = members[0]
    for cohort in (keys[:1], keys[1:], [keys[0]] * 2):
        with pytest.raises(Unfit, match="too small"):
            first.answer(terms.SHARE, {terms.KEYS: b"".join(cohort)})
    sent = [member.answer(terms.SHARE, {terms.KEYS: b"".join(keys)}) for member in members]
    boxes = [each[: terms.BOX_BYTES] for each in sent]
    with pytest.raises(Unfit, match="too few"):
        first.answer(terms.UPLOAD, {terms.MEMBERS: [0, 0], terms.BOXES: boxes[0], "bound": 8.0})
    upload = {terms.MEMBERS: [0, 1, 2], terms.BOXES: b"".join(boxes), terms.BOUND: 8.0}
    first.answer(terms.UPLOAD, upload)
    with pytest.raises(Unfit, match="too few"):
        first.answer(terms.UNMASK, {terms.MEMBERS: [0]})
    assert len(first.answer(terms.UNMASK, {terms.MEMBERS: [0, 1]})) == 3 * terms.SEED_BYTES
    for step, settings in ((terms.UNMASK, {terms.MEMBERS: [0, 2]}), (terms.UPLOAD, upload)):
        with pytest.raises(Unfit, match="not the next step"):
            first.answer(step, settings)
    with pytest.raises(Unfit, match="no keys"):
        public_keys({terms.KEYS: bytes(64)})


def test_the_edge_never_holds_a_single_update(run, monkeypatch):
    def matrix(result):
        return np.load(result.folder / "updates" / "edge-0-round-1.npz")["updates"]

    singles = matrix(run("rounds=1", *ONE_EDGE, recorded=[1]))
    received, receive = [], ChildGrid._receive

    def tap(grid, child, packet):
        received.extend(packet.blobs if child.startswith("client") else [])
        receive(grid, child, packet)

    monkeypatch.setattr(ChildGrid, "_receive", tap)
    result = run("rounds=1", *ONE_EDGE, "edge.defense=meta-fl", recorded=[1])
    cohorts = np.array([v["cohort"] for v in result.verdicts() if v["by"] == "edge-0"])
    assert sorted(np.bincount(cohorts)[1:]) == [3, 4]
    close(matrix(result), [singles[cohorts == c].mean(axis=0) for c in (1, 2)], atol=1e-7)
    # Keys and shares are tiny. All else that came in is seven uploads, each like noise.
    uploads = [blob for blob in received if len(blob) > 4 * terms.BOX_BYTES]
    assert len(uploads) == 7
    for upload in uploads:
        assert chisquare(np.bincount(np.frombuffer(upload, np.uint8))).pvalue > 1e-9
        words = np.frombuffer(upload, "<i4")[-singles.shape[1] :]
        assert np.abs(np.corrcoef(words, singles)[0, 1:]).max() < 0.1


def test_both_tiers_can_hide_updates_and_a_rule_judges_the_cohorts(run):
    result = run(
        *("rounds=4", "edge.count=3", "edge.clients=8", "cloud.defense=meta-fl"),
        "edge.defense=[{name='meta-fl', size=2}, {name='multi-krum', f=1}]",
        "attack.0={name='sign-flip', scale=20, nodes='client-0-0'}",
        "attack.1={name='non-finite', nodes='client-1-0'}",
        f"nodes.client-2-0.client_app={APPS}/stock_client.py:app",
        "task.run_config.steps=20",
    )
    assert result.accuracy > 0.9
    assert set(result.reasons("client-0-0")) == {"distance"}
    assert set(result.reasons("client-1-0")) == {"error"}
    for line in result.rounds:
        own = [v for v in line["verdicts"] if v["by"] == "edge-0"]
        assert {v["cohort"] for v in own if not v["accepted"]} == {own[0]["cohort"]}
        assert sum(v["weight"] for v in own) == pytest.approx(1)


@pytest.mark.parametrize(
    ("defense", "expected"),
    [
        ("['meta-fl', 'siren']", "siren needs single updates"),
        ("['meta-fl', 'flwr:FedAvg']", "needs single updates"),
        ("['norm-clip', 'meta-fl']", "Put it first"),
        ("['meta-fl', 'krum']", "krum needs at least 3 updates a round, and gets 1"),
        ("['nnm', 'partfedavg']", "mixes them"),
    ],
)
def test_what_needs_single_updates_is_refused_at_the_start(run, defense, expected):
    with pytest.raises(InputError, match=expected):
        run(f"edge.defense={defense}")


@pytest.mark.parametrize("name", ["meta-fl", "baffle"])
def test_flowers_own_runtime_cannot_carry_these(name):
    with pytest.raises(InputError, match="Hedgerow's own nodes"):
        RobustStrategy(name)


def test_partfedavg_averages_each_coordinate_over_those_assigned_to_it():
    rig = Rig("partfedavg", flat(*[0] * 4000), share=0.5)
    update = rig.play([[2] * 4000, [4] * 4000]).update
    values, counts = np.unique(update, return_counts=True)
    assert values.tolist() == [0, 2, 3, 4] and np.abs(counts - 1000).max() < 100
    assert not np.array_equal(update, rig.play([[2] * 4000, [4] * 4000]).update)


def test_an_upload_must_fill_its_quota_exactly():
    codec, update = PartialCodec(Quota(b"seed", 0.25)), np.arange(1, 401, dtype=np.float32)
    packed = codec.compress(update)
    assert np.array_equal(codec.expand(packed, update.copy()), update * codec.quota.mask(400))
    for wrong in (packed[4:], packed + bytes(4), update.tobytes()):
        with pytest.raises(Unfit, match="values that were assigned"):
            codec.expand(wrong, update.copy())


@pytest.mark.parametrize(("chain", "most"), [("", 0.22), ("'meta-fl', ", 0.25)])
def test_partial_uploads_are_smaller_and_still_train(run, chain, most):
    whole = run("rounds=1", *ONE_EDGE).summary["uplink_bytes"]["client_to_edge"]
    result = run("rounds=10", *ONE_EDGE, f"edge.defense=[{chain}{{name='partfedavg', share=0.2}}]")
    assert result.summary["uplink_bytes"]["client_to_edge"] < 10 * whole * most
    assert result.accuracy > 0.9
