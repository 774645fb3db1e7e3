"""Making Ctrl-C and termination unwind the command, so that it cleans up after itself."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_REPEAT_S = 0.5


def _stop(number: int, _frame: object) -> None:
    def insist(_number: int, _frame: object) -> None:
        if sys.exception() is None:
            raise SystemExit(128 + number)

    # An exception raised inside a fork hook, a finalizer or some imports is swallowed.
    signal.signal(signal.SIGALRM, insist)
    signal.setitimer(signal.ITIMER_REAL, _REPEAT_S, _REPEAT_S)
    raise SystemExit(128 + number)


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    report = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if lost.exc_type is SystemExit else report(lost)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
