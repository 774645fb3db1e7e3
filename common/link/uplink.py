"""The child's end of the link. It dials out, so a device needs no open port."""

import logging
import math
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from queue import Empty, SimpleQueue

import grpc

from common.config.errors import RunError, printable
from common.config.node import Parent
from common.identity.certificates import Credentials
from common.link import channel
from common.link.diagnosis import explain
from common.link.wire import FINISHED, PING, Assembler, Limits, Packet, WireError
from common.metrics.node import NodeMetrics

log = logging.getLogger("hedgerow.link")

Responder = Callable[[Packet], Packet | None]
"""Answers a request, or gives None to let its deadline pass."""
Outbox = SimpleQueue[Iterable[bytes] | None]

CONTINUATION_S = 15.0
"""How long a node whose run was over looks for a parent that continues it."""

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 3.0
_STEADY_S = 5.0
_EXPLAIN_EVERY_S = 30.0
_REMEDIES = {
    grpc.StatusCode.PERMISSION_DENIED: "Use a current kit, or enroll this node with a new key.",
    grpc.StatusCode.ALREADY_EXISTS: "Run each kit in one place only; if it was copied, revoke it.",
    grpc.StatusCode.FAILED_PRECONDITION: "Run one Hedgerow release on both.",
    grpc.StatusCode.UNIMPLEMENTED: "Check the address, and run one Hedgerow release on both.",
}


class Uplink:
    def __init__(
        self,
        credentials: Credentials,
        parent: Parent,
        respond: Responder,
        limits: Limits,
        metrics: NodeMetrics,
        stored_ending: Packet | None = None,
    ) -> None:
        self._credentials = credentials
        self._parent = parent
        self._respond = respond
        self._limits = limits
        self._metrics = metrics
        self._process = secrets.token_hex(8)
        self._outbox: Outbox = SimpleQueue()
        self._lock = threading.Lock()
        self._latest: tuple[Packet, float, Outbox] | None = None
        """A parent has one request open at a time, so a newer one makes the older pointless."""
        self._ending = stored_ending
        self._ends_at = time.monotonic() + CONTINUATION_S
        self._is_leaving = self._was_connected = False
        self._is_idle = threading.Event()
        self._is_idle.set()
        if stored_ending:
            log.info("the run was over; looking for %s for %.0f s", parent.name, CONTINUATION_S)

    @property
    def ending(self) -> Packet | None:
        """The run's last message, once the run is known to be over."""
        return self._ending if time.monotonic() >= self._ends_at else None

    def answer(self) -> None:
        with self._lock:
            latest, self._latest = self._latest, None
        if not latest:
            return
        request, arrived, outbox = latest
        request.head.ttl_s -= time.monotonic() - arrived
        is_last = request.head.type == FINISHED
        # After a reconnection the parent asks again, so a request from the old stream can go.
        if not is_last and (not request.head.ttl_s > 0 or outbox is not self._outbox):
            return
        if reply := self._respond(request):
            self._metrics.link_bytes.labels("parent", "sent").inc(reply.size)
            outbox.put(chain([reply.head_frame()], reply.chunk_frames()))
        with self._lock:
            if is_last and not self._latest:
                self._ending, self._ends_at = request, 0

    def hang_up(self) -> None:
        """Let the last reply leave first."""
        self._is_leaving = True
        self._outbox.put(None)
        self._is_idle.wait(_STEADY_S)

    def listen(self, on_request: Callable[["Uplink"], None]) -> None:
        """Redial until `hang_up`."""
        parent, pause_s, explained = self._parent, _FIRST_PAUSE_S, -math.inf
        while not self._is_leaving:
            dialled, failure, self._was_connected = time.monotonic(), None, False
            try:
                self._connect(on_request)
                cause = "it closed the stream"
            except WireError as error:
                cause = f"it broke the protocol: {error}"
            except grpc.RpcError as error:
                cause, failure = printable(error.details() or ""), error
                if remedy := _REMEDIES.get(error.code()):
                    raise RunError(f"{parent.name} refused us: {cause}. {remedy}") from None
            if self._was_connected and time.monotonic() - dialled > _STEADY_S:
                pause_s, explained = _FIRST_PAUSE_S, -math.inf
            if self._was_connected and not self.ending:
                log.warning("lost the link to %s, redialling: %s", parent.name, cause)
            elif time.monotonic() - explained > _EXPLAIN_EVERY_S and not self.ending:
                cause = explain(failure, self._credentials, parent) if failure else cause
                log.warning("no link to %s at %s, retrying: %s", parent.name, parent.address, cause)
                explained = time.monotonic()
            time.sleep(pause_s * random.SystemRandom().uniform(0.5, 1))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _connect(self, on_request: Callable[["Uplink"], None]) -> None:
        outbox = self._outbox = SimpleQueue()
        assembler = Assembler(self._limits)
        greeting = [(channel.VERSION_KEY, channel.VERSION), (channel.PROCESS_KEY, self._process)]
        with channel.open_channel(self._credentials, self._parent) as opened:
            try:
                join = opened.stream_stream(f"/{channel.SERVICE}/Join")
                stream = join(chain.from_iterable(iter(outbox.get, None)), metadata=greeting)
                if channel.PARENT_KEY in dict(stream.initial_metadata()):
                    log.info("connected to %s", self._parent.name)
                    self._was_connected = True
                    self._is_idle.clear()
                    self._metrics.parent_connected.set(1)
                    self._put_off_the_end(math.inf)
                for frame in stream:
                    if frame == PING:
                        # Anything that is still on its way shows as well that we are alive.
                        if outbox.empty():
                            outbox.put([PING])
                    elif (packet := assembler.feed(frame)) and self._take(packet, outbox):
                        on_request(self)
            finally:
                outbox.put(None)
                if self._was_connected:
                    self._put_off_the_end(CONTINUATION_S)
                self._is_idle.set()
                self._metrics.parent_connected.set(0)

    def _put_off_the_end(self, seconds: float) -> None:
        with self._lock:
            if not self.ending:
                self._ends_at = time.monotonic() + seconds

    def _take(self, packet: Packet, outbox: Outbox) -> bool:
        """Whether `answer` must be called anew."""
        if packet.head.HasField("failure"):
            raise RunError(
                f"{self._parent.name} sent more than this node takes: "
                f"{printable(packet.head.failure.reason)}. Give both the same task."
            )
        self._metrics.link_bytes.labels("parent", "received").inc(packet.size)
        with self._lock:
            if packet.head.type != FINISHED:
                self._ending = None
            earlier, self._latest = self._latest, (packet, time.monotonic(), outbox)
        return earlier is None


def serve(
    uplinks: Sequence[Uplink], on_ending: Callable[[Packet | None], None], linger_s: float = 0
) -> None:
    """Answer requests one at a time on this thread, until `linger_s` after every run is over.

    `on_ending` is told the last message when the run ends, and None if it then goes on.
    """
    waiting: SimpleQueue[Uplink | Exception] = SimpleQueue()

    def listen(uplink: Uplink) -> None:
        try:
            uplink.listen(waiting.put)
        except Exception as error:
            waiting.put(error)

    for uplink in uplinks:
        threading.Thread(target=listen, args=[uplink], name="uplink", daemon=True).start()
    known, leave_at, asked = None, math.inf, None
    while True:
        ending = uplinks[0].ending if all(uplink.ending for uplink in uplinks) else None
        if ending is not known:
            known, leave_at = ending, time.monotonic() + (linger_s if ending else math.inf)
            on_ending(ending)
        if isinstance(asked, Exception):
            raise asked
        if asked:
            asked.answer()
            asked = None
        elif time.monotonic() >= leave_at:
            break
        else:
            with suppress(Empty):
                asked = waiting.get(timeout=0.5)
    for uplink in uplinks:
        uplink.hang_up()
