from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from common.config.errors import InputError
from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.matrix import BLOCK_VALUES, spans
from edge_server.defenses.statistics import (
    gram_of,
    middle,
    principal_scores,
    principal_scores_from,
    stacked_blocks,
    two_means,
)
from edge_server.defenses.updates import Floats, Updates, ratio

_LEAST_POINTS = 12


class PcaFilter(Defense):
    """For each class, project recent updates of its output row on two axes; drop a clear minority.

    Paper: Tolpegin et al., ESORICS 2020.
    Departs: The paper reads a plot. Here each round is centred, and a clear 2-means split counts.
    Weak: Skewed data, on which honest clients who hold a class stand apart too.
    """

    needs_senders = True

    source: int | None = Field(None, ge=0, description="The class to watch; by default each")
    window: int = Field(10, ge=1, le=1000, description="Rounds to pool")
    silhouette: float = Field(0.6, gt=0, lt=1, description="How clear a split must be")

    def defend(self, updates: Updates, round: Round) -> Decision:
        span, shape = round.layers()[-1]
        rows = np.empty((len(updates), span.stop - span.start))
        for part in spans(rows.shape[1], BLOCK_VALUES // len(rows) + 1):
            rows[:, part] = updates.columns(slice(span.start + part.start, span.start + part.stop))
            # Centred, or the clusters would be the rounds and not the clients.
            rows[:, part] -= middle(rows[:, part], axis=0)
        latest: dict[str, Any] = {"names": updates.names, "rows": rows}
        round.state["recent"] = recent = [*round.state.get("recent", []), latest][-self.window :]
        owners = np.array([name for entry in recent for name in entry["names"]])
        pooled = [row.reshape(shape[0], -1) for entry in recent for row in entry["rows"]]
        if self.source is not None and self.source >= shape[0]:
            raise InputError(
                f"pca-filter: source is {self.source}, but there are {shape[0]} classes."
            )
        owned = owners == np.array(updates.names)[:, None]
        shares = np.zeros(len(updates))
        for label in range(shape[0]) if self.source is None else [self.source]:
            is_minor = self._minority([layer[label] for layer in pooled])
            shares = np.maximum(shares, (owned & is_minor).sum(axis=1) / owned.sum(axis=1))
        return Decision(shares <= 0.5, "cluster", shares)

    def _minority(self, rows: list[Floats]) -> NDArray[np.bool_]:
        from sklearn.metrics import silhouette_score

        nobody = np.zeros(len(rows), bool)
        if len(rows) < _LEAST_POINTS:
            return nobody
        standard = (ratio(b - b.mean(axis=0), b.std(axis=0)) for b in stacked_blocks(rows))
        if len(rows[0]) < len(rows):
            points = principal_scores(np.hstack(list(standard)), 2)
        else:
            points = principal_scores_from(gram_of(standard), 2)
        is_minor = two_means(points[:, :1])[0][:, 0]
        for _ in range(10):
            if not 0 < is_minor.sum() < len(rows) / 2:
                return nobody
            near, far = (points - points[side].mean(axis=0) for side in (is_minor, ~is_minor))
            is_minor = (near**2).sum(axis=1) < (far**2).sum(axis=1)
        is_clear = (
            0 < is_minor.sum() < len(rows) / 2
            and silhouette_score(points, is_minor) > self.silhouette
        )
        return is_minor if is_clear else nobody
