"""Finding triggers that the model obeys, training them out, and seeing who puts them back."""

from dataclasses import asdict
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from common.protocol.trigger_evidence import TriggerEvidence
from common.training.weights import Weights
from edge_server.defenses.base import Round
from edge_server.defenses.hedge.containment import containment
from edge_server.defenses.hedge.contributions import Contributions
from edge_server.defenses.hedge.one_way import can_tell, one_wayness
from edge_server.defenses.hedge.proof import WITNESS, Tallies
from edge_server.defenses.hedge.relapse import relapses
from edge_server.defenses.hedge.repair import repaired
from edge_server.defenses.hedge.search import best_trigger
from edge_server.defenses.hedge.subspace import CleanSubspace
from edge_server.defenses.hedge.triggers import Trigger, TriggerSpace
from edge_server.defenses.updates import Floats, Updates, ratio

_BATCHES = 6
_MOST_TRIGGERS = 3
_SUSPECTS_SHARE = 0.5
"""How much of a suspect's sum is taken out, to see what the model would be without it."""

# Shares of the root samples that a trigger turns: to be watched, and to be repaired at once.
_WORKS, _STRONG = 0.25, 0.5

_NOVEL = (1.2, 1.4), (1.0, 2.5)
"""Between these multiples of the usual novelty, a relapse counts from once to 2.5 times."""
_FOR_DIRECTION = 0.5
"""The most that a contrary direction backs a relapse, since a repair can turn an honest one."""
_SLIGHT = 0.3
_PATIENCE, _PATIENCE_WITH_PROOF = 4, 12
"""Rounds without even a slight relapse, after which a trigger is dropped."""


class Backdoors:
    """One round's work on backdoors. The triggers that are being watched live in the state."""

    def __init__(self, space: TriggerSpace, round: Round) -> None:
        self._space, self._round = space, round
        self._watched: list[dict[str, Any]] = round.state.setdefault("triggers", [])
        self._convicted: list[str] = round.state.setdefault("convicted", [])
        self.contributions = Contributions(round.state)
        self.notes: list[str] = []
        self.proofs: list[TriggerEvidence] = []

    def evidence(self, updates: Updates, contrary: Floats, trusted: NDArray[np.bool_]) -> Floats:
        """That each sender trains a proven trigger. It is -1 while none is watched."""
        if not (watched := self._watched):
            return np.full(len(updates), -1.0)
        round, names = self._round, updates.names
        models = (round.layout.apply(round.model, updates.row(i)) for i in range(len(updates)))
        treated = np.array([entry["treated"] for entry in watched])
        found = relapses(self._space, list(map(_trigger, watched)), treated, round.model, models)
        emphasis = np.interp(self._novelties(updates), *_NOVEL)
        backing = _FOR_DIRECTION * (contrary - np.median(contrary[trusted])).clip(0, 1)
        backing = np.maximum(
            backing, np.isin(names, self._convicted + round.state.get("contained", []))
        )
        # The server's own find may fit its attacker better than the trigger that was passed on.
        evidence, reported = [], {entry["target"] for entry in watched if entry["reported"]}
        for entry, own in zip(watched, found.T, strict=True):
            (tallies := Tallies(entry)).add(names, own, emphasis)
            backed = np.maximum(backing, entry["target"] in reported)
            if not entry["proven"] and tallies.prove(names, backed):
                entry["proven"] = True
                self.notes.append(f"found a trigger for class {entry['target']}")
            entry["relapsed"] = bool(own.max() >= WITNESS and tallies.highest >= _SLIGHT)
            entry["treated"] |= entry["proven"] or entry["relapsed"]
            entry["idle"] = 0 if own.max() >= _SLIGHT else entry["idle"] + 1
            evidence.append(own.clip(max=0))
            if entry["proven"]:
                guilt = tallies.guilt(names)
                # One who is already doubted is held by merely standing out.
                standing_out = (own - np.median(own)).clip(max=_SLIGHT)
                evidence.append(np.where(guilt > 0, guilt, np.where(trusted, -1, standing_out)))
                self._hand_out(entry, set(compress(names, guilt >= 1)))
        watched[:] = [
            e for e in watched if e["idle"] < (_PATIENCE_WITH_PROOF if e["proven"] else _PATIENCE)
        ]
        worst: Floats = np.max(evidence, axis=0)
        return worst

    def containment(self, updates: Updates) -> Floats:
        """From 0 to 1, how far each sender is held back for pushing new inputs one way."""
        now = np.zeros(len(updates))
        if can_tell(self._space.classes, len(updates)):
            now = one_wayness(updates, self._space, self._sent_subspace, self._round)
        return containment(updates.names, now, self._round.state)

    def mended(
        self,
        model: Weights,
        length: float,
        accepted: set[str],
        contained: set[str],
        undone: dict[str, float],
    ) -> Weights:
        """Take out what the `undone` senders added at those shares, search one suspect, and repair.

        A repair is about `length` long.
        """
        if not (subspace := self._subspace(model)).parameters:
            return model
        sums, space = self.contributions, self._space

        def without(shares: dict[str, float], factor: float) -> Weights:
            residual = subspace.residual_update(sums.total(shares))
            return self._round.layout.apply(model, -factor * residual)

        if undone := {name: share for name, share in undone.items() if name in sums}:
            # Their sums are less the mean, of which they were a part.
            model = without(undone, 1 / max(0.5, 1 - sum(undone.values())))
        sums.clear(undone)
        due = [
            _trigger(entry)
            for entry in self._watched
            if entry["proven"] or (entry["relapsed"] and not space.is_narrow)
        ]
        if reported := self._reported():
            due += self._watch(reported, _STRONG, is_reported=True)
        if suspects := sums.next_suspect(subspace, accepted | contained):
            # What a contained sender would add is tried on a copy.
            is_held = next(iter(suspects)) in contained
            other = without(suspects, -_SUSPECTS_SHARE if is_held else _SUSPECTS_SHARE)
            due += self._watch(
                *best_trigger(space, *((other, model) if is_held else (model, other)))
            )
        return repaired(model, due, space, subspace, length) if due else model

    def _hand_out(self, entry: dict[str, Any], guilty: set[str]) -> None:
        """Show a trigger once it is proven, and again only when further senders train it."""
        shown = entry.get("shown")
        senders = guilty - set(shown or ())
        if senders or shown is None:
            entry["shown"] = sorted(senders.union(shown or ()))
            self.proofs.append(_trigger(entry).as_evidence(sorted(senders)))

    def _reported(self) -> Trigger | None:
        """What another server has proven. That one may err or lie, so it is proven anew."""
        given = TriggerEvidence.among(self._round.from_parent)
        known = {e["target"] for e in self._watched if e["proven"] or e["reported"]}
        if not given or given.target in known or given.target >= self._space.classes:
            return None
        return self._space.admitted(given)

    def _watch(self, trigger: Trigger, turned: float, is_reported: bool = False) -> list[Trigger]:
        """Watch a trigger that works. One that may work too well to be trained any further is
        returned, since only a repair can then show who trains it."""
        if turned < _WORKS:
            return []
        is_repeated = any(entry["target"] == trigger.target for entry in self._watched)
        self._watched.sort(
            key=lambda e: (e["reported"], e["proven"], Tallies(e).highest), reverse=True
        )
        fresh = {
            "proven": False,
            "treated": self._space.is_harmless_to_repair,
            "reported": is_reported,
            "idle": 0,
            "relapsed": False,
        }
        self._watched[_MOST_TRIGGERS - 1 :] = [asdict(trigger) | fresh]
        is_due = turned >= _STRONG or is_repeated or self._space.is_harmless_to_repair
        return [trigger] if is_due and not self._space.is_narrow else []

    def _subspace(self, model: Weights) -> CleanSubspace:
        space = self._space
        parts = torch.arange(len(space.labels)).chunk(_BATCHES)
        return CleanSubspace(space.network, model, map(space.clean, parts), space.rng)

    @cached_property
    def _sent_subspace(self) -> CleanSubspace:
        return self._subspace(self._round.model)

    def _novelties(self, updates: Updates) -> Floats:
        """The residual's part in each update's length, as a multiple of the median."""
        products = self._sent_subspace.products(updates.columns)
        parts = ratio(np.sqrt(products.diagonal().clip(min=0)), updates.norms())
        return ratio(parts, np.median(parts))


def _trigger(entry: dict[str, Any]) -> Trigger:
    return Trigger(entry["target"], entry["values"], entry["at_end"])
