"""An edge: a server to its clients, and a client to the cloud."""

import time

from common.link.grid import ChildGrid
from common.protocol.participant import Assignment, Contribution, Participant
from common.protocol.responder import NoAnswer
from common.protocol.verdict import EdgeReport, Verdict
from common.training.alarm import AlarmRule
from common.training.comparison import Scorer
from common.training.weights import Weights
from edge_server.screening import pool_metrics
from edge_server.tier import BelowQuorum, Step, Tier

# The rest of the cloud's deadline is for judging, committing and the upload.
_SHARE_OF_DEADLINE = 0.9


class Edge(Participant):
    def __init__(self, tier: Tier, grid: ChildGrid) -> None:
        super().__init__(tier.task, tier.metrics)
        self.tier = tier
        self.grid = grid

    def alarm_data(self, rule: AlarmRule) -> Scorer | None:
        return self.tier.root

    def learn(self, start: Weights, assignment: Assignment) -> Contribution:
        self.grid.join_run(assignment.run)
        give_up_at = time.monotonic() + _SHARE_OF_DEADLINE * assignment.seconds_left
        local_rounds = self.tier.serving.local_rounds
        received = self.grid.bytes_received
        model, metrics = None, {}
        verdicts: list[Verdict] = []
        notes: list[str] = []
        for local in range(1, local_rounds + 1):
            number = (assignment.round - 1) * local_rounds + local
            step = Step(number, assignment.global_round, assignment.train, give_up_at)
            try:
                result, _ = self.tier.run_round(self.grid, model or start, step, self.memory)
            except BelowQuorum:
                if local == 1:
                    raise NoAnswer from None
                notes.append(f"below quorum from local round {local}")
                break
            if result.model is not None and result.accepted:
                model, metrics = result.model, pool_metrics(result.accepted)
            verdicts += [v.model_copy(update={"local_round": local}) for v in result.verdicts]
            notes += result.notes
        uplink_bytes = self.grid.bytes_received - received
        report = EdgeReport(verdicts=verdicts, uplink_bytes=uplink_bytes, notes=notes)
        self.journal.append({"round": assignment.global_round, **report.model_dump()})
        return Contribution(model, metrics, report)
