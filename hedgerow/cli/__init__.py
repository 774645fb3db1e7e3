"""The `hedgerow` command. Each command imports what it needs, so that `--help` is instant."""

import atexit
import gc
import logging
import sys

import typer

from common.config.errors import InputError, RunError
from hedgerow.cli import data, deploy, lab, nodes, operate
from hedgerow.interrupts import unwinding_on_signals

_OWN_PACKAGES = ("hedgerow", "cloud_server", "edge_server", "client")

app = typer.Typer(
    help="Federated learning across a cloud, edge servers and devices, defended against poisoning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for group in (lab, data, deploy, nodes, operate):
    app.add_typer(group.app)


def _fail(problems: tuple[object, ...], code: int) -> None:
    logger = logging.getLogger("hedgerow")
    for problem in problems:
        if logger.handlers:
            logger.error("%s", problem)
        else:
            print(f"error: {problem}", file=sys.stderr)
    sys.exit(code)


def main() -> None:
    # On the way out, a collection would go over torch's million objects for half a second.
    atexit.register(gc.freeze)
    try:
        with unwinding_on_signals():
            app(prog_name="hedgerow")
    except (InputError, RunError) as error:
        _fail(error.args, 2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in _OWN_PACKAGES:
            _fail(("This install is for honest nodes of one role. Use a full one for that.",), 2)
        _fail((f"{error}. Install it, or the extra `hedgerow-client[builtin]`.",), 1)
