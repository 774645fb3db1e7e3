"""An update as whole numbers that wrap around, so that masks cancel exactly in a sum."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.protocol.keystream import keystream
from common.training.weights import Vector

FACTS = ("members", "samples", "loss", "has loss", "clipped")
"""The extras start with these, and go on with the change of each buffer."""

_EXTRA_SCALE = 2.0**20
_LARGEST_EXTRA = 2.0**36


@dataclass(frozen=True)
class Words:
    update: NDArray[np.uint32]
    extras: NDArray[np.uint64]

    @staticmethod
    def scale(bound: float, cohort_size: int) -> float:
        """The finest at which the whole cohort's sum still fits."""
        return (2**31 // cohort_size - 1) / bound

    @classmethod
    def encode(
        cls, update: Vector, extras: NDArray[np.float64], bound: float, cohort_size: int
    ) -> "Words":
        extras = extras.clip(-_LARGEST_EXTRA, _LARGEST_EXTRA)
        extras[FACTS.index("clipped")] = np.count_nonzero(np.abs(update) > bound)
        scaled = update.astype(np.float64).clip(-bound, bound) * cls.scale(bound, cohort_size)
        return cls(
            np.rint(scaled).astype("<i4").view("<u4"),
            np.rint(extras * _EXTRA_SCALE).astype("<i8").view("<u8"),
        )

    def decode(self, bound: float, cohort_size: int) -> tuple[NDArray[np.float64], ...]:
        update = self.update.view("<i4") / self.scale(bound, cohort_size)
        return update, self.extras.view("<i8") / _EXTRA_SCALE

    @classmethod
    def zeros(cls, size: int, extras: int) -> "Words":
        return cls(np.zeros(size, "<u4"), np.zeros(extras, "<u8"))

    @property
    def nbytes(self) -> int:
        return self.update.nbytes + self.extras.nbytes

    def to_bytes(self) -> bytes:
        return self.extras.tobytes() + self.update.tobytes()

    def add(self, data: bytes | NDArray[np.uint8], is_negative: bool = False) -> None:
        join = np.subtract if is_negative else np.add
        join(self.extras, np.frombuffer(data, "<u8", len(self.extras)), out=self.extras)
        join(self.update, np.frombuffer(data, "<u4", offset=self.extras.nbytes), out=self.update)

    def mask(self, seed: bytes, is_negative: bool = False) -> None:
        self.add(keystream(seed, self.nbytes), is_negative)
