from collections.abc import Sequence

import numpy as np
from pydantic import Field

from common.training.ranking import TOP_SHARE, inverse, order_of
from common.training.weights import Vector
from edge_server.defenses.base import Briefing, Decision, Defense, Round
from edge_server.defenses.updates import Floats, Updates


def vote(updates: Updates, weights: Floats, round: Round) -> Vector:
    """Per layer, rank the weights by their summed positions. A tie keeps the old order."""
    base = round.layout.vector(round.model)
    # Whole weights make exact sums, so that ties are ties in any order of the rows.
    votes = np.rint(weights / weights.max() * 256)
    totals = np.concatenate(updates.map_blocks(lambda block, _: votes @ block))
    means = totals / votes.sum() + base
    for span in round.layout.spans.values():
        sent = order_of(base[span])
        means[span] = inverse(sent[np.argsort(means[span][sent], kind="stable")])
    return np.asarray(means - base, np.float32)


class Frl(Defense):
    """Federated rank learning: clients rank frozen random weights, and the server counts votes.

    Paper: Mozaffari et al., USENIX Security 2023.
    Departs: Scores count with their sign, in training as in the ranking.
    Weak: It bounds each voter's say but finds no attacker, so a large minority does harm.
    """

    ends_chain = True
    needs_rankings = True

    top: float = Field(
        1.0, gt=0, le=1, description="Share of each ranking to upload; below 1 is sparse FRL"
    )

    @property
    def packs_uploads(self) -> bool:
        return self.top < 1

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        return {name: {TOP_SHARE: self.top} if self.packs_uploads else {} for name in children}

    def defend(self, updates: Updates, round: Round) -> Decision:
        equal = np.ones(len(updates))
        return Decision(equal, aggregate=vote(updates, equal, round))
