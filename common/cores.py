"""Sharing work between the cores that this process may use."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_all_cores = threading.Lock()
_libraries = cache(ThreadpoolController)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def spread(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`work` on each item, in order, on at most `threads` cores. It must release the GIL."""
    results: dict[int, Result] = {}
    waiting = enumerate(items)

    def run() -> None:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for index, item in waiting:
                results[index] = work(item)

    helpers = min(threads, len(items), usable_cores()) - 1
    # While one call has the cores, another gains nothing from threads of its own.
    if helpers < 1 or not _all_cores.acquire(blocking=False):
        run()
    else:
        try:
            with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(helpers) as pool:
                running = [pool.submit(run) for _ in range(helpers)]
                run()
                for helper in running:
                    helper.result()
        finally:
            _all_cores.release()
    return [results[index] for index in range(len(items))]
