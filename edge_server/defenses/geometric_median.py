import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class GeometricMedian(Defense):
    """The point with the least sum of distances to the updates, by Weiszfeld's iteration.

    Paper: Pillutla et al., IEEE TSP 2022.
    Departs: It iterates to convergence, on the Gram matrix. ByzFL takes three steps from zero.
    Weak: Small shifts within the honest spread; a hostile majority.
    """

    ends_chain = True

    iterations: int = Field(200, ge=1, description="The most steps to take")

    def defend(self, updates: Updates, round: Round) -> Decision:
        gram = updates.gram()
        distances = np.median(np.sqrt(updates.squared_distances()), axis=1)
        # Below this, a distance is rounding error.
        floor = 1e-7 * float(np.median(updates.norms())) or 1e-150
        weights = np.zeros(len(updates))
        for _ in range(self.iterations):
            before, weights = weights, 1 / np.maximum(distances, floor)
            weights /= weights.sum()
            pulls = gram @ weights
            distances = np.sqrt((gram.diagonal() - 2 * pulls + weights @ pulls).clip(min=0))
            if (np.abs(weights - before) <= 1e-7 * before).all():
                break
        return Decision(weights, "distance", distances, aggregate=updates.weighted_sum(weights))
