"""Running a ClientApp for a parent: each request is answered once, and committed first."""

import logging
from collections.abc import Callable

import numpy as np
import xxhash
from flwr.app import Context, Error, Message, RecordDict
from numpy.typing import NDArray

from common.config.errors import InputError, RunError, printable
from common.link import link_pb2 as pb
from common.link.flower_private import allow_messages, rebuild_message
from common.link.wire import FINISHED, Packet, pack, unpack
from common.metrics.node import NodeMetrics
from common.protocol import records
from common.protocol.arrays import Unfit
from common.state.store import State, Store
from common.training.validation import BASELINE, VOTE

log = logging.getLogger("hedgerow.node")

App = Callable[[Message, Context], Message]

TURN = "turn"
"""A part of the app's memory that lasts only while one request is being answered."""

_OPINIONS = [f"query.{action}" for action in (records.ALARM, BASELINE, VOTE)]
_APP_FAILED = 2
_KEPT_REPLIES = 6


class NoAnswer(Exception):
    """Raised by an app that has nothing to say before the request's deadline."""


class Responder:
    def __init__(
        self,
        app: App,
        context: Context,
        metrics: NodeMetrics,
        store: Store | None,
        memory: State,
        journal: list[State],
        model: str | None = None,
    ) -> None:
        """`memory` and `journal` are the app's own. `model` names what they are good for."""
        allow_messages()
        self._app = app
        self._context = context
        self._metrics = metrics
        self._store = store
        self._memory = memory
        self._journal = journal
        self._replies: dict[str, State] = {}
        """The last request of each type, by its fingerprint, with the reply."""
        self._model = model
        self._stored_blank = False
        self.ending: Packet | None = None
        """The run's last message, from when it comes until the run goes on."""
        self.keep_final: Callable[[Packet], None] = lambda _: None
        metrics.alarms_raised.inc(0)
        if store and (saved := store.load()):
            if saved["model"] != model:
                raise InputError(
                    f"{store.folder} holds the state of another model, or of other classes or "
                    "columns. Restore the task, or name a new --state folder."
                )
            self.ending = None if saved["ending"] is None else _thaw(saved["ending"])
            context.run_id = saved["run"]
            state = unpack(_thaw(saved["context"]))
            assert isinstance(state, RecordDict)
            context.state = state
            memory.update(saved["memory"])
            self._replies = saved["replies"]

    def __call__(self, request: Packet) -> Packet | None:
        if request.head.run != self._context.run_id:
            self._context.run_id, self._context.state = request.head.run, RecordDict()
            self._memory.clear()
            self._replies.clear()
        if request.head.type == FINISHED:
            self.keep_final(request)
            self.ending = request
            self.commit()
            return pack(RecordDict(), request=request.head.request)
        self.ending = None
        # Without a store there is no link that could deliver a request twice.
        fingerprint = _fingerprint(request) if self._store else None
        if (last := self._replies.get(request.head.type)) and last["request"] == fingerprint:
            reply = _thaw(last["reply"])
            reply.head.request = request.head.request
            return reply
        if not fingerprint or self._memory.get(TURN, {}).get("request") != fingerprint:
            self._memory[TURN] = {"request": fingerprint}
        try:
            reply = self._answer(request)
        except NoAnswer:
            return None
        except RunError:
            raise
        except Exception as error:
            # A stock ClientApp raises when asked for an opinion, and that is no fault of its own.
            if request.head.type not in _OPINIONS:
                unforeseen = not isinstance(error, Unfit | InputError)
                log.error("cannot answer: %s", printable(str(error)), exc_info=unforeseen)
            failure = Error(_APP_FAILED, f"{type(error).__name__}: {error}")
            return pack(failure, request=request.head.request)
        del self._memory[TURN]
        # An app that remembers nothing can as well be asked again.
        if self._is_blank:
            self._replies.clear()
        elif fingerprint:
            # Bounded, since the parent chooses the types.
            earlier = [item for item in self._replies.items() if item[0] != request.head.type]
            self._replies = dict(earlier[-_KEPT_REPLIES:])
            self._replies[request.head.type] = {"request": fingerprint, "reply": _freeze(reply)}
        self.commit()
        return reply

    def _answer(self, request: Packet) -> Packet:
        head, content = request.head, unpack(request)
        if isinstance(content, Error):
            raise Unfit("malformed", content.reason or "")
        message = rebuild_message(
            content,
            run=head.run,
            request=head.request,
            node=self._context.node_id,
            message_type=head.type,
            group=head.group,
            ttl_s=head.ttl_s,
        )
        reply = self._app(message, self._context)
        if reply.has_error():
            return pack(reply.error, request=head.request)
        self._metrics.rounds.inc(head.type == "train")
        self._metrics.alarms_raised.inc(records.status_of(reply).get(records.ALARM) is True)
        return pack(reply.content, request=head.request)

    @property
    def _is_blank(self) -> bool:
        return not (self._memory or self._context.state or self._journal or self.ending)

    def commit(self) -> None:
        is_blank = self._is_blank
        entries, self._journal[:] = list(self._journal), []
        if not self._store or (is_blank and self._stored_blank):
            return
        state = {
            "model": self._model,
            "ending": _freeze(self.ending) if self.ending else None,
            "run": self._context.run_id,
            "context": _freeze(pack(self._context.state)),
            "memory": self._memory,
            "replies": self._replies,
        }
        with self._metrics.phase("commit"):
            self._store.commit(state, self._context.run_id, entries)
        self._stored_blank = is_blank


def _freeze(packet: Packet) -> NDArray[np.uint8]:
    return np.frombuffer(packet.to_bytes(), np.uint8)


def _thaw(stored: NDArray[np.uint8]) -> Packet:
    return Packet.from_bytes(stored.tobytes())


def _fingerprint(request: Packet) -> str:
    """Covers the run, the round, the settings and the base model."""
    head = request.head
    lasting = pb.Head(run=head.run, type=head.type, group=head.group, records=head.records)
    digest = xxhash.xxh3_128(lasting.SerializeToString(deterministic=True))
    for blob in request.blobs:
        digest.update(blob)
    return digest.hexdigest()
