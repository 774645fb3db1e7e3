"""Statistics that several rules share."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_server.defenses.base import Round
from edge_server.defenses.matrix import BLOCK_VALUES, spans
from edge_server.defenses.updates import Floats, Updates


def sampled_columns(updates: Updates, count: int, round: Round) -> NDArray[np.float32]:
    """Coordinates that no sender can foresee."""
    chosen = round.rng.choice(updates.width, min(count, updates.width), replace=False)
    return updates.columns(np.sort(chosen))


def principal_scores(centred: Floats, count: int) -> Floats:
    """Each row's coordinates on the first `count` principal axes, whose signs are arbitrary."""
    if centred.shape[1] >= len(centred):
        return principal_scores_from(centred @ centred.T, count)
    _, axes = np.linalg.eigh(centred.T @ centred)
    scores: Floats = centred @ axes[:, ::-1][:, :count]
    return scores


def principal_scores_from(gram: Floats, count: int) -> Floats:
    variances, vectors = np.linalg.eigh(gram)
    scores: Floats = (vectors * np.sqrt(variances.clip(min=0)))[:, ::-1][:, :count]
    return scores


def middle(values: NDArray[Any], axis: int) -> NDArray[Any]:
    """The median. Along a short axis a sort is many times faster than `np.median`."""
    ordered, count = np.moveaxis(np.sort(values, axis=axis), axis, 0), values.shape[axis]
    median: NDArray[Any] = ordered[(count - 1) // 2] / 2 + ordered[count // 2] / 2
    return median


def stacked_blocks(rows: Sequence[Floats]) -> Iterator[Floats]:
    """The matrix of `rows`, some columns at a time. A bare update is one very wide layer."""
    for span in spans(len(rows[0]), max(256, BLOCK_VALUES // len(rows))):
        yield np.array([row[span] for row in rows])


def gram_of(blocks: Iterable[Floats]) -> Floats:
    return reduce(np.add, (block @ block.T for block in blocks))


def two_means(values: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """The exact 2-means of each column: who is in its smaller cluster, and the gap of the centres.

    Of two equal clusters, neither is the smaller.
    """
    n, ordered = len(values), np.sort(values, axis=0)
    below, sums = np.arange(1, n)[:, None], ordered.cumsum(axis=0)
    gaps = (sums[-1] - sums[:-1]) / (n - below) - sums[:-1] / below
    split = (below * (n - below) * gaps**2).argmax(axis=0)[None]
    is_low = values <= np.take_along_axis(ordered, split, axis=0)
    low_count = is_low.sum(axis=0)
    is_minor = np.where(is_low, 2 * low_count < n, 2 * low_count > n)
    return is_minor, np.take_along_axis(gaps, split, axis=0)[0]


def output_history(updates: Updates, round: Round) -> list[Floats]:
    """Add this round's updates of the output layer to each sender's sum, and return the sums."""
    sums, span = round.state.setdefault("history", {}), round.layers()[-1][0]
    for index, name in enumerate(updates.names):
        sums[name] = np.add(sums.get(name, 0), updates.row(index, span), dtype=np.float64)
    return [sums[name] for name in updates.names]


def sharpened(trust: Floats) -> Floats:
    """FoolsGold's last step: scale the largest to 1, and pull the rest apart by their logit."""
    # Below this, a dissimilarity is rounding error.
    scaled = np.where(trust > 1e-9, trust / max(trust.max(), 1e-9), 0).clip(max=0.99)
    with np.errstate(divide="ignore"):
        logits: Floats = np.log(scaled / (1 - scaled))
    return (logits + 0.5).clip(0, 1)
