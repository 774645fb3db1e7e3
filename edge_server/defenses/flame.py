import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates
from edge_server.defenses.weak_dp import noisy_mean


class Flame(Defense):
    """Keep the majority cluster by angle, clip to the median norm, average, and add noise.

    Paper: Nguyen et al., USENIX Security 2022.
    Departs: It clusters updates, since whole models are all nearly parallel. No two-party form.
    Weak: Backdoors on skewed data. It admits little more than half, even when nobody attacks.
    """

    ends_chain = True

    noise: float = Field(0.001, ge=0, description="Noise deviation, as a share of the median norm")

    def least_senders(self) -> int:
        return 3

    def defend(self, updates: Updates, round: Round) -> Decision:
        from hdbscan import hdbscan

        distances = 1 - updates.cosines()
        np.fill_diagonal(distances, 0)
        labels, *_ = hdbscan(
            distances,
            min_cluster_size=len(updates) // 2 + 1,
            min_samples=1,
            metric="precomputed",
            allow_single_cluster=True,
        )
        admitted = labels >= 0
        scores = np.median(distances, axis=1)
        if not admitted.any():
            return Decision(admitted, "cluster", scores)
        bound = float(np.median(updates.norms()))
        clipped = updates.narrowed(admitted, updates.clipping(bound))
        mean = noisy_mean(clipped, self.noise * bound, round)
        return Decision(admitted, "cluster", scores, aggregate=mean)
