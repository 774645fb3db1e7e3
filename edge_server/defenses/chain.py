"""Running a round's updates through a list of stages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from common.config.errors import InputError
from common.protocol.verdict import ACCEPTED
from common.training.weights import Vector, Weights
from edge_server.defenses.base import Briefing, Defense, Rollback, Round
from edge_server.defenses.updates import Floats, Updates

TOO_FEW = "too-few"


@dataclass(frozen=True)
class Ruling:
    weight: float
    reason: str
    score: float | None = None


@dataclass
class Outcome:
    update: Vector | None = None
    """None where the model must stay as it is."""
    rulings: dict[str, Ruling] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Chain:
    def __init__(self, stages: Sequence[tuple[str, Defense]]) -> None:
        self.stages = list(stages)
        for name, stage in self.stages[:-1]:
            if stage.ends_chain:
                raise InputError(
                    f"{name} makes the aggregate, so nothing can follow it. Put it last."
                )

    def __str__(self) -> str:
        return " + ".join(name for name, _ in self.stages)

    @property
    def needs_dense(self) -> bool:
        return any(stage.needs_dense for _, stage in self.stages)

    def unmet_needs(self, senders: int | None, has_root: bool) -> list[str]:
        problems = []
        for name, stage in self.stages:
            if stage.needs_root and not has_root:
                problems.append(f"{name} needs a root set of trusted samples")
            if senders is not None and senders < (least := stage.least_senders()):
                problems.append(
                    f"{name} needs at least {least} updates a round, and gets {senders}"
                )
        return problems

    def caveats(self, senders: int) -> list[str]:
        return [f"{name} {text}" for name, stage in self.stages if (text := stage.caveat(senders))]

    def _with_state(self, state: dict[str, Any]) -> Iterator[tuple[str, Defense, dict[str, Any]]]:
        # State is filed under the stage's name, so that it survives a change of the chain.
        seen = Counter[str]()
        for name, stage in self.stages:
            seen[name] += 1
            yield name, stage, state.setdefault(f"{name}#{seen[name]}", {})

    def _each(self, round: Round) -> list[tuple[str, Defense, Round]]:
        return [(n, stage, round.for_stage(own)) for n, stage, own in self._with_state(round.state)]

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        briefing: Briefing = {name: {} for name in children}
        for _, stage, own in self._each(round):
            added = stage.brief(list(briefing), own)
            briefing = {n: {**briefing[n], **added[n]} for n in briefing if n in added}
        return briefing

    def defend(self, updates: Updates, round: Round) -> Outcome:
        outcome = Outcome()
        scores: dict[str, float] = {}
        for name, stage, own in self._each(round):
            if len(updates) < (least := stage.least_senders()):
                outcome.notes.append(
                    f"kept the model: {name} needs {least} updates, got {len(updates)}"
                )
                outcome.rulings |= {sender: Ruling(0.0, TOO_FEW) for sender in updates.names}
                return outcome
            decision = stage.defend(updates, own)
            outcome.notes += [decision.note] if decision.note else []
            weights = _per_sender(name, "weights", decision.weights, len(updates))
            if decision.scores is not None:
                given = zip(updates.names, np.asarray(decision.scores, float), strict=True)
                scores |= {sender: float(score) for sender, score in given if np.isfinite(score)}
            reasons = np.broadcast_to(decision.reasons, len(updates))
            for sender, weight, reason in zip(updates.names, weights, reasons, strict=True):
                share = float(weight / weights.sum()) if weight else 0.0
                verdict = ACCEPTED if weight else str(reason)
                outcome.rulings[sender] = Ruling(share, verdict, scores.get(sender))
            if not weights.any():
                outcome.notes.append(f"kept the model: {name} accepted nobody")
                return outcome
            if decision.aggregate is not None:
                if stage is not self.stages[-1][1]:
                    raise InputError(f"{name} gave an aggregate, so it must be last in its chain.")
                outcome.update = np.asarray(decision.aggregate, np.float32).reshape(updates.width)
                return outcome
            scales = decision.scales
            factors = None if scales is None else _per_sender(name, "scales", scales, len(updates))
            updates, weights = updates.narrowed(weights > 0, factors), weights[weights > 0]
        outcome.update = updates.weighted_mean(weights)
        return outcome

    def review(self, candidate: Weights, round: Round) -> Rollback | None:
        rollback = None
        for _, stage, own in self._each(round):
            rollback = stage.review(rollback.model if rollback else candidate, own) or rollback
        return rollback

    def banned(self, state: dict[str, Any]) -> set[str]:
        return {name for _, stage, own in self._with_state(state) for name in stage.banned(own)}

    def penalties(self, state: dict[str, Any]) -> dict[str, float]:
        each = (stage.penalties(own) for _, stage, own in self._with_state(state))
        return {name: float(value) for found in each for name, value in found.items()}

    def pardon(self, child: str, state: dict[str, Any]) -> None:
        for _, stage, own in self._with_state(state):
            stage.pardon(child, own)


def _per_sender(stage: str, what: str, values: ArrayLike, count: int) -> Floats:
    array = np.asarray(values, np.float64)
    if array.shape != (count,) or not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"The {what} from {stage} must be {count} finite numbers, none negative.")
    return array
