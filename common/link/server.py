"""The parent's end of the link."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Collection, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc

from common.config.errors import RunError, printable
from common.config.node import Serving
from common.identity.certificates import Credentials, Identity, read_identity
from common.link.grid import ChildGrid, Request
from common.link.wire import CHANNEL_OPTIONS, FINISHED, SERVICE, Assembler, WireError
from common.metrics.node import NodeMetrics

log = logging.getLogger("hedgerow.link")

Result = TypeVar("Result")

_SERVER_OPTIONS = [
    *CHANNEL_OPTIONS,
    # With port sharing on, a second server would bind silently and take half the children.
    ("grpc.so_reuseport", 0),
    ("grpc.max_concurrent_streams", 4),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
]
_FAREWELL_S = 5.0


@dataclass
class _Connection:
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    replaced: asyncio.Event = field(default_factory=asyncio.Event)
    unsent: list[int] = field(default_factory=list)


class LinkServer(ChildGrid):
    """Serves every child from one event loop on a background thread."""

    def __init__(
        self, credentials: Credentials, serving: Serving, limit: int, metrics: NodeMetrics
    ) -> None:
        super().__init__(serving.children, metrics)
        self._name = read_identity(credentials.certificate).name
        self._serving = serving
        self._limit = limit
        self._connections: dict[str, _Connection] = {}
        self._chunks: dict[int, list[bytes]] = {}
        self._finished = False
        self._told: set[str] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="link", daemon=True).start()
        self.address = self._call(self._listen(credentials))

    def _call(self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, credentials: Credentials) -> str:
        self._server = grpc.aio.server(options=_SERVER_OPTIONS)
        methods = {"Join": grpc.stream_stream_rpc_method_handler(self._join)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE, methods)]
        )
        tls = grpc.ssl_server_credentials(
            [(credentials.key, credentials.certificate)], credentials.ca, require_client_auth=True
        )
        bind = self._serving.bind
        try:
            port = self._server.add_secure_port(bind, tls)
        except RuntimeError:
            raise RunError(
                f"Cannot listen on {bind}: the port is in use, or the address is not this "
                f"machine's. Free it, or set nodes.{self._name}.bind and provision again."
            ) from None
        await self._server.start()
        return f"{bind.rpartition(':')[0]}:{port}"

    def connected(self) -> Collection[str]:
        return list(self._connections)

    def _send(self, requests: list[Request]) -> None:
        # A broadcast's arrays are framed once, however many children get them.
        bodies: dict[tuple[int, ...], list[bytes]] = {}
        chunks = {}
        for request in requests:
            body = tuple(map(id, request.packet.blobs))
            if body not in bodies:
                bodies[body] = request.packet.chunk_frames()
            chunks[request.packet.head.request] = bodies[body]
        self._loop.call_soon_threadsafe(self._enqueue, requests, chunks)

    def _enqueue(self, requests: list[Request], chunks: dict[int, list[bytes]]) -> None:
        self._chunks = {n: c for n, c in self._chunks.items() if n in self._requests} | chunks
        for request in requests:
            if connection := self._connections.get(request.child):
                connection.unsent.append(request.packet.head.request)
                connection.wake.set()

    def finish(self) -> None:
        self._finished = True
        self._loop.call_soon_threadsafe(self._wake_all)
        with self._changed:
            self._changed.wait_for(lambda: len(self._told) == len(self.names), _FAREWELL_S)

    def _wake_all(self) -> None:
        for connection in self._connections.values():
            connection.wake.set()

    def close(self) -> None:
        self._call(self._server.stop(1.0 if self._finished else None))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _refusal(self, peer: Identity) -> str | None:
        if peer.role != self._serving.child_role:
            wanted = self._serving.child_role
            return f"{self._name} serves {wanted}s, but {peer.name} has the role {peer.role}"
        if peer.parent != self._name:
            return f"the parent of {peer.name} is {peer.parent}, not {self._name}"
        if peer.name not in self._serving.children:
            return f"{peer.name} is not among the children in the kit of {self._name}"
        return None

    async def _join(self, frames: AsyncIterator[bytes], context: Any) -> None:
        peer = read_identity(context.auth_context()["x509_pem_cert"][0])
        if refusal := self._refusal(peer):
            log.warning("refused a connection: %s", refusal)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, refusal)
        connection = self._attach(peer.name)
        tasks = [
            asyncio.create_task(self._read(peer.name, frames)),
            asyncio.create_task(self._write(peer.name, connection, context)),
            asyncio.create_task(connection.replaced.wait()),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            self._detach(peer.name, connection)
        errors = [task.exception() for task in done if not task.cancelled()]
        if connection.replaced.is_set():
            reason = f"another process has connected as {peer.name}"
            await context.abort(grpc.StatusCode.ALREADY_EXISTS, reason)
        for error in errors:
            if isinstance(error, WireError):
                log.warning("dropped %s: %s", peer.name, printable(str(error)))
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    def _attach(self, child: str) -> _Connection:
        connection = _Connection()
        with self._changed:
            if previous := self._connections.get(child):
                previous.replaced.set()
            self._connections[child] = connection
            # What the child missed while it was away goes out again.
            connection.unsent = [
                number
                for number, request in self._requests.items()
                if request.child == child and number in self._chunks
            ]
            self._metrics.connected.set(len(self._connections))
            self._changed.notify_all()
        log.info("%s connected", child)
        return connection

    def _detach(self, child: str, connection: _Connection) -> None:
        with self._changed:
            if self._connections.get(child) is connection:
                del self._connections[child]
                self._metrics.connected.set(len(self._connections))
                if not self._finished:
                    log.warning("%s disconnected", child)

    async def _read(self, child: str, frames: AsyncIterator[bytes]) -> None:
        assembler = Assembler(self._limit)
        async for frame in frames:
            if packet := assembler.feed(frame):
                self._receive(child, packet)

    async def _write(self, child: str, connection: _Connection, context: Any) -> None:
        await context.send_initial_metadata([("hedgerow-parent", self._name)])
        while not self._finished:
            if not connection.unsent:
                await connection.wake.wait()
                connection.wake.clear()
            elif (request := self._requests.get(connection.unsent.pop(0))) and not request.reply:
                head = request.packet.head
                head.ttl_s = request.expires - time.monotonic()
                for frame in (request.packet.head_frame(), *self._chunks[head.request]):
                    await context.write(frame)
        await context.write(FINISHED)
        with self._changed:
            self._told.add(child)
            self._changed.notify_all()
