"""What the speed benchmarks share."""

import math
import time
import tracemalloc
from collections.abc import Callable

from results_page import ROOT, publish, table

PAGE = ROOT / "docs" / "speed.md"
_REPEATS = 7
_PATIENCE_S = 1.5
# BLAS and OpenMP threads spin for a while after their work, and would slow whoever comes next.
_SETTLE_S = 0.2


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best_of(measure: Callable[[], float]) -> float:
    """Of up to seven tries, and at least two unless one is very slow."""
    time.sleep(_SETTLE_S)
    times = [measure()]
    while len(times) < _REPEATS and sum(times) < _PATIENCE_S * (3 if len(times) == 1 else 1):
        times.append(measure())
    return min(times)


def best_time(work: Callable[[], object]) -> float:
    return best_of(lambda: seconds(work))


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def figure(value: float) -> str:
    """Three digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"


def ms(duration: float | None) -> str:
    return "" if duration is None else figure(1000 * duration)


def judged(value: float, is_met: bool) -> str:
    return f"**{figure(value)}**" + ("" if is_met else " (miss)")


def show(section: str, header: list[str], rows: list[list[str]]) -> None:
    publish(section, table(header, rows), PAGE, names_machine=False)
