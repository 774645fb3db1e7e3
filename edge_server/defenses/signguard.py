import numpy as np
from pydantic import Field

from common.config.schema import share_of
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.statistics import sampled_columns
from edge_server.defenses.updates import Updates, ratio


class SignGuard(Defense):
    """Keep updates of a usual length whose shares of positive, zero and negative values cluster.

    Paper: Xu et al., ICDCS 2022.
    Departs: The coordinates are a random sample, where the authors' code takes one random run.
    Weak: Attacks that keep the shares of signs, as a reversal does if they are about even.
    """

    needs_dense = True

    lower: float = Field(0.1, ge=0, description="The shortest update, in median norms")
    upper: float = Field(3.0, gt=0, description="The longest update, in median norms")
    sample: float = Field(0.1, gt=0, le=1, description="Share of the coordinates to count")

    def least_senders(self) -> int:
        return 4

    def defend(self, updates: Updates, round: Round) -> Decision:
        from sklearn.cluster import MeanShift, estimate_bandwidth

        norms = updates.norms()
        usual = float(np.median(norms))
        is_usual = (norms >= self.lower * usual) & (norms <= self.upper * usual)
        values = sampled_columns(updates, share_of(self.sample, updates.width), round)
        counts = np.stack([(values > 0).sum(1), (values == 0).sum(1), (values < 0).sum(1)], axis=1)
        shares = ratio(counts, counts.max(axis=0))
        bandwidth = max(estimate_bandwidth(shares, quantile=0.5), 1e-6)
        # The first cluster is the densest.
        is_alike = MeanShift(bandwidth=bandwidth, cluster_all=False).fit(shares).labels_ == 0
        reasons = np.where(is_usual, "signs", "norm").tolist()
        return Decision(is_usual & is_alike, reasons, norms, updates.clipping(usual))
