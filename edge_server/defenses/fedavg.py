from common.training.weights import Vector
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


def by_sample_count(updates: Updates, aggregate: Vector | None = None) -> Decision:
    capped = ", ".join(sender.name for sender in updates.senders if sender.was_capped)
    note = (
        f"capped the sample count of {capped}; if it is true, set max_samples" if capped else None
    )
    return Decision([sender.samples for sender in updates.senders], aggregate=aggregate, note=note)


class FedAvg(Defense):
    """The mean, weighted by sample counts. It defends against nothing.

    Paper: McMahan et al., AISTATS 2017.
    Departs: Counts are capped.
    Weak: One attacker can set the model.
    """

    def defend(self, updates: Updates, round: Round) -> Decision:
        return by_sample_count(updates)
