"""An edge's standing call to the cloud: its status goes up, and revocations come down.

It runs apart from the rounds, so that the cloud can show an edge that is stuck.
"""

import logging
import threading
from contextlib import suppress
from itertools import islice

import grpc

from common.config.errors import RunError
from common.config.node import Parent
from common.identity.certificates import Credentials
from common.link.channel import call
from common.protocol.status import Answer, Question
from edge_server.desk import Desk

log = logging.getLogger("hedgerow.link")

REPORT_EVERY_S = 2.0


class Reporter:
    def __init__(self, desk: Desk, credentials: Credentials, cloud: Parent) -> None:
        self._desk = desk
        self._credentials = credentials
        self._cloud = cloud
        self._known: set[str] = set()
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="reporter", daemon=True).start()

    def close(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(REPORT_EVERY_S):
            self._report()

    def introduce_newcomers(self) -> None:
        """Before a reply, so that the cloud keeps the verdicts on a device's first round."""
        if self._desk.tier.roster.enrolled().keys() - self._known:
            self._report()

    def _report(self) -> None:
        roster = self._desk.tier.roster
        unknown = (text for name, text in roster.enrolled().items() if name not in self._known)
        question = Question(
            action="report",
            report=self._desk.status(),
            certificates=list(islice(unknown, 100)),
            revoked_keys=roster.revocations[0],
        )
        # The uplink explains a cloud that is away.
        with suppress(grpc.RpcError):
            text = call(self._credentials, self._cloud, question.model_dump_json(exclude_none=True))
            try:
                answer = Answer.model_validate_json(text)
                self._known = set(answer.clients)
                if answer.revoked:
                    self._desk.revoke(answer.revoked)
            except (ValueError, RunError) as error:
                log.error("cannot use the cloud's answer: %r", str(error)[:200])
