from collections.abc import Sequence
from itertools import compress

import numpy as np

from common.training.alarm import AlarmRule
from common.training.weights import Weights
from edge_server.defenses.base import Briefing, Decision, Rollback, Round
from edge_server.defenses.hedge.reputation import Reputed, votes
from edge_server.defenses.siren.hardened import Examiner
from edge_server.defenses.siren.stage import Siren, draws_alarm
from edge_server.defenses.updates import Updates


class Hedge(Reputed):
    """Reject updates that training on clean data does not explain, and mend what gets through.

    Paper: Hedgerow's own; see [hedge](hedge.md).
    Weak: An attacker who keeps to the honest noise. It doubts clients whose inputs differ in kind.
    """

    needs_root = True
    without_root = "hedge-rootless"

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        siren, dismissed = Siren(), set(round.state.get("dismissed", ()))
        terms = (siren.hold_out, siren.alarm_margin, siren.sigmas)
        # Training from another model would look like an attack.
        return {n: AlarmRule(*terms, n in dismissed, falls_back=False).settings() for n in children}

    def defend(self, updates: Updates, round: Round) -> Decision:
        from edge_server.defenses.hedge.evidence import gather
        from edge_server.defenses.hedge.mixing import remixed

        names, state = updates.names, round.state
        found = gather(updates, round, self.trusted(names, state))
        standing = self.weigh(names, {"foreign": found.foreign, "contrary": found.contrary}, state)
        scaled = updates.narrowed(np.ones(len(names), bool), found.scales)
        weights = remixed(scaled, votes(found.likeness, standing.trust), round)
        loud = [sender.alarm for sender in updates.senders]
        untold = set(state.get("dismissed", ())) - set(names)
        state["dismissed"] = sorted(untold.union(compress(names, loud)))
        # On skewed data, a few clients alarm in most rounds.
        state["alarmed"] = bool(weights @ loud > weights.sum() / 2)
        return Decision(weights, standing.reasons, standing.suspicion, found.scales)

    def mend(self, candidate: Weights, round: Round) -> Weights:
        from edge_server.defenses.hedge.repair import repaired

        # To the cloud, an edge's repair would look like a backdoor.
        return candidate if round.from_parent else repaired(candidate, round)

    def review(self, candidate: Weights, round: Round) -> Rollback | None:
        assert round.root

        def is_alarming() -> bool:
            heard = bool(round.state.get("alarmed"))
            return heard or (round.is_last and draws_alarm(self, candidate, round))

        siren = Siren()
        return Examiner(round.root, siren.margin, siren.sigmas).review(
            candidate, round, is_alarming
        )
