import numpy as np

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.median import median_of
from edge_server.defenses.updates import Updates, length, ratio


class Pefl(Defense):
    """Weigh updates by their correlation with the coordinate-wise median.

    Paper: Liu et al., IEEE TIFS 2021.
    Departs: Only the rule. Its encrypted protocol is broken (Schneider et al., arXiv 2409.19964).
    Weak: Correlation ignores length, so a boosted update passes. Put `norm-clip` first.
    """

    needs_dense = True

    def defend(self, updates: Updates, round: Round) -> Decision:
        centred, size = median_of(updates), updates.width
        centred -= centred.mean(dtype=np.float64)
        sums = updates.dots(np.broadcast_to(np.float32(1), size))
        spreads = np.sqrt((updates.norms() ** 2 - sums**2 / size).clip(min=0))
        # Rounding leaves a little of the mean, which a row's own mean would magnify.
        covariances = updates.dots(centred) - sums * centred.mean(dtype=np.float64)
        correlation = ratio(covariances, spreads * length(centred))
        logits = 2 * np.arctanh(correlation.clip(-0.999999, 0.999999))
        return Decision((logits - 0.5).clip(min=0), "correlation", correlation)
