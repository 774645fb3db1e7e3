from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from common.training.weights import Vector
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.matrix import BLOCK_VALUES, spans
from edge_server.defenses.statistics import middle
from edge_server.defenses.updates import Floats, Updates


class ResidualReweighting(Defense):
    """Per coordinate, fit a robust line to the sorted values; trust clients who lie close to it.

    Paper: Fu et al., arXiv 1912.11464.
    Departs: The smallest residual counts towards their median, where the authors' code omits it.
    Weak: Small shifts within the honest spread. Its time grows with the square of the clients.
    """

    ends_chain = True
    needs_dense = True

    tolerance: float = Field(2.0, gt=0, description="Lambda: the residual that is fully trusted")
    delta: float = Field(0.1, ge=0, le=1, description="Below this confidence a value is replaced")

    def least_senders(self) -> int:
        return 3

    def _fit(self, block: NDArray[np.float32], slopes: Vector) -> tuple[Floats, Floats]:
        """The confidence in each value, and the values with the doubtful ones put on the line."""
        n, values = len(block), block.astype(np.float64)
        places, ranks = np.empty_like(values), np.arange(n)[:, None] - (n - 1) / 2
        np.put_along_axis(places, block.argsort(axis=0, kind="stable"), ranks, axis=0)
        line = middle(values, axis=0) + slopes * places
        residuals = np.abs(values - line)
        scale = 1.4826 * (1 + 5 / (n - 1)) * middle(residuals, axis=0) + 1e-7
        leverage = 1 / n + places**2 / (n * (n**2 - 1) / 12)
        confidence = self.tolerance * np.sqrt(2 / n * (1 - leverage)) * scale / residuals
        confidence = confidence.clip(max=1)
        return confidence, np.where(confidence < self.delta, line, values)

    def defend(self, updates: Updates, round: Round) -> Decision:
        slopes = updates.per_coordinate(_repeated_median)

        def fits(block: NDArray[np.float32], span: slice) -> Iterator[tuple[Floats, Floats]]:
            """In pieces, since a fit holds a dozen arrays as large as its input."""
            for piece in spans(block.shape[1], BLOCK_VALUES // (4 * len(block)) + 1):
                yield self._fit(block[:, piece], slopes[span][piece])

        def credit(block: NDArray[np.float32], span: slice) -> Floats:
            totals: Floats = np.sum([c @ c.std(axis=0) for c, _ in fits(block, span)], axis=0)
            return totals

        totals = np.sum(updates.map_blocks(credit), axis=0)
        # With no spread in any confidence, all are trusted alike.
        weights = (totals / totals.max()) ** 2 if totals.max() > 0 else np.ones(len(updates))
        shares, aggregate = weights / weights.sum(), np.empty(updates.width, np.float32)

        def fill(block: NDArray[np.float32], span: slice) -> None:
            aggregate[span] = np.concatenate([shares @ values for _, values in fits(block, span)])

        updates.map_blocks(fill)
        return Decision(weights, "residual", totals, aggregate=aggregate)


def _repeated_median(ordered: NDArray[np.float32]) -> Vector:
    """For each row, the median over i of the median slope from value i to every other."""
    n = ordered.shape[1]
    steps = np.arange(n, dtype=np.float32) - np.arange(n, dtype=np.float32)[:, None]
    slopes = np.empty(len(ordered), np.float32)
    for span in spans(len(ordered), BLOCK_VALUES // n**2 + 1):
        # Halves cannot overflow. A value's slope to itself is NaN, which sorts last.
        halves = np.ascontiguousarray(ordered[span]) / 2
        pairs = (halves[:, None, :] - halves[:, :, None]) / steps
        pairs.sort()
        slopes[span] = middle(pairs[..., (n - 2) // 2] + pairs[..., (n - 1) // 2], axis=1)
    return slopes
