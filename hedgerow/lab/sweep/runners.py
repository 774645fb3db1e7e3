"""Running cells on this machine's cores, or on a Ray cluster. A cell that dies takes no other."""

import logging
import os
import tempfile
from collections.abc import Generator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from common.config.errors import InputError, RunError
from common.config.schema import CLOUD, Federation
from hedgerow.lab.processes import Subprocess
from hedgerow.plan import Plan

Result = dict[str, bytes] | str
"""The files of a run's folder, or why it failed."""
Results = Generator[tuple[str, Result], None, None]


def run_cell(settings: dict[str, Any], folder: Path, scratch: Path | None = None) -> Result:
    from hedgerow.lab.simulate import simulate

    with tempfile.TemporaryDirectory(prefix="hedgerow-", dir=scratch) as parent:
        out = Path(parent, "run")
        try:
            simulate(Plan.of(Federation.parse(settings), folder), out, lambda _: None, workers=1)
        except (InputError, RunError) as error:
            return str(error)
        files = filter(Path.is_file, out.rglob("*"))
        return {path.relative_to(out).as_posix(): path.read_bytes() for path in files}


def _in_child(settings: dict[str, Any], folder: Path, scratch: Path, pipe: Connection) -> None:
    pipe.send(run_cell(settings, folder, scratch))


def on_cores(cells: Mapping[str, Federation], folder: Path, workers: int | None) -> Results:
    from hedgerow.lab.run import warm_up
    from hedgerow.lab.simulate import default_workers

    warm_up(first := next(iter(cells.values())))
    # This imports the data's readers, once for all cells. A fault is for the cell to report.
    with suppress(InputError):
        Plan.of(first, folder).configs().config(CLOUD)
    workers = workers or default_workers(first)
    waiting = list(cells.items())[::-1]
    running: dict[Any, tuple[str, Subprocess]] = {}
    with ExitStack() as stack:
        # Removed from here, since a cell that is killed cannot remove its own.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hedgerow-")))

        @stack.callback
        def stop_the_rest() -> None:
            for _, process in running.values():
                process.stop()

        while waiting or running:
            while waiting and len(running) < workers:
                cell, federation = waiting.pop()
                settings = federation.model_dump(exclude_unset=True)
                process = Subprocess("The cell", partial(_in_child, settings, folder, scratch))
                running[process.pipe] = cell, process
                process.start()
            for pipe in wait(list(running)):
                cell, process = running[pipe]
                try:
                    result: Result = process.receive()
                except RunError as error:
                    result = str(error)
                process.stop()
                running.pop(pipe)[1].pipe.close()
                yield cell, result


def on_ray(cells: Mapping[str, Federation], folder: Path, address: str) -> Results:
    if address == "local":
        raise InputError("--ray joins a running cluster. For this machine alone, leave it out.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError("--ray needs Ray. Install `hedgerow[ray]` on every node.") from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise RunError(
            f"Cannot join Ray at {address}: {error}. Start it, or correct that."
        ) from None
    try:
        # A process for each cell, since a user's files and data are cached for a process's life.
        remote = ray.remote(max_calls=1, max_retries=1)(run_cell)
        running = {
            remote.options(num_cpus=each.train.threads).remote(
                each.model_dump(exclude_unset=True), folder
            ): cell
            for cell, each in cells.items()
        }
        while running:
            [done], _ = ray.wait(list(running))
            try:
                result: Result = ray.get(done)
            except ray.exceptions.RayError as error:
                result = str(error)
            yield running.pop(done), result
    finally:
        ray.shutdown()
