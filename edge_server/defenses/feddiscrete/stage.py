import json
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from common.config.schema import TrainSettings
from common.training.ranking import KEEP, dropped
from edge_server.defenses.base import Briefing, Decision, Round
from edge_server.defenses.feddiscrete.contribution import Masks, by_dissent, by_similarity
from edge_server.defenses.frl import Frl, vote
from edge_server.defenses.updates import Floats, Updates

_TRUST = "client-trust"
"""Asks an edge to forward its clients' masks, and tells it how the last ones were scored."""
_LEAST_SCORED = 3
_LEAST_SCALE = 1e-3


class FedDiscrete(Frl):
    """Rank voting, in which a voter whose last layer stands apart loses trust and its vote.

    Paper: Zhao et al., Journal of Software 2025.
    Departs: Part of its algorithm was not available. [These steps](ranks.md#our-steps) are ours.
    Weak: Half or more attackers, which no vote can tell from the honest; backdoors.
    """

    needs_senders = True

    score: Literal["dissent", "similarity", "paper"] = Field(
        "dissent", description="dissent, similarity, or the paper's literal form, paper"
    )
    weighted: bool = Field(True, description="Weigh each vote by its trust")
    penalty: float = Field(
        0.5, ge=0, le=1, description="How far lost trust scales the scores down; the paper has 1"
    )
    forward: bool = Field(True, description="At the cloud: score the edges' clients, not the edges")

    def _told_trust(self, round: Round) -> dict[str, float] | None:
        told = round.from_parent.get(_TRUST)
        return json.loads(told) if isinstance(told, bytes) else None

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        told, train = self._told_trust(round), TrainSettings.among(round.settings)
        trust = round.state.get("trust", {}) if told is None else told
        briefing = {}
        for name, settings in super().brief(children, round).items():
            # Only the order of scores counts, so scaling them by s is dividing each step by s.
            scale = max(1 - self.penalty * (1 - trust.get(name, 1.0)), _LEAST_SCALE)
            added = {"lr": train.lr / scale, "weight_decay": train.weight_decay * scale}
            briefing[name] = {**settings, **added}
            if self.forward and not round.from_parent:
                clients = round.state.get("clients", {}).get(name, [])
                briefing[name][_TRUST] = json.dumps({c: trust[c] for c in clients}).encode()
        return briefing  # type: ignore[return-value]

    def defend(self, updates: Updates, round: Round) -> Decision:
        span, shape = round.layers()[-1]
        sent = round.layout.vector(round.model)[span]
        keep = round.settings.get(KEEP)
        cut = dropped(len(sent), keep if isinstance(keep, float) else 0.5)
        masks = np.array([updates.row(row, span) + sent >= cut for row in range(len(updates))])
        round.state.setdefault("first", sent >= cut)
        if (told := self._told_trust(round)) is None:
            trust, scores = self._score(updates, masks, shape[0], round)
        else:
            round.to_parent.update(zip(updates.names, np.packbits(masks, axis=1), strict=True))
            trust, scores = np.array([told.get(name, 1.0) for name in updates.names]), None
        # An edge that trusts nobody still votes, or its clients could never be scored again.
        weights = trust if self.weighted and trust.any() else np.ones(len(updates))
        return Decision(weights, "contribution", scores, aggregate=vote(updates, weights, round))

    def _score(
        self, updates: Updates, masks: Masks, classes: int, round: Round
    ) -> tuple[Floats, Floats]:
        """An edge that forwards masks gets those clients' summed trust and mean score."""
        state, size = round.state, masks.shape[1]
        voters: dict[str, Masks] = {}
        owners = []
        for row, sender in enumerate(updates.senders):
            forwarded = {
                client: np.unpackbits(np.frombuffer(data, np.uint8), count=size).astype(bool)
                for client, data in sender.forwarded.items()
                if self.forward and len(data) == math.ceil(size / 8)
            }
            state.get("trust", {}).pop(sender.name, None)
            state.setdefault("clients", {})[sender.name] = list(forwarded)
            voters |= (own := forwarded or {sender.name: masks[row]})
            owners += [row] * len(own)
        names, stacked = list(voters), np.array(list(voters.values()))
        history = state.setdefault(f"history of {self.score}", {})
        if len(names) < _LEAST_SCORED:
            trust, scores = np.ones(len(names)), np.full(len(names), np.nan)
        elif self.score == "dissent":
            trust, scores = by_dissent(stacked.reshape(len(names), classes, -1), names, history)
        else:
            changes = stacked.astype(np.float64) - state["first"]
            trust, scores = by_similarity(changes, names, history, self.score == "paper")
        state.setdefault("trust", {}).update(zip(names, trust.tolist(), strict=True))
        summed = np.asarray(np.bincount(owners, trust), np.float64)
        return summed, np.bincount(owners, scores) / np.bincount(owners)
