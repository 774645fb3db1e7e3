"""Evidence that adds up over rounds, and fades again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.protocol.verdict import BANNED
from edge_server.defenses.penalties import Banning
from edge_server.defenses.updates import Floats

_RISE = 0.25
_SLOW_FALL = 0.1
_STICKY_FROM = 0.6
_DOUBTED_FROM = 0.15
_DOUBT = 7.0
_GUILTY_FROM, _GUILTY_IN_ALL = 1.7, 2.0
_BLATANT = 3.0
_BAN_AT = 4.0
_AWARD = 0.5
_COPY_POWER = 6


@dataclass(frozen=True)
class Standing:
    suspicion: Floats
    trust: Floats
    """From 1 down to 0, which rejects."""
    reasons: list[str]


class Reputed(Banning):
    def pardon(self, child: str, state: dict[str, Any]) -> None:
        super().pardon(child, state)
        state.get("suspicion", {}).pop(child, None)

    def trusted(self, names: list[str], state: Mapping[str, Any]) -> NDArray[np.bool_]:
        """Those in good standing; if there are none, all."""
        known = state.get("suspicion", {})
        found = np.array([max(known.get(name, [0])) < _STICKY_FROM for name in names])
        return found if found.any() else ~found

    def weigh(
        self, names: list[str], evidence: Mapping[str, Floats], state: dict[str, Any]
    ) -> Standing:
        """`evidence` is by the reason that it would give."""
        known, reasons = state.setdefault("suspicion", {}), list(evidence)
        now = np.transpose(list(evidence.values())).clip(-1, _BLATANT)
        # A newcomer is taken halfway at its word.
        before = np.array(
            [known.get(name) or own / 2 for name, own in zip(names, now, strict=True)]
        ).clip(min=0)
        # Slow forgiveness is what stops an attacker who behaves every other round.
        rate = np.where((before >= _STICKY_FROM) & (now < before), _SLOW_FALL, _RISE)
        after = (before + rate * (now - before)).clip(min=0)
        known |= dict(zip(names, after.tolist(), strict=True))
        counted = np.where(now >= _BLATANT, after.clip(min=1), after)
        suspicion = counted.max(axis=1)
        shown = np.minimum(now, after).clip(min=0)
        is_guilty = (shown.max(axis=1) >= _GUILTY_FROM) | (shown.sum(axis=1) >= _GUILTY_IN_ALL)
        changes = np.select([is_guilty, now.max(axis=1) < 1], [1, -_AWARD], 0)
        self.penalise(dict(zip(names, changes.tolist(), strict=True)), _BAN_AT, state)
        is_banned = np.isin(names, list(self.banned(state)))
        doubt = np.maximum(suspicion, now.max(axis=1) / 2) - _DOUBTED_FROM
        trust = np.exp(-_DOUBT * doubt.clip(min=0)) * (suspicion < 1) * ~is_banned
        worst = np.array(reasons)[counted.argmax(axis=1)]
        return Standing(suspicion, trust, np.where(is_banned, BANNED, worst).tolist())


def votes(likeness: Floats, trust: Floats) -> Floats:
    """Senders of one and the same update share one vote."""
    alike = likeness.clip(min=0) ** _COPY_POWER
    np.fill_diagonal(alike, 1)
    shared: Floats = trust / (alike @ (trust > 0)).clip(min=1)
    return shared
