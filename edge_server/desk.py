"""Answering the operator, and the children, while a server runs."""

import time

from pydantic import ValidationError

from common.config.errors import InputError
from common.config.section import suggest
from common.identity.certificates import Credentials, Identity
from common.link.server import LinkServer
from common.protocol.status import Answer, NodeStatus, Phase, Question, ServerStatus
from common.protocol.verdict import Verdict
from edge_server.tier import Tier


class Desk:
    def __init__(self, tier: Tier, server: LinkServer, credentials: Credentials) -> None:
        self.tier = tier
        self._server = server
        self._credentials = credentials
        self._claims: dict[str, ServerStatus] = {}
        server.reception.desk = self.answer

    def status(self) -> ServerStatus:
        names = sorted({*self.tier.roster.children, *self.tier.roster.revoked})
        return self._status_with([self._node(name) for name in names])

    def _status_with(self, nodes: list[NodeStatus]) -> ServerStatus:
        tier, roster = self.tier, self.tier.roster
        return ServerStatus(
            name=roster.name,
            time=time.time(),
            state=self._state(),
            round=tier.standing.round,
            rounds=tier.strategy.last_round,
            quorum=tier.quorum,
            certificate_expires=self._credentials.renewed().expires,
            nodes=nodes,
        )

    def _state(self) -> Phase:
        if self._server.has_ended:
            return "finished"
        if self.tier.is_below_quorum:
            return "below quorum"
        return "running" if self.tier.standing.round else "starting"

    def _node(self, name: str) -> NodeStatus:
        standing, roster = self.tier.standing, self.tier.roster
        contact, expires = self._server.last_seen.get(name, (None, None))
        if session := self._server.sessions.get(name):
            contact, expires = session.last_contact, session.certificate_expires
        latest = standing.verdicts.get(name, {})
        is_pardoned = roster.pardons.get(name, 0) > standing.pardons.get(name, 0)
        return NodeStatus(
            name=name,
            role=self.tier.serving.child_role,
            connected=session is not None,
            last_contact=contact,
            certificate_expires=expires,
            penalty=0.0 if is_pardoned else standing.penalties.get(name),
            banned=name in standing.banned and not is_pardoned,
            revoked=name not in roster.children,
            duplicates=self._server.reception.duplicates[name],
            round=latest.get("round"),
            verdict=Verdict(**latest["verdict"]) if latest else None,
        )

    def answer(self, peer: Identity, is_operator: bool, text: str) -> str:
        try:
            question = Question.model_validate_json(text)
        except ValidationError:
            raise InputError("The question is not valid.") from None
        answer = Answer()
        if question.action == "status":
            answer = self._everything() if is_operator else self._own_row(peer.name)
        elif (
            question.action == "report"
            and question.report
            and peer.role == "edge"
            and not is_operator
        ):
            answer = self._take_report(peer.name, question, question.report)
        elif question.action == "unban" and question.node and is_operator:
            self._unban(question.node)
        elif question.action == "revoke" and question.revoked and is_operator:
            self.revoke(question.revoked)
        else:
            raise InputError(f"{peer.name} may not ask that of {self.tier.roster.name}.")
        return answer.model_dump_json(exclude_defaults=True)

    def _everything(self) -> Answer:
        edges = [self._claims[n] for n in sorted(self.tier.roster.children) if n in self._claims]
        return Answer(servers=[self.status(), *edges])

    def _own_row(self, child: str) -> Answer:
        """A child learns nothing of its siblings, nor the score that a defense gave it."""
        node = self._node(child)
        verdict = node.verdict and node.verdict.model_copy(update={"score": None, "weight": 0.0})
        own = self._status_with([node.model_copy(update={"verdict": verdict})])
        return Answer(servers=[own], terms=self.tier.task.terms)

    def _take_report(self, edge: str, question: Question, report: ServerStatus) -> Answer:
        roster = self.tier.roster
        if question.certificates:
            roster.vouch(edge, question.certificates)
            self._server.limits = self.tier.limits
        clients = roster.children[edge].clients if edge in roster.children else []
        own = set(clients)
        nodes = list({node.name: node for node in report.nodes if node.name in own}.values())
        self._claims[edge] = report.model_copy(update={"name": edge, "nodes": nodes})
        count, signed = roster.revocations
        return Answer(clients=clients, revoked=signed if count > question.revoked_keys else None)

    def _unban(self, child: str) -> None:
        roster = self.tier.roster
        if edges := [name for name, edge in roster.children.items() if child in edge.clients]:
            raise InputError(f"The parent of {child} is {edges[0]}. Give that kit instead.")
        if child not in roster.children:
            raise InputError(
                f"{child} is no child of {roster.name}. {suggest(child, roster.children)}"
            )
        if not self._node(child).banned:
            raise InputError(f"{child} is not banned. `hedgerow status` shows who is.")
        roster.pardon(child)

    def revoke(self, signed: str) -> None:
        if not self.tier.roster.revoke(signed):
            raise InputError("This federation's CA did not sign the list of revoked keys.")
        self._server.drop_revoked()
