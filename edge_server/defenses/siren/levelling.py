"""Scoring a model without holding its sender's mix of classes against it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.training.comparison import Hits, hits

_ITERATIONS = 20


def levelled_hits(logits: NDArray[np.float32], labels: NDArray[Any]) -> Hits:
    """Hits once each class's logit is shifted so that it is predicted as often as it occurs.

    Training on skewed classes mostly adds a constant to each class's logit. That costs an honest
    model much plain accuracy, though it cancels in the mean. Wrong labels and reversed updates
    change how samples rank within a class, which no shift repairs. Amounts are not levelled, since
    shifting them is the plainest attack on regression.
    """
    if labels.dtype.kind == "f":
        return hits(logits, labels)
    if not np.isfinite(logits).all():
        return np.zeros(len(labels), bool)
    centred = logits - logits.mean(axis=0, dtype=np.float64)
    odds = np.exp((centred - centred.max(axis=1, keepdims=True)).clip(min=-200))
    counts = np.bincount(labels, minlength=logits.shape[1])
    factors = np.ones(logits.shape[1])
    for _ in range(_ITERATIONS):
        factors = counts / (odds.T @ (1 / (odds @ factors)))
    return hits(odds * factors, labels)
