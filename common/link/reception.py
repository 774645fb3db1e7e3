"""A server's door: who gets a stream, and who gets an answer to a call."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import grpc
from grpc import StatusCode

from common.config.errors import InputError, RunError
from common.identity.certificates import OPERATOR, Identity, read_identity
from common.link import link_pb2 as pb
from common.link.channel import PROCESS_KEY, VERSION, VERSION_KEY
from common.link.roster import Roster
from common.link.session import Session
from common.link.throttle import Throttle

log = logging.getLogger("hedgerow.link")

Desk = Callable[[Identity, bool, str], str]
"""Answers a call, given who asks, whether that is the operator, and the question as JSON."""

_PROBE_S = 5.0
_QUESTION_S = 10.0
_OFFENCE_TOKENS = 5
_REPORT_EVERY_S = 60.0


class _Refusal(Exception):
    def __init__(self, code: StatusCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Reception:
    def __init__(
        self,
        roster: Roster,
        sessions: dict[str, Session],
        serve: Callable[[Session, Any], Awaitable[None]],
    ) -> None:
        self._roster = roster
        self._sessions = sessions
        self._serve = serve
        self._dials = Throttle(burst=20, per_second=1)
        self._calls = Throttle(burst=20, per_second=2)
        self._reports = Throttle(burst=1, per_second=1 / _REPORT_EVERY_S)
        self.desk: Desk | None = None
        self.duplicates = Counter[str]()
        """How often a second process came with each child's certificate."""

    @property
    def methods(self) -> dict[str, Any]:
        return {
            "Join": grpc.stream_stream_rpc_method_handler(self._join),
            "Call": grpc.stream_unary_rpc_method_handler(
                self._call, pb.Json.FromString, pb.Json.SerializeToString
            ),
        }

    @contextmanager
    def _answering(self, context: Any) -> Iterator[None]:
        # context.abort() would leave a reference cycle, and with it all that the peer has sent.
        try:
            yield
        except (_Refusal, InputError, RunError) as error:
            if isinstance(error, RunError):
                log.error("%s", error)
            usual = (
                StatusCode.INTERNAL if isinstance(error, RunError) else StatusCode.INVALID_ARGUMENT
            )
            context.set_code(getattr(error, "code", usual))
            context.set_details(str(error)[:1000])

    def _greet(self, context: Any, throttle: Throttle) -> tuple[bytes, Identity]:
        certificate = context.auth_context()["x509_pem_cert"][0]
        peer = read_identity(certificate)
        # A revoked key must not use up the turns of the key that replaced it.
        if self._roster.is_revoked(certificate):
            self._refuse(peer, self._roster.refusal(certificate))
        if not throttle.allows(f"{peer.role} {peer.name}"):
            raise _Refusal(StatusCode.RESOURCE_EXHAUSTED, f"{peer.name} dials too often")
        if (theirs := dict(context.invocation_metadata()).get(VERSION_KEY, "1")) != VERSION:
            reason = f"{peer.name} speaks version {theirs!s:.8} of the link, and "
            reason += f"{self._roster.name} speaks {VERSION}"
            self._refuse(peer, reason, StatusCode.FAILED_PRECONDITION)
        return certificate, peer

    def _refuse(
        self, peer: Identity, reason: str | None, code: StatusCode = StatusCode.PERMISSION_DENIED
    ) -> None:
        if reason:
            if self._reports.allows(f"refused {peer.name}"):
                log.warning("refused a connection: %s", reason)
            raise _Refusal(code, reason)

    async def _join(self, _: AsyncIterator[bytes], context: Any) -> None:
        with self._answering(context):
            certificate, peer = self._greet(context, self._dials)
            process = str(dict(context.invocation_metadata()).get(PROCESS_KEY, ""))
            twice = f"another process is connected as {peer.name}"
            self._refuse(peer, self._roster.refusal(certificate))
            # The first holder keeps its place while it lives, so two never take turns.
            while (holder := self._sessions.get(peer.name)) and holder.process != process:
                if await holder.is_alive(_PROBE_S):
                    self._report_duplicate(peer.name, context.peer())
                    raise _Refusal(StatusCode.ALREADY_EXISTS, twice)
                if self._sessions.get(peer.name) is holder:
                    break
            # It may have been revoked meanwhile.
            self._refuse(peer, self._roster.refusal(certificate))
            self._roster.admit(certificate)
            if holder:
                holder.end(StatusCode.ALREADY_EXISTS, twice)
            session = Session(peer.name, certificate, process)
            await self._serve(session, context)
            code, reason = session.ended.result()
            if code == StatusCode.INVALID_ARGUMENT:
                self._dials.charge(f"{peer.role} {peer.name}", _OFFENCE_TOKENS)
                log.warning("dropped %s: %s", peer.name, reason)
            if code != StatusCode.OK:
                raise _Refusal(code, reason)

    def _report_duplicate(self, child: str, address: str) -> None:
        self.duplicates[child] += 1
        if self._reports.allows(f"duplicate {child}"):
            detail = f"two processes hold its certificate; refused the second, at {address}"
            self._roster.note("duplicate", child, detail)

    async def _call(self, questions: AsyncIterator[pb.Json], context: Any) -> pb.Json:
        with self._answering(context):
            certificate, peer = self._greet(context, self._calls)
            is_this_server = peer.name == self._roster.name and peer.role != "client"
            if not (is_operator := is_this_server or peer.role == OPERATOR):
                self._refuse(peer, self._roster.refusal(certificate))
            if not self.desk:
                raise _Refusal(StatusCode.ABORTED, f"{self._roster.name} is still starting")
            question = pb.Json()
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUESTION_S):
                    question = await anext(aiter(questions), question)
            return pb.Json(text=self.desk(peer, is_operator, question.text))
        return pb.Json()
