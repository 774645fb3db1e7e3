"""Limiting how often each peer may do something."""

import time


class Throttle:
    """A token bucket for each name. Names come from certificates, so there are few."""

    def __init__(self, burst: float, per_second: float) -> None:
        self._burst = burst
        self._per_second = per_second
        self._levels: dict[str, tuple[float, float]] = {}

    def _tokens(self, name: str) -> float:
        tokens, since = self._levels.get(name, (self._burst, time.monotonic()))
        return min(self._burst, tokens + (time.monotonic() - since) * self._per_second)

    def allows(self, name: str) -> bool:
        if self._tokens(name) < 1:
            return False
        self.charge(name, 1)
        return True

    def charge(self, name: str, tokens: float) -> None:
        self._levels[name] = (self._tokens(name) - tokens, time.monotonic())
