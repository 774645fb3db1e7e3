import numpy as np
import pytest
from apps.hostile_client import FAULTS
from flwr.app import Array, ArrayRecord
from support import APPS

from common.config.node import Child
from common.protocol.arrays import Unfit, check_values, read_like
from edge_server.defenses.updates import Sender
from edge_server.screening import cap_samples

# Screening comes before any rule, so one of each kind stands for the rest.
RULES = ["fedavg", "median", "trimmed-mean", "krum", "multi-krum", "flame", "siren"]
RULES += ["flwr:FedAvg", "flwr:FedMedian"]
FLAT = ("edge.count=0", "edge.clients=6", "attack=[]")


@pytest.mark.parametrize("defense", RULES)
def test_a_bad_reply_costs_its_sender_the_round_and_nothing_else(run, defense):
    common = (*FLAT, f"rounds={len(FAULTS)}", f"cloud.defense={defense}", "train.steps=4")
    result = run(*common, f"nodes.client-0-2.client_app={APPS}/hostile_client.py:app")
    assert result.reasons("client-0-2") == [reason for reason, _, _ in FAULTS]
    assert not result.ever_banned()
    assert all(verdict["detail"].isprintable() for verdict in result.verdicts("client-0-2"))
    # Whatever the fault, the model is the one that the other five make.
    assert result.sha256 == run(*common, "attack.0={name='non-finite', nodes='client-0-2'}").sha256
    assert result.accuracy > 0.85


@pytest.mark.parametrize("defense", RULES)
@pytest.mark.parametrize(
    "cap", [(), ("nodes.client-0-2.max_samples=200",)], ids=["uncapped", "capped"]
)
def test_a_huge_sample_count_does_not_take_over(run, defense, cap):
    boaster = f"nodes.client-0-2.client_app={APPS}/hostile_client.py:boaster"
    result = run(*FLAT, "rounds=5", f"cloud.defense={defense}", boaster, *cap)
    assert max(verdict["weight"] for verdict in result.verdicts("client-0-2")) < 0.2
    was_told = any("capped the sample count of client-0-2" in n for n in result.rounds[0]["notes"])
    assert was_told == (defense == "fedavg" or defense.startswith("flwr:"))
    assert result.accuracy > 0.85


def capped(claims, children=None):
    senders = [Sender(name, claim) for name, claim in claims.items()]
    return [sender.samples for sender in cap_samples(senders, children or {})]


def test_claims_are_capped():
    assert capped({"a": 10, "b": 20, "c": 100}) == [10, 20, 100]
    assert capped({"a": 10, "b": 20, "c": 101}) == [10, 20, 20]
    assert capped({"a": 10, "b": 1e9}, {"b": Child(max_samples=500)}) == [10, 500]
    edges = {"a": Child(clients=["x"]), "b": Child(clients=[f"y{n}" for n in range(30)])}
    assert capped({"a": 10, "b": 300}, edges) == [10, 300]


def test_a_column_major_array_keeps_its_values():
    array = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    assert np.array_equal(read_like(ArrayRecord({"w": Array(array)}), {"w": array})["w"], array)


def test_a_negative_variance_is_refused():
    with pytest.raises(Unfit, match="negative variance"):
        check_values({"norm.running_var": np.array([1.0, -1.0])})
