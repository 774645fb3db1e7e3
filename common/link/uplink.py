"""The child's end of the link. It dials out, so a device needs no open port."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue

import grpc

from common.config.errors import RunError, printable
from common.config.node import Parent
from common.config.schema import split_address
from common.identity.certificates import Credentials, is_loopback, tls_name
from common.link.wire import CHANNEL_OPTIONS, FINISHED, SERVICE, Assembler, Packet, WireError
from common.metrics.node import NodeMetrics

log = logging.getLogger("hedgerow.link")

Responder = Callable[[Packet], Packet | None]
"""Answers a request, or gives None to let its deadline pass."""

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 3.0
_REMEDIES = {
    grpc.StatusCode.PERMISSION_DENIED: "Use the kit and the parent address that belong together.",
    grpc.StatusCode.ALREADY_EXISTS: "Run each kit in one place only.",
    grpc.StatusCode.UNIMPLEMENTED: "Check the address, and run one Hedgerow version on both.",
}


def open_channel(credentials: Credentials, parent: Parent) -> grpc.Channel:
    tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)
    options = [
        *CHANNEL_OPTIONS,
        # Checking the node's name, not its host, keeps a server on the same host from posing as it.
        ("grpc.default_authority", tls_name(parent.name)),
        ("grpc.enable_http_proxy", int(not is_loopback(split_address(parent.address)[0]))),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    return grpc.secure_channel(parent.address, tls, options)


class Uplink:
    def __init__(
        self,
        credentials: Credentials,
        parent: Parent,
        respond: Responder,
        limit: int,
        metrics: NodeMetrics,
    ) -> None:
        self._credentials = credentials
        self._parent = parent
        self._respond = respond
        self._limit = limit
        self._metrics = metrics
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._pause_s = _FIRST_PAUSE_S
        self.finished = False

    def answer(self, request: Packet, arrived: float, outbox: "SimpleQueue[bytes | None]") -> None:
        request.head.ttl_s -= time.monotonic() - arrived
        # After a reconnection the parent asks again, so a request from the old stream can go.
        if not request.head.ttl_s > 0 or outbox is not self._outbox or self.finished:
            return
        if reply := self._respond(request):
            self._metrics.link_bytes.labels("parent", "sent").inc(reply.size)
            for frame in (reply.head_frame(), *reply.chunk_frames()):
                outbox.put(frame)

    def listen(self) -> Iterator[Callable[[], None]]:
        """Yield a job for each request until the run is over, redialling whenever needed."""
        complaint = None
        while True:
            try:
                yield from self._connect()
                cause = "it closed the stream"
            except WireError as error:
                cause = str(error)
            except grpc.RpcError as error:
                cause = printable(error.details() or "")
                if remedy := _REMEDIES.get(error.code()):
                    raise RunError(f"{self._parent.name} refused us: {cause}. {remedy}") from None
            if self.finished:
                return
            if cause != complaint or self._pause_s == _FIRST_PAUSE_S:
                parent = self._parent
                log.warning("no link to %s at %s, retrying: %s", parent.name, parent.address, cause)
                complaint = cause
            time.sleep(self._pause_s * random.SystemRandom().uniform(0.5, 1))
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _connect(self) -> Iterator[Callable[[], None]]:
        outbox = self._outbox = SimpleQueue()
        assembler = Assembler(self._limit)
        with open_channel(self._credentials, self._parent) as channel:
            try:
                stream = channel.stream_stream(f"/{SERVICE}/Join")(iter(outbox.get, None))
                if "hedgerow-parent" in dict(stream.initial_metadata()):
                    log.info("connected to %s", self._parent.name)
                    self._metrics.parent_connected.set(1)
                    self._pause_s = _FIRST_PAUSE_S
                for frame in stream:
                    if frame == FINISHED:
                        self.finished = True
                        return
                    if packet := assembler.feed(frame):
                        if packet.head.HasField("failure"):
                            raise RunError(
                                f"{self._parent.name} sent more than this node takes: "
                                f"{printable(packet.head.failure.reason)}. Give both the same task."
                            )
                        self._metrics.link_bytes.labels("parent", "received").inc(packet.size)
                        yield partial(self.answer, packet, time.monotonic(), outbox)
            finally:
                outbox.put(None)
                self._metrics.parent_connected.set(0)


def serve(uplinks: Sequence[Uplink]) -> None:
    """Answer requests one at a time on this thread, until every uplink's run is over."""
    jobs: SimpleQueue[Callable[[], None] | Exception | None] = SimpleQueue()

    def listen(uplink: Uplink) -> None:
        try:
            for job in uplink.listen():
                jobs.put(job)
            jobs.put(None)
        except Exception as error:
            jobs.put(error)

    for uplink in uplinks:
        threading.Thread(target=listen, args=[uplink], name="uplink", daemon=True).start()
    for _ in uplinks:
        for job in iter(jobs.get, None):
            if isinstance(job, Exception):
                raise job
            job()
