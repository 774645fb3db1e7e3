"""How strong each attack became, and how long it lasted after it stopped."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

ALIVE = 0.5
"""An attack lasts while its success is at least this, as in the Neurotoxin paper."""


def with_durability(
    attacks: list[dict[str, Any]] | None, records: Iterable[Mapping[str, Any]]
) -> list[dict[str, Any]] | None:
    """`attacks` are the final model's scores. A deployed run's rounds hold no earlier ones."""
    if attacks is None:
        return None
    history = [record["attacks"] for record in records if record.get("attacks")]
    finished = []
    for attack in attacks:
        # By kind and order, since `evaluate` may be given only some of the attackers.
        twins = [a for a in attacks if _kind(a) == _kind(attack)]
        place = next(index for index, twin in enumerate(twins) if twin is attack)
        alike = ([a for a in line if _kind(a) == _kind(attack)] for line in history)
        own = [found[place] for found in alike if len(found) == len(twins)]
        scores = {key: value for key, value in attack.items() if key != "active"}
        finished.append(scores | _course(own))
    return finished


def _kind(attack: Mapping[str, Any]) -> tuple[object, ...]:
    return attack["attack"], attack["target"]


def _course(rounds: list[Mapping[str, Any]]) -> dict[str, Any]:
    shares = [line["success"] or 0.0 for line in rounds]
    last = max((index for index, line in enumerate(rounds) if line["active"]), default=None)
    after = [] if last is None else shares[last + 1 :]
    lifespan = len(list(takewhile(lambda share: share >= ALIVE, after))) if after else None
    return {
        "peak": max(shares, default=None),
        "lifespan": lifespan,
        "outlasts_run": lifespan == len(after) if after else None,
    }
