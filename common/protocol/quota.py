"""The coordinates that a parent asks one child, or one cohort, to upload."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.protocol.keystream import keystream

_SEED, _SHARE = "quota-seed", "quota-share"


@dataclass(frozen=True)
class Quota:
    seed: bytes
    share: float

    def settings(self) -> dict[str, bytes | float]:
        return {_SEED: self.seed, _SHARE: self.share}

    @classmethod
    def among(cls, settings: Mapping[str, object]) -> "Quota | None":
        match settings.get(_SEED), settings.get(_SHARE):
            case bytes(seed), float(share):
                return cls(seed, share)
        return None

    def mask(self, size: int) -> NDArray[np.bool_]:
        """Each coordinate is in it with the chance `share`."""
        return keystream(self.seed, 2 * size).view("<u2") < max(1.0, self.share * 2**16)
