import math

import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates

_RUN = 9


class Ariba(Defense):
    """Mark the most unusual kernels of a layer, and drop clients with oddly many or few marks.

    Paper: Mi et al., arXiv 2202.04311.
    Departs: The thresholds are ours. It takes the first convolution, or else runs of nine weights.
    Weak: An attack that leaves that layer alone; skewed data.
    """

    gamma: float = Field(0.15, gt=0, lt=1, description="Share of all kernels to mark")
    sigmas: float = Field(3.0, gt=0, description="Robust deviations from the median that pass")

    def least_senders(self) -> int:
        return 3

    def defend(self, updates: Updates, round: Round) -> Decision:
        n, layers = len(updates), round.layers()
        convolutions = [layer for layer in layers if math.prod(layer[1][2:]) > 1]
        span, shape = (convolutions or layers)[0]
        values = updates.columns(span).astype(np.float64)
        size = math.prod(shape[2:]) if convolutions else min(_RUN, values.shape[1])
        centred = (values - values.mean(axis=0))[:, : values.shape[1] // size * size]
        kernels = centred.reshape(-1, size)
        covariance = kernels.T @ kernels / len(kernels)
        covariance += np.eye(size) * (1e-6 * covariance.trace() / size or 1)
        distances = (kernels * np.linalg.solve(covariance, kernels.T).T).sum(axis=1)
        marks = (distances > np.quantile(distances, 1 - self.gamma)).reshape(n, -1).sum(axis=1)
        deviations = np.abs(marks - np.median(marks))
        allowed = self.sigmas * max(1.4826 * float(np.median(deviations)), 1)
        return Decision(deviations <= allowed, "kernels", marks)
