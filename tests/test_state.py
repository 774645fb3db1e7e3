from contextlib import closing

import numpy as np
import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict

from common.config.errors import InputError, RunError
from common.link.wire import pack, unpack
from common.metrics.node import NodeMetrics
from common.protocol.responder import Responder
from common.state.store import Store


def test_state_and_journal_survive_reopening(tmp_path):
    arrays = {"w": np.arange(6.0).reshape(2, 3).T, "count": np.array(3)}
    with closing(Store(tmp_path, "me")) as store:
        store.commit({"old": np.ones(9)}, 1, [{"round": 1}])
        store.commit(
            {"model": arrays, "best": [arrays], "penalty": np.float32(1.5)}, 1, [{"round": 2}]
        )
    with closing(Store(tmp_path, "me")) as store:
        np.testing.assert_equal(store.load(), {"model": arrays, "best": [arrays], "penalty": 1.5})
        assert (list(store.journal(1)), list(store.journal(2))) == (
            [{"round": 1}, {"round": 2}],
            [],
        )


def test_a_commit_that_fails_halfway_changes_nothing(tmp_path):
    with closing(Store(tmp_path, "me")) as store:
        store.commit({"w": np.ones(2)}, 1)
        with pytest.raises(TypeError):
            store.commit({"w": np.zeros(2)}, 1, [{"bad": object()}])
        assert store.load()["w"].tolist() == [1, 1]


def test_state_of_another_node_or_in_use_is_refused(tmp_path):
    with closing(Store(tmp_path, "me")), pytest.raises(RunError, match="no other process"):
        Store(tmp_path, "me")
    with pytest.raises(InputError, match="belongs to me"):
        Store(tmp_path, "you")


def counter(message, context):
    calls = context.state.config_records.get("calls", {"n": 0})["n"] + 1
    context.state["calls"] = ConfigRecord({"n": calls})
    return Message(RecordDict({"calls": ConfigRecord({"n": calls})}), reply_to=message)


def ask_restarted_node(folder, request, run, number, kind="train"):
    with closing(Store(folder, "me")) as store:
        respond = Responder(
            counter, Context(0, 5, {}, RecordDict(), {}), NodeMetrics(), store, {}, []
        )
        content = RecordDict({"config": ConfigRecord({"server-round": number})})
        reply = respond(pack(content, request=request, run=run, type=kind, ttl_s=request))
    assert reply.head.request == request
    return unpack(reply)["calls"]["n"]


def test_a_repeated_request_is_answered_once_and_a_new_run_starts_afresh(tmp_path):
    asked = [(1, 1), (1, 1), (1, 2), (1, 2, "query"), (1, 2), (9, 2)]
    answers = [ask_restarted_node(tmp_path, 10 + n, *request) for n, request in enumerate(asked)]
    assert answers == [1, 1, 2, 3, 2, 1]
