import numpy as np

from common.training.weights import Vector
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.trimmed_mean import middle_mean
from edge_server.defenses.updates import Updates


def median_of(updates: Updates) -> Vector:
    return middle_mean(updates, (len(updates) - 1) // 2)


class Median(Defense):
    """Per coordinate, the median; for an even count, the mean of the middle two.

    Paper: Yin et al., ICML 2018.
    Weak: Small shifts within the honest spread; a hostile majority.
    """

    ends_chain = True
    needs_dense = True

    def caveat(self, senders: int) -> str | None:
        return f"of {senders} updates is a plain mean" if senders < 3 else None

    def defend(self, updates: Updates, round: Round) -> Decision:
        return Decision(np.ones(len(updates)), aggregate=median_of(updates))
