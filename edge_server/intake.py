"""From a round's replies to the matrix that the defense judges."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from flwr.app import Message

from common.config.node import Child
from common.protocol import records
from common.protocol.arrays import Unfit
from common.protocol.compression import codec_among
from edge_server.defenses.base import Briefing, Round
from edge_server.defenses.chain import Chain
from edge_server.defenses.meta_fl import MetaFl
from edge_server.defenses.updates import Sender, Updates
from edge_server.screening import cap_samples, check_envelope, screen
from edge_server.secure_aggregation import COHORT, Cohort, SecureRound, public_keys

Replies = Mapping[str, Message]


@dataclass(frozen=True)
class Intake:
    updates: Updates
    unfit: dict[str, Unfit]
    cohorts: dict[str, int] = field(default_factory=dict)
    """Each member's, from 1."""
    notes: list[str] = field(default_factory=list)


def single_updates(
    replies: Replies, asked: Briefing, round: Round, children: Mapping[str, Child]
) -> Intake:
    matrix = np.empty((len(replies), round.layout.size), np.float32)
    senders: list[Sender] = []
    unfit = {}
    for name, settings in asked.items():
        try:
            reply = check_envelope(replies.get(name), round.number)
            codec, row = (
                codec_among({**round.settings, **settings}, round.model),
                matrix[len(senders)],
            )
            sender = screen(name, reply, round.model, round.layout, row, codec)
            senders.append(replace(sender, forwarded=_forwarded(reply, children.get(name))))
        except Unfit as error:
            unfit[name] = error.with_traceback(None)
    return Intake(Updates(matrix[: len(senders)], cap_samples(senders, children)), unfit)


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
