"""Admitting slowly what can be neither verified nor proven harmful."""

from itertools import compress
from typing import Any

import numpy as np

from edge_server.defenses.updates import Floats

ADMITTED = 0.03
"""The share of its weight that a wholly contained sender keeps."""
_RELEASE = 0.25
_CONTAINING = (0.75, 2.25)
"""Between these counts a sender comes to be contained, so that one round alone does nothing."""
_MOST_COUNT = 6.0


def containment(names: list[str], suspicion: Floats, state: dict[str, Any]) -> Floats:
    """Enter a round's `suspicion`, from 0 to 1, and return how far each sender is contained."""
    counts: dict[str, float] = state.setdefault("containment", {})
    now = (suspicion - _RELEASE + [counts.pop(name, 0) for name in names]).clip(0, _MOST_COUNT)
    counts.update(compress(zip(names, now.tolist(), strict=True), now))
    levels: Floats = np.interp(now, _CONTAINING, (0, 1))
    return levels
