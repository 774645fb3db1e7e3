"""From a round's replies to the matrix that the defense judges."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from flwr.app import Message

from common.config.node import Child
from common.cores import spread
from common.protocol import records
from common.protocol.arrays import Unfit
from common.protocol.compression import codec_among
from common.training.weights import Vector
from edge_server.defenses.base import Briefing, Round
from edge_server.defenses.chain import Chain
from edge_server.defenses.meta_fl import MetaFl
from edge_server.defenses.updates import Sender, Updates
from edge_server.screening import cap_samples, check_envelope, screen
from edge_server.secure_aggregation import COHORT, Cohort, SecureRound, public_keys

Replies = Mapping[str, Message]

_WORTH_A_THREAD = 1 << 19
"""The parameters from which a reply takes longer to subtract than to check."""


@dataclass(frozen=True)
class Intake:
    updates: Updates
    unfit: dict[str, Unfit]
    cohorts: dict[str, int] = field(default_factory=dict)
    """Each member's, from 1."""
    notes: list[str] = field(default_factory=list)


class Inbox:
    """Screens each reply into its row of the round's matrix, in whatever order they come."""

    def __init__(self, asked: Briefing, round: Round, children: Mapping[str, Child]) -> None:
        self._asked, self._round, self._children = asked, round, children
        self._places = {name: place for place, name in enumerate(asked)}
        self._empty()

    def _empty(self) -> None:
        # A row takes no memory until it is written.
        self._matrix = np.empty((len(self._asked), self._round.layout.size), np.float32)
        self._senders: dict[str, Sender] = {}
        self._unfit: dict[str, Unfit] = {}

    def take(self, name: str, reply: Message | None) -> None:
        round, row = self._round, self._matrix[self._places[name]]
        try:
            reply = check_envelope(reply, round.number)
            codec = codec_among({**round.settings, **self._asked[name]}, round.model)
            sender = screen(name, reply, round.model, round.layout, row, codec)
            forwarded = _forwarded(reply, self._children.get(name))
            self._senders[name] = replace(sender, forwarded=forwarded)
        except Unfit as error:
            self._unfit[name] = error.with_traceback(None)

    def rows(self) -> dict[str, Vector]:
        taken = (name for name in self._asked if name in self._senders)
        return {name: self._matrix[self._places[name]].copy() for name in taken}

    def close(self, replies: Replies) -> Intake:
        """Take in those of `replies` that are new, and hand over the matrix, without gaps."""
        new = [
            name for name in self._asked if name not in self._senders and name not in self._unfit
        ]
        threads = len(new) if self._round.layout.size >= _WORTH_A_THREAD else 1
        spread(lambda name: self.take(name, replies.get(name)), new, threads)
        senders = [self._senders[name] for name in self._asked if name in self._senders]
        matrix, unfit = self._matrix, self._unfit
        self._empty()
        for place, sender in enumerate(senders):
            if place != self._places[sender.name]:
                matrix[place] = matrix[self._places[sender.name]]
        updates = Updates(matrix[: len(senders)], cap_samples(senders, self._children))
        return Intake(updates, unfit)


def _forwarded(reply: Message, edge: Child | None) -> dict[str, bytes]:
    """Pieces of one size, and only those about the edge's own clients."""
    status = records.status_of(reply)
    listed, data = status.get(records.FORWARDED_NAMES), status.get(records.FORWARDED)
    if not (edge and isinstance(listed, bytes) and isinstance(data, bytes)):
        return {}
    names, own = listed.decode(errors="replace").split(" ", len(edge.clients)), set(edge.clients)
    size = len(data) // len(names)
    return {n: data[i * size : (i + 1) * size] for i, n in enumerate(names) if n in own}


def cohort_means(
    replies: Replies,
    asked: Briefing,
    round: Round,
    children: Mapping[str, Child],
    stage: MetaFl,
    judges: Chain,
) -> Intake:
    """Cohorts are drawn after training, so that a child who is late for it costs no other."""
    keys, unfit = {}, {}
    for name in asked:
        try:
            reply = check_envelope(replies.get(name), round.number)
            keys[name] = public_keys(records.status_of(reply))
        except Unfit as error:
            unfit[name] = error.with_traceback(None)
    names = list(keys)
    if len(names) < stage.size:
        unfit |= dict.fromkeys(names, Unfit(COHORT, f"{len(names)} replies make no cohort"))
        names = []
    drawn = [[names[i] for i in rows] for rows in stage.draw(np.arange(len(names)), round)]
    members = {f"cohort {number}": own for number, own in enumerate(drawn, 1)}
    cohorts = [
        Cohort(cohort, {name: keys[name] for name in members[cohort]}, settings)
        for cohort, settings in judges.brief(list(members), round).items()
    ]
    secure = SecureRound(round, cohorts, stage.bound)
    matrix = np.empty((len(cohorts), round.layout.size), np.float32)
    senders: list[Sender] = []
    for sender, row in secure.means():
        matrix[len(senders)] = row
        senders.append(sender)
    caps = {s.name: _together([children.get(n) or Child() for n in s.members]) for s in senders}
    return Intake(
        Updates(matrix[: len(senders)], cap_samples(senders, caps)),
        unfit | secure.unfit,
        {name: number for number, own in enumerate(drawn, 1) for name in own},
        secure.notes,
    )


def _together(members: list[Child]) -> Child:
    caps = [member.max_samples for member in members]
    clients = [client for member in members for client in member.clients or ["client"]]
    return Child(max_samples=None if None in caps else sum(filter(None, caps)), clients=clients)
