import numpy as np

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates, length, ratio


class FlTrust(Defense):
    """Weigh updates by their cosine with the server's own, and scale them to its length.

    Paper: Cao et al., NDSS 2021.
    Weak: A backdoor at a small angle to the honest update; a root set unlike the clients' data.
    """

    needs_root = True

    def defend(self, updates: Updates, round: Round) -> Decision:
        own = np.nan_to_num(round.train_on_root(), nan=0, posinf=0, neginf=0)
        cosines = updates.cosines_with(own)
        # A larger factor would overflow float32, and only a denormal update needs one.
        scales = ratio(length(own), updates.norms()).clip(max=1e30)
        return Decision(cosines.clip(min=0), "angle", cosines, scales)
