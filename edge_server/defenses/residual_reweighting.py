import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Floats, Updates

_PAIRS_AT_ONCE = 1 << 18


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

    def _fit(self, block: NDArray[np.float32], slopes: Floats) -> tuple[Floats, Floats]:
        """The confidence in each value, and the values with the doubtful ones put on the line."""
        n, values = len(block), block.astype(np.float64)
        places = values.argsort(axis=0, kind="stable").argsort(axis=0) - (n - 1) / 2
        line = np.median(values, axis=0) + slopes * places
        residuals = np.abs(values - line)
        scale = 1.4826 * (1 + 5 / (n - 1)) * np.median(residuals, axis=0) + 1e-7
        leverage = 1 / n + places**2 / (n * (n**2 - 1) / 12)
        confidence = self.tolerance * np.sqrt(2 / n * (1 - leverage)) * scale / residuals
        confidence = confidence.clip(max=1)
        return confidence, np.where(confidence < self.delta, line, values)

    def defend(self, updates: Updates, round: Round) -> Decision:
        slopes = updates.per_coordinate(_repeated_median).astype(np.float64)

        def credit(block: NDArray[np.float32], span: slice) -> Floats:
            confidence, _ = self._fit(block, slopes[span])
            totals: Floats = confidence @ confidence.std(axis=0)
            return totals

        totals = np.sum(updates.map_blocks(credit), axis=0)
        # With no spread in any confidence, all are trusted alike.
        weights = (totals / totals.max()) ** 2 if totals.max() > 0 else np.ones(len(updates))
        shares = weights / weights.sum()
        parts = updates.map_blocks(lambda block, span: shares @ self._fit(block, slopes[span])[1])
        with np.errstate(over="ignore"):
            return Decision(
                weights, "residual", totals, aggregate=np.concatenate(parts).astype("f")
            )


def _repeated_median(ordered: NDArray[np.float32]) -> Floats:
    """For each row, the median over i of the median slope from value i to every other."""
    n = ordered.shape[1]
    own, other = np.nonzero(~np.eye(n, dtype=bool))
    slopes = []
    for rows in np.array_split(ordered, math.ceil(len(ordered) * n**2 / _PAIRS_AT_ONCE)):
        pairs = (rows[:, other].astype(np.float64) - rows[:, own]) / (other - own)
        slopes.append(np.median(np.median(pairs.reshape(-1, n, n - 1), axis=2), axis=1))
    return np.concatenate(slopes)
