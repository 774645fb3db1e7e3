"""What `hedge` is held against, beside real defenses."""

import numpy as np

from common.training.weights import Weights
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.hedge.mixing import remixed
from edge_server.defenses.hedge.stage import Hedge
from edge_server.defenses.updates import Updates


class HonestOnly(Defense):
    """FedAvg without the attackers, who still tune their triggers to its models.

    It is told who attacks, so it is no defense.
    """

    without: list[str]

    def defend(self, updates: Updates, round: Round) -> Decision:
        counts = np.array([sender.samples for sender in updates.senders])
        return Decision(counts * ~np.isin(updates.names, self.without), "known")


class RootTrained(Defense):
    """FedAvg with all that `hedge` fits to the root set, its weights and its repair."""

    needs_root = True

    def defend(self, updates: Updates, round: Round) -> Decision:
        counts = np.array([sender.samples for sender in updates.senders])
        return Decision(remixed(updates, counts, round))

    def mend(self, candidate: Weights, round: Round) -> Weights:
        return Hedge().mend(candidate, round)
