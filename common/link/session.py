"""One child's stream, as its parent holds it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any

import grpc

from common.identity.certificates import expiry
from common.link.wire import PING, Assembler, Packet, WireError

PING_EVERY_S = 10.0
_STRAY_MESSAGES = 4
_CHUNKS_AT_ONCE, _SLOT_S, _SMALL_BYTES = 32, 0.25, 1 << 16


class Pacer:
    """Lets only a few chunks be on their way at once, or gRPC would buffer one for every child."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_CHUNKS_AT_ONCE)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        await self._slots.acquire()
        # A slow child gives its slot up and goes on without one, so it holds nobody back.
        held = asyncio.get_running_loop().create_future()
        held.add_done_callback(lambda _: self._slots.release())
        timer = asyncio.get_running_loop().call_later(_SLOT_S, held.cancel)
        try:
            yield
        finally:
            timer.cancel()
            held.cancel()

    def slot_for(self, size: int) -> AbstractAsyncContextManager[None]:
        return self._slot() if size > _SMALL_BYTES else nullcontext()


class Session:
    def __init__(self, child: str, certificate: bytes, process: str) -> None:
        self.child = child
        self.certificate = certificate
        self.certificate_expires = expiry(certificate)
        self.process = process
        """Random for each start of the child, to tell a redial from a second holder of its key."""
        self.last_contact = time.time()
        self.ended: asyncio.Future[tuple[grpc.StatusCode, str]] = asyncio.Future()
        self._unsent: deque[int] = deque(maxlen=8)
        self._wake = asyncio.Event()
        self._heard = asyncio.Event()
        self._must_ping = False
        # A child may send one message for each request, and one ping for each ping.
        self._messages_due = _STRAY_MESSAGES
        self._pings_due = 0

    def queue(self, request: int) -> None:
        self._unsent.append(request)
        self._wake.set()

    def end(self, code: grpc.StatusCode, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result((code, reason))

    async def is_alive(self, patience_s: float) -> bool:
        self._heard.clear()
        self._must_ping = True
        self._wake.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), patience_s)
        return self._heard.is_set() and not self.ended.done()

    def close(self) -> None:
        self.end(grpc.StatusCode.OK, "")
        self._heard.set()

    async def read(
        self, context: Any, pacer: Pacer, assembler: Assembler, deliver: Callable[[Packet], None]
    ) -> None:
        # gRPC's own iterator would keep each child's last frame while it waits for the next.
        while True:
            async with pacer.slot_for(assembler.missing):
                if (frame := await context.read()) is grpc.aio.EOF:
                    return
            self.last_contact = time.time()
            self._heard.set()
            packet = None if frame == PING else assembler.feed(frame)
            self._pings_due -= frame == PING
            self._messages_due -= packet is not None
            if min(self._pings_due, self._messages_due) < 0:
                raise WireError("it sends more than it was asked for")
            if packet:
                deliver(packet)
            del frame, packet  # Or they would stay in memory until the next round.

    async def write(
        self, context: Any, pacer: Pacer, frames_of: Callable[[int], Sequence[bytes]]
    ) -> None:
        while True:
            if self._must_ping:
                self._must_ping = False
                self._pings_due += 1
                await context.write(PING)
            elif self._unsent:
                await self._write_request(context, pacer, frames_of(self._unsent.popleft()))
            else:
                self._wake.clear()
                try:
                    async with asyncio.timeout(PING_EVERY_S):
                        await self._wake.wait()
                except TimeoutError:
                    self._must_ping = True

    async def _write_request(self, context: Any, pacer: Pacer, frames: Sequence[bytes]) -> None:
        self._messages_due = min(self._messages_due + bool(frames), 2 * _STRAY_MESSAGES)
        for frame in frames:
            async with pacer.slot_for(len(frame)):
                await context.write(frame)
