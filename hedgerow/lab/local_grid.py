"""A Grid whose children are functions in this process or its workers."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from common.link.grid import ChildGrid, Request
from common.link.wire import Packet
from edge_server.tier import Tier

Submit = Callable[[Packet], "Future[Packet | None]"]

_NO_DEADLINE_S = 1e9


class Baton:
    """Nodes in one process share torch's generator and one model, so only one runs at a time."""

    def __init__(self) -> None:
        # An RLock knows its owner, so a thread that is unwinding cannot release another's hold.
        self._lock = threading.RLock()

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            self._lock.acquire()
            yield
        finally:
            with suppress(RuntimeError):
                self._lock.release()

    @contextmanager
    def put_down(self) -> Iterator[None]:
        """After an exception the baton stays down, and the thread only unwinds."""
        self._lock.release()
        yield
        self._lock.acquire()


class LocalGrid(ChildGrid):
    """It has no clock: every child is always connected, and no deadline passes."""

    def __init__(self, tier: Tier, children: Mapping[str, Submit], baton: Baton) -> None:
        super().__init__(tier.serving.children, tier.metrics)
        self._children = children
        self._limit = tier.limits.body
        self._baton = baton
        self._answers: dict[int, Future[Packet | None]] = {}

    def connected(self) -> Collection[str]:
        return self.names.values()

    def pause(self, seconds: float) -> None:
        pass

    def _send(self, requests: list[Request]) -> None:
        for request in requests:
            request.packet.head.ttl_s = _NO_DEADLINE_S
            self._answers[request.packet.head.request] = self._children[request.child](
                request.packet
            )

    def _wait_for_replies(
        self, requests: list[Request], timeout: float | None, quorum: int
    ) -> None:
        with self._baton.put_down():
            replies = [self._answers.pop(r.packet.head.request).result() for r in requests]
        for request, reply in zip(requests, replies, strict=True):
            if reply:
                self._receive(request.child, reply.within(self._limit))
