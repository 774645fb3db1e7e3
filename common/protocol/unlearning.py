"""What the cloud tells its edges during and after unlearning."""

from collections.abc import Mapping
from dataclasses import dataclass

CONTRIBUTIONS = "contributions"
"""The query for what the forgotten clients have added to an edge's updates."""

_LINEAGE, _WITHOUT, _REDOES_FROM = "lineage", "without", "redoes-from"


@dataclass(frozen=True)
class Past:
    lineage: int = 0
    """The run that the history began with. Each unlearning starts a new run of the same one."""
    without: frozenset[str] = frozenset()
    """The forgotten nodes, which are never asked again."""
    redoes_from: int | None = None
    """This round stands for all the global rounds from that one on, and is not recorded."""

    def settings(self) -> dict[str, int | str]:
        told = {_WITHOUT: " ".join(sorted(self.without)), _REDOES_FROM: self.redoes_from}
        return {_LINEAGE: self.lineage} | {key: value for key, value in told.items() if value}

    @classmethod
    def among(cls, settings: Mapping[str, object], run: int) -> "Past":
        lineage, start = settings.get(_LINEAGE), settings.get(_REDOES_FROM)
        without = frozenset(str(settings.get(_WITHOUT, "")).split())
        return cls(
            lineage if isinstance(lineage, int) else run,
            without,
            start if isinstance(start, int) else None,
        )
