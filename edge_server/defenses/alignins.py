import numpy as np
from pydantic import Field

from common.config.schema import share_of
from common.training.weights import Vector
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Floats, Updates


class AlignIns(Defense):
    """Drop updates whose angle to the model, or agreement with the majority's signs, stands out.

    Paper: Xu et al., CVPR 2025.
    Weak: Backdoors on skewed data. It drops a good share of honest updates in every round.
    """

    needs_dense = True

    top: float = Field(0.3, gt=0, le=1, description="Share of the largest values whose signs count")
    radius: float = Field(1.0, gt=0, description="Standard deviations from the median that pass")

    def least_senders(self) -> int:
        return 3

    def defend(self, updates: Updates, round: Round) -> Decision:
        votes = updates.map_blocks(lambda b, _: np.sign(np.sign(b).sum(axis=0)).astype(np.int8))
        majority = np.concatenate(votes)
        count = share_of(self.top, updates.width)

        def agreement(row: Vector) -> float:
            largest = np.argpartition(np.abs(row), -count)[-count:]
            return float(np.mean(np.sign(row[largest]) == majority[largest]))

        signs = _deviations(np.array([agreement(updates.row(i)) for i in range(len(updates))]))
        angles = _deviations(updates.cosines_with(round.layout.vector(round.model)))
        scores = np.maximum(signs, angles)
        is_kept = scores < self.radius
        scales = (
            updates.clipping(float(np.median(updates.norms()[is_kept]))) if is_kept.any() else None
        )
        return Decision(
            is_kept, np.where(signs > angles, "signs", "angle").tolist(), scores, scales
        )


def _deviations(values: Floats) -> Floats:
    return np.abs(values - np.median(values)) / max(float(values.std()), 1e-9)
