from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from common.training.alarm import AlarmRule
from common.training.weights import Weights
from edge_server.defenses.base import Briefing, Decision, Rollback, Round
from edge_server.defenses.hedge.containment import ADMITTED
from edge_server.defenses.hedge.lengths import note_length, peak_length, usual_length
from edge_server.defenses.hedge.reputation import Reputation, Reputed
from edge_server.defenses.hedge.votes import without_copies
from edge_server.defenses.siren.hardened import Examiner
from edge_server.defenses.siren.stage import Siren, draws_alarm
from edge_server.defenses.updates import Floats, Updates

if TYPE_CHECKING:
    from common.training.root import RootSet
    from edge_server.defenses.hedge.contributions import Contributions

_LONG = 2.0
_RELAPSE_LENGTH = 0.65
"""Of the longest. A longer update upsets the answer to any unusual input."""
_FALL = 0.25
"""The share of its score that a model may lose without an alarm."""


class Hedge(Reputed):
    """Reject updates for the harm that they do, never for being different, and repair backdoors.

    Paper: Hedgerow's own; see [hedge](hedge.md).
    Weak: A backdoor in a table of few columns; a flip between classes that look alike.
    """

    needs_root = True
    without_root = "hedge-rootless"

    def pardon(self, child: str, state: dict[str, Any]) -> None:
        super().pardon(child, state)
        state.get("containment", {}).pop(child, None)
        state["convicted"] = [name for name in state.get("convicted", ()) if name != child]

    def blind_spot(self, root: "RootSet") -> str | None:
        from edge_server.defenses.hedge.search import blind_spot

        return blind_spot(root)

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        siren, dismissed = Siren(), set(round.state.get("dismissed", ()))
        terms = (siren.hold_out, siren.alarm_margin, siren.sigmas)
        # Training from another model would look like an attack.
        return {n: AlarmRule(*terms, n in dismissed, falls_back=False).settings() for n in children}

    def defend(self, updates: Updates, round: Round) -> Decision:
        from edge_server.defenses.hedge.backdoors import Backdoors
        from edge_server.defenses.hedge.direction import contrariness
        from edge_server.defenses.hedge.harm import harm
        from edge_server.defenses.hedge.mixing import remixed
        from edge_server.defenses.hedge.search import trigger_space

        state, norms, everyone = round.state, updates.norms(), np.ones(len(updates), bool)
        trusted = self.trusted(updates.names, state)
        longest = max(_LONG * usual_length(norms, trusted, round), peak_length(round))
        contrary = contrariness(updates, round)
        evidence = harm(updates, contrary, longest, trusted, round)
        held = np.zeros(len(updates))
        if backdoors := (space := trigger_space(round)) and Backdoors(space, round):
            short = updates.narrowed(everyone, updates.clipping(_RELAPSE_LENGTH * longest))
            against = np.zeros(len(updates)) if contrary is None else contrary
            evidence["backdoor"] = backdoors.evidence(short, against, trusted)
            held = backdoors.containment(updates.narrowed(everyone, updates.clipping(longest)))
        found = self.weigh(updates.names, evidence, state)
        trust = found.trust * ADMITTED**held
        reasons = np.where((held > 0) & (found.trust == 1), "one-way", found.reasons).tolist()
        decision = Decision(trust, reasons, found.suspicion, doubted=trust < 1)
        if backdoors:
            decision = replace(decision, note="; ".join(backdoors.notes), triggers=backdoors.proofs)
        if not found.trust.any():
            return decision
        state["usual"] = usual = usual_length(norms, found.trust > 0, round)
        note_length(usual, round)
        longest = max(_LONG * usual, peak_length(round))
        clipped = updates.narrowed(everyone, scales := updates.clipping(longest))
        weights = remixed(clipped, without_copies(updates, trust), round)
        if backdoors:
            _record(clipped, weights, found, held == 1, backdoors.contributions, round)
        _hear_alarms(updates, weights, state)
        return replace(decision, weights=weights, scales=scales)

    def mend(self, candidate: Weights, round: Round) -> Weights:
        from edge_server.defenses.hedge.backdoors import Backdoors
        from edge_server.defenses.hedge.search import trigger_space

        if not (space := trigger_space(round)):
            return candidate
        state = round.state
        accepted = {name for name, share in state["shares"].items() if share}
        senders = accepted, set(state["contained"]), state["undone"]
        return Backdoors(space, round).mended(candidate, state["usual"], *senders)

    def review(self, candidate: Weights, round: Round) -> Rollback | None:
        assert round.root

        def is_alarming() -> bool:
            heard = bool(round.state.get("alarmed"))
            return heard or (round.is_last and draws_alarm(self, candidate, round))

        examiner = Examiner(round.root, _FALL, Siren().sigmas)
        rollback = examiner.review(candidate, round, is_alarming)
        round.state["rolled_back"] = rollback is not None
        return rollback


def _record(
    updates: Updates,
    weights: Floats,
    found: Reputation,
    is_contained: NDArray[np.bool_],
    sums: "Contributions",
    round: Round,
) -> None:
    """Add the round to the senders' sums, and note whose part the model is to lose."""
    state, names = round.state, updates.names
    earlier = state.get("shares", {})
    shares = dict(zip(names, (weights / weights.sum() * ~is_contained).tolist(), strict=True))
    is_caught = (weights == 0) & (np.array(found.reasons) == "backdoor")
    out = compress(names, is_caught | is_contained)
    state["undone"] = {name: 1 / len(names) for name in out if earlier.get(name)}
    state["convicted"][:] = sorted({*state["convicted"], *compress(names, is_caught)})
    state["contained"] = list(compress(names, is_contained & (weights > 0)))
    state["shares"] = earlier | shares
    # What a sender sent while it was rejected or contained never reached the model.
    sums.clear(name for name in names if shares[name] and earlier.get(name) == 0)
    sums.add(updates, weights, {*round.children, *names})


def _hear_alarms(updates: Updates, weights: Floats, state: dict[str, Any]) -> None:
    loud = [sender.alarm for sender in updates.senders]
    untold = set(state.get("dismissed", ())) - set(updates.names)
    state["dismissed"] = sorted(untold.union(compress(updates.names, loud)))
    # On skewed data, a few clients alarm in most rounds.
    state["alarmed"] = bool(weights @ loud > weights.sum() / 2)
