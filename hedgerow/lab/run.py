"""What `up` and `simulate` share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from cloud_server.cloud import Record, new_run_id
from cloud_server.run_folder import RunFolder
from common.config.errors import RunError
from hedgerow.nodes import fix_threads
from hedgerow.plan import Plan


@contextmanager
def lab_run(out: Path | None) -> Iterator[tuple[int, RunFolder]]:
    run = new_run_id()
    folder = RunFolder.claim(out, run)
    try:
        fix_threads()
        # A stock strategy narrates each round, which would bury the progress lines.
        logging.getLogger("flwr").setLevel(logging.WARNING)
        # The first optimizer imports much of torch. Once here spares every forked node that.
        torch.optim.SGD([torch.zeros(1)])
        yield run, folder
    except BaseException:
        folder.release_if_unused()
        raise


def watching(plan: Plan, on_round: Callable[[Record], None]) -> Callable[[Record], None]:
    """Stop a run in which no client can train: here that is a fault in the task, not an attack."""
    clients = set(plan.topology.clients)

    def watch(record: Record) -> None:
        verdicts = [verdict for verdict in record["verdicts"] if verdict["node"] in clients]
        if record["round"] == 1 and verdicts and all(v["reason"] == "error" for v in verdicts):
            raise RunError(
                f"Every client failed to train. {verdicts[0]['node']}: {verdicts[0]['detail']}"
            )
        on_round(record)

    return watch
