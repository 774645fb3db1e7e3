import math

import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.matrix import BLOCK_VALUES, spans
from edge_server.defenses.statistics import gram_of
from edge_server.defenses.updates import Floats, Updates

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
        width = span.stop - span.start
        size = math.prod(shape[2:]) if convolutions else min(_RUN, width)
        parts = spans(width // size, BLOCK_VALUES // (n * size) + 1)

        def centred_kernels(part: slice) -> Floats:
            columns = slice(span.start + part.start * size, span.start + part.stop * size)
            values = updates.columns(columns).astype(np.float64)
            kernels: Floats = (values - values.mean(axis=0)).reshape(-1, size)
            return kernels

        covariance = gram_of(centred_kernels(part).T for part in parts) / (width // size * n)
        covariance += np.eye(size) * (1e-6 * covariance.trace() / size or 1)
        precision, distances = np.linalg.inv(covariance), np.empty((n, width // size), np.float32)
        for part in parts:
            kernels = centred_kernels(part)
            distances[:, part] = np.vecdot(kernels @ precision, kernels).reshape(n, -1)
        marks = (distances > np.quantile(distances, 1 - self.gamma, method="lower")).sum(axis=1)
        deviations = np.abs(marks - np.median(marks))
        allowed = self.sigmas * max(1.4826 * float(np.median(deviations)), 1)
        return Decision(deviations <= allowed, "kernels", marks)
