import numpy as np
from pydantic import Field

from client.attacks.crafted import Crafted
from client.attacks.scene import Matrix, Scene
from common.training.ranking import dropped, order_of


class Vem(Crafted):
    """Vulnerable edge manipulation: reverse only the weights that a vote can push over the cut.

    Paper: Gong et al., IEEE S&P 2025.
    Departs: Sorting gives the exact best of what the paper searches for, so no cap is needed.
    Weak: The weights near the cut matter least. With many in reach, it is a reversed ranking.
    """

    needs_rankings = True

    most: int | None = Field(
        None, ge=2, description="The most weights of a layer to move; the paper's is 2500"
    )

    def craft(self, scene: Scene) -> Matrix:
        layout, colluders = self.network.layout, scene.colluders
        base = layout.vector(scene.model)
        sent = scene.honest[np.arange(colluders) % len(scene.honest)] + base
        honest_votes = (base + scene.mean) * max(scene.senders - colluders, 1)
        for span in layout.spans.values():
            votes = honest_votes[span]
            order, cut = order_of(votes), dropped(len(votes), self.network.keep)
            in_reach = np.abs(votes[order] - votes[order[cut]]) <= colluders * (len(votes) - 1)
            if self.most:
                in_reach &= np.abs(np.arange(len(votes)) - cut + 0.5) < self.most / 2
            # By the rearrangement inequality, no other order lies further from the honest vote.
            best_first = order[in_reach][::-1]
            for own in sent[:, span]:
                own[best_first] = np.sort(own[best_first])
        return np.asarray(sent - base, np.float32)
