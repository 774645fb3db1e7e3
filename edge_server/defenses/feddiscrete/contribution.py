"""From the masks of the last layer, `voters x classes x features`, to each voter's trust."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_server.defenses.statistics import principal_scores
from edge_server.defenses.updates import Floats, cosines_of, ratio

Masks = NDArray[np.bool_]

_MEMORY = 0.7
_SKEWED = (1.5, 1.8)
_FULL_TRUST, _NO_TRUST = 1.5, 2.0


def by_dissent(
    masks: Masks, names: Sequence[str], history: dict[str, Any]
) -> tuple[Floats, Floats]:
    """Trust, and the score: in its worst class, how many times more than usual a voter dissents.

    Dissent is the share of a class's mask that differs from the majority's, averaged over rounds.
    """
    features = masks.shape[2]
    # Where the vote is tied, everyone is half against it.
    margins = 2 * masks.sum(axis=0, dtype=np.int32) - len(masks)
    against = [(np.where(own, margins < 0, margins > 0)).mean(axis=1) for own in masks]
    dissent = against + (margins == 0).mean(axis=1) / 2
    # Late in a run nearly all agree, and one differing weight must not look like many.
    relative = dissent / np.maximum(np.median(dissent, axis=0), 1 / features**0.5 / 2)
    for name, latest in zip(names, relative, strict=True):
        history[name] = _MEMORY * history.get(name, 1.0) + (1 - _MEMORY) * latest
    own = np.array([history[name] for name in names])
    # On strongly skewed data most voters dissent in some class, and one may hold a class alone.
    skew = np.interp(np.median(relative.max(axis=1)), _SKEWED, [0, 1])
    scores = (1 - skew) * own.max(axis=1) + skew * own.mean(axis=1)
    return np.interp(scores, [_FULL_TRUST, _NO_TRUST], [1, 0]), scores


def by_similarity(
    changes: Floats, names: Sequence[str], history: dict[str, Any], is_literal: bool
) -> tuple[Floats, Floats]:
    """The paper's Algorithm 1, on each mask less the first one. Trust, and this round's cosine.

    The literal form takes that cosine between vectors of two different principal bases.
    """
    reduced = _plane(cosines_of(changes @ changes.T))
    centre, own = np.median(reduced, axis=0), _plane(changes) if is_literal else reduced
    cosines = ratio(own @ centre, np.linalg.norm(own, axis=1) * np.linalg.norm(centre))
    for name, cosine in zip(names, cosines, strict=True):
        history[name] = history.get(name, 0.0) + float(cosine)
    sums = np.array([history[name] for name in names])
    sums -= np.quantile(sums, 0.25)
    return (sums / sums.max()).clip(min=0) if sums.max() > 1e-9 else np.ones(len(sums)), cosines


def _plane(rows: Floats) -> Floats:
    """The first two principal scores, each signed so that its largest is positive."""
    scores = np.zeros((len(rows), 2))
    scores[:, : rows.shape[1]] = principal_scores(rows - rows.mean(axis=0), 2)
    signed: Floats = scores * np.sign(scores[np.abs(scores).argmax(axis=0), [0, 1]])
    return signed
