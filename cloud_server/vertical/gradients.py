"""What the active party does to gradients before a passive one sees them."""

import numpy as np
from numpy.typing import NDArray

from common.config.schema import VerticalSettings

Gradient = NDArray[np.float32]

_LONGEST_ROW = 0.2


class Veil:
    def __init__(self, settings: VerticalSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self._unsent: dict[str, Gradient] = {}

    def over(self, party: str, gradient: Gradient) -> Gradient:
        """`gradient` has a row for each sample, of the summed loss."""
        if scale := self._settings.noise:
            shrink = max(1, np.linalg.norm(gradient, axis=1).max() / _LONGEST_ROW)
            noise = self._rng.laplace(0, scale, gradient.shape)
            gradient = (gradient / shrink + noise).astype(np.float32)
        if share := self._settings.drop:
            # What was dropped belongs to a place in the batch, so it goes when the size changes.
            if (unsent := self._unsent.get(party)) is not None and unsent.shape == gradient.shape:
                gradient = gradient + unsent
            is_sent = np.abs(gradient) >= np.quantile(np.abs(gradient), share)
            self._unsent[party], gradient = gradient * ~is_sent, gradient * is_sent
        return gradient
