import numpy as np

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.statistics import gram_of, output_history, sharpened, stacked_blocks
from edge_server.defenses.updates import Updates, cosines_of, ratio


class FoolsGold(Defense):
    """Weigh down clients whose summed updates of the output layer are alike, as sybils' are.

    Paper: Fung et al., RAID 2020.
    Departs: The weights are divided by their sum.
    Weak: A lone attacker, and honest clients with alike data, whom it punishes.
    """

    needs_senders = True

    def least_senders(self) -> int:
        return 2

    def defend(self, updates: Updates, round: Round) -> Decision:
        similarity = cosines_of(gram_of(stacked_blocks(output_history(updates, round))))
        np.fill_diagonal(similarity, 0)
        most = similarity.max(axis=1)
        # An honest client is pardoned for resembling a sybil who resembles another more.
        pardoned = similarity * np.where(most[:, None] < most, ratio(most[:, None], most), 1)
        return Decision(sharpened(1 - pardoned.max(axis=1)), "similarity", most)
