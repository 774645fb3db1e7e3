"""The parent's end of the link."""

import asyncio
import logging
import secrets
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from flwr.app import Error
from grpc import StatusCode

from common.identity.certificates import Credentials
from common.link import link_pb2 as pb
from common.link.channel import PARENT_KEY
from common.link.grid import ChildGrid, Request, node_id
from common.link.listener import Listener
from common.link.reception import Reception
from common.link.roster import Roster
from common.link.session import Pacer, Session
from common.link.wire import REVOKED, Assembler, Limits, Packet, WireError, pack
from common.metrics.node import NodeMetrics

log = logging.getLogger("hedgerow.link")

FAREWELL_S = 20.0


class _Ending:
    """The run's last message. Every child gets it, whenever it connects."""

    def __init__(self, packet: Packet, roster: Roster) -> None:
        head = pb.Head()
        head.CopyFrom(packet.head)
        head.request = self.number = secrets.randbits(63) + 1
        self.name = f"{head.run} {head.group}"
        self.frames = [Packet(head, []).head_frame(), *packet.chunk_frames()]
        self.told = roster.told_of(self.name)


class LinkServer(ChildGrid):
    """Serves every child from one event loop on a background thread."""

    def __init__(
        self,
        credentials: Credentials,
        bind: str,
        roster: Roster,
        limits: Limits,
        metrics: NodeMetrics,
    ) -> None:
        super().__init__(roster.children, metrics)
        self.limits = limits
        self.sessions: dict[str, Session] = {}
        self.last_seen: dict[str, tuple[float, float]] = {}
        """For each child that has left: its last contact, and when its certificate expires."""
        self._roster = roster
        self._chunks: dict[int, list[bytes]] = {}
        self._ending: _Ending | None = None
        self._reads, self._writes = Pacer(), Pacer()
        self.reception = Reception(roster, self.sessions, self._serve)
        self._listener = Listener(credentials, bind, self.reception.methods, len(roster.children))
        self.address = self._listener.address

    def close(self) -> None:
        """Children that were not told of the run's end keep redialling."""
        self._listener.close()

    def connected(self) -> Collection[str]:
        return list(self.sessions)

    def _send(self, requests: list[Request]) -> None:
        # A broadcast's arrays are framed once, however many children get them.
        bodies: dict[tuple[int, ...], list[bytes]] = {}
        chunks = {}
        for request in requests:
            body = tuple(map(id, request.packet.blobs))
            if body not in bodies:
                bodies[body] = list(request.packet.chunk_frames())
            chunks[request.packet.head.request] = bodies[body]
        self._listener.loop.call_soon_threadsafe(self._enqueue, requests, chunks)

    def _enqueue(self, requests: list[Request], chunks: dict[int, list[bytes]]) -> None:
        self._chunks = {n: c for n, c in self._chunks.items() if n in self._requests} | chunks
        for request in requests:
            if session := self.sessions.get(request.child):
                session.queue(request.packet.head.request)
        self._fail_requests_to_the_revoked()

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def announce_end(self, packet: Packet | None) -> None:
        """None takes the announcement back, since the run goes on."""
        self._ending = ending = _Ending(packet, self._roster) if packet else None

        def tell_everyone() -> None:
            for session in self.sessions.values():
                if ending:
                    session.queue(ending.number)

        self._listener.loop.call_soon_threadsafe(tell_everyone)

    def wait_until_told(self, expected: Collection[str], deadline_s: float) -> None:
        """Those that are away get a moment to return, and a slow download gets the deadline."""
        ending = self._ending
        assert ending

        def untold() -> set[str]:
            return {*expected, *self.sessions}.intersection(self._roster.children) - ending.told

        def downloading() -> set[str]:
            return untold().intersection(self.sessions) - self._overdue.keys()

        with self._changed:
            if not self._changed.wait_for(lambda: not untold(), FAREWELL_S):
                self._changed.wait_for(lambda: not downloading(), deadline_s - FAREWELL_S)
            if missing := sorted(untold()):
                log.warning("the final model did not reach %s", ", ".join(missing[:20]))
        self._roster.remember_told(ending.name, set(ending.told))

    def drop_revoked(self) -> None:
        def drop() -> None:
            for session in self.sessions.values():
                if refusal := self._roster.refusal(session.certificate):
                    session.end(StatusCode.PERMISSION_DENIED, refusal)
            self._fail_requests_to_the_revoked()

        self._listener.loop.call_soon_threadsafe(drop)

    def _fail_requests_to_the_revoked(self) -> None:
        with self._changed:
            for number, request in self._requests.items():
                if request.child not in self._roster.children:
                    failure = Error(REVOKED, "its certificate is revoked")
                    self._receive(request.child, pack(failure, request=number))
            self._changed.notify_all()

    async def _serve(self, session: Session, context: Any) -> None:
        child = session.child
        assembler = Assembler(self.limits, lambda n: bool(self._open_request(child, n)))
        self._attach(session)
        tasks: list[asyncio.Future[Any]] = []
        try:
            await context.send_initial_metadata([(PARENT_KEY, self._roster.name)])
            deliver = partial(self._deliver, child)
            reading = session.read(context, self._reads, assembler, deliver)
            writing = session.write(context, self._writes, self._frames_of)
            tasks += map(asyncio.create_task, (reading, writing))
            done, _ = await asyncio.wait([*tasks, session.ended], return_when="FIRST_COMPLETED")
            for task in done:
                if not task.cancelled() and (error := task.exception()):
                    error.__traceback__ = None  # It holds the last frame that was read.
                    if isinstance(error, WireError):
                        session.end(StatusCode.INVALID_ARGUMENT, str(error))
        finally:
            for task in tasks:
                task.cancel()
            session.close()
            self._detach(session)

    def _frames_of(self, number: int) -> Sequence[bytes]:
        if (ending := self._ending) and number == ending.number:
            return ending.frames
        if not (request := self._requests.get(number)) or request.reply:
            return []
        request.packet.head.ttl_s = request.expires - time.monotonic()
        return [request.packet.head_frame(), *self._chunks[number]]

    def _deliver(self, child: str, packet: Packet) -> None:
        with self._changed:
            if (ending := self._ending) and packet.head.request == ending.number:
                ending.told.add(child)
                self._changed.notify_all()
            else:
                self._receive(child, packet)

    def _attach(self, session: Session) -> None:
        child = session.child
        with self._changed:
            self.names[node_id(child)] = child
            self.sessions[child] = session
            # What the child missed while it was away goes out again.
            for number, request in self._requests.items():
                if request.child == child and number in self._chunks:
                    session.queue(number)
            if ending := self._ending:
                session.queue(ending.number)
            self._metrics.connected.set(len(self.sessions))
            self._changed.notify_all()
        log.info("%s connected", child)

    def _detach(self, session: Session) -> None:
        with self._changed:
            if self.sessions.get(session.child) is session:
                self.last_seen[session.child] = session.last_contact, session.certificate_expires
                del self.sessions[session.child]
                self._metrics.connected.set(len(self.sessions))
                self._changed.notify_all()
                if not self._ending:
                    log.warning("%s disconnected", session.child)
