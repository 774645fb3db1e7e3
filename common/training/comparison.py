"""Telling whether one model is worse than another, beyond chance."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from common.training.weights import Weights

Hits = NDArray[np.bool_]

NEAR = 0.5
"""A predicted amount is right within this many standard deviations of the labels."""


class Scorer(Protocol):
    labels: NDArray[Any]

    def logits(self, weights: Weights) -> NDArray[np.float32]: ...


def hits(logits: NDArray[Any], labels: NDArray[Any]) -> Hits:
    """Which samples a model gets right. An output that overflowed is wrong."""
    if labels.dtype.kind == "f":
        near: Hits = np.abs(logits[..., 0] - labels) <= NEAR * labels.std()
        return near
    right: Hits = (logits.argmax(axis=-1) == labels) & np.isfinite(logits).all(axis=-1)
    return right


def losses(logits: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.float64]:
    """Each sample's cross-entropy, or for an amount its absolute error."""
    exact = logits.astype(np.float64)
    each: NDArray[np.float64] = (
        np.abs(exact[:, 0] - labels)
        if labels.dtype.kind == "f"
        else np.logaddexp.reduce(exact - np.take_along_axis(exact, labels[:, None], axis=1), axis=1)
    )
    return each


def is_worse(model: Hits, reference: Hits, margin: float, sigmas: float) -> bool:
    """Whether accuracy is over `margin` below the reference's, as a share of it.

    The gap must also exceed `sigmas` standard errors of McNemar's paired test.
    """
    gap = int(reference.sum()) - int(model.sum())
    return bool(
        gap > margin * reference.sum() and gap > sigmas * np.sqrt((model != reference).sum())
    )
