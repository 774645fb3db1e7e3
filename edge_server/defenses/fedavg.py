from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class FedAvg(Defense):
    """The mean, weighted by sample counts. It defends against nothing.

    McMahan et al., AISTATS 2017.
    """

    def defend(self, updates: Updates, round: Round) -> Decision:
        return Decision([sender.samples for sender in updates.senders])
