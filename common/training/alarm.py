"""Siren's alarm (Guo et al., SoCC 2021), as a client or an edge raises it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields

from common.state.store import State
from common.training.comparison import Scorer, hits, is_worse
from common.training.weights import Weights

_PREFIX = "alarm-"


@dataclass(frozen=True)
class AlarmRule:
    """What a parent that runs Siren sends with each request."""

    hold_out: float
    margin: float
    sigmas: float
    dismissed: bool = False
    """The parent checked this child's last alarm and found the model sound."""

    def settings(self) -> dict[str, float | bool]:
        return {_PREFIX + key: value for key, value in asdict(self).items()}

    @classmethod
    def among(cls, settings: Mapping[str, object]) -> "AlarmRule | None":
        values = [settings.get(_PREFIX + field.name) for field in fields(cls)]
        match values:
            case [float(hold_out), float(margin), float(sigmas), bool(dismissed)]:
                return cls(hold_out, margin, sigmas, dismissed)
        return None


def raises_alarm(received: Weights, rule: AlarmRule, scorer: Scorer, memory: State) -> bool:
    """Whether the parent's model does worse on this node's data than the node's own last model.

    On skewed data a node's own model always wins. A dismissed alarm shows that this is so, and
    from then on the node compares with the last model from its parent that it had cause to trust.
    """
    if "own" not in memory:
        return False
    now = hits(scorer.logits(received), scorer.labels)
    if rule.dismissed and "last_seen" in memory:
        memory["trusted"] = memory["last_seen"]
    before = memory.get("trusted")
    if before is None or before.shape != now.shape:
        before = hits(scorer.logits(memory["own"]), scorer.labels)
    alarm = is_worse(now, before, rule.margin, rule.sigmas)
    memory["last_seen"] = now
    if "trusted" in memory and not alarm:
        memory["trusted"] = now
    return alarm
