"""Commands that run one node."""

import logging
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hedgerow.cli.options import (
    STATES,
    Data,
    KitFolder,
    StateFolder,
    TaskFile,
    read_kit,
)
from hedgerow.logs import log_to_stderr

log = logging.getLogger("hedgerow.node")

app = typer.Typer()


class Format(StrEnum):
    text = "text"
    json = "json"


LogFormat = Annotated[Format, Option(envvar="HEDGEROW_LOG_FORMAT", help="How to log.")]
Linger = Annotated[
    float,
    Option(
        min=0,
        envvar="HEDGEROW_LINGER",
        metavar="SECONDS",
        help="Stay this long after the run, and rejoin if it goes on. May be inf.",
    ),
]


@app.command()
def cloud(
    kit: KitFolder,
    out: Annotated[
        Path | None,
        Option(envvar="HEDGEROW_OUT", help="The run's folder. By default runs/TIMESTAMP."),
    ] = None,
    state: StateFolder = None,
    task: TaskFile = None,
    data: Data = None,
    linger: Linger = 0,
    log_format: LogFormat = Format.text,
) -> None:
    """Run the cloud, or resume it."""
    own = read_kit(kit, "cloud", task=task, data=data)
    log_to_stderr(own.config.name, log_format == Format.json)
    from hedgerow.active_party import run_active_party
    from hedgerow.progress import Display, JsonDisplay
    from hedgerow.servers import run_cloud

    assert own.config.plan
    folder = state or STATES / own.config.name
    with (JsonDisplay if log_format == Format.json else Display)(own.config.plan.rounds) as display:
        run = run_active_party if own.config.vertical else run_cloud
        run(own, folder, out, display.round, display.summary, linger_s=linger)


def _honest(role: str) -> Callable[..., None]:
    def command(
        kit: KitFolder,
        state: StateFolder = None,
        task: TaskFile = None,
        data: Data = None,
        linger: Linger = 0,
        log_format: LogFormat = Format.text,
    ) -> None:
        own = read_kit(kit, role, task=task, data=data)
        log_to_stderr(own.config.name, log_format == Format.json)
        from hedgerow.node.running import run_members

        if own.config.attack:
            log.warning("running honestly. This kit's attack needs `hedgerow attacker`.")
        run_members([own], [state or STATES / own.config.name], linger_s=linger)

    return command


app.command("edge", help="Run an edge server, or resume it.")(_honest("edge"))
app.command("client", help="Run a client, or resume it.")(_honest("client"))


@app.command()
def attacker(
    kits: Annotated[list[Path], Argument(metavar="KIT...", help="Kits given together collude.")],
    attack: Annotated[
        str | None,
        Option(
            envvar="HEDGEROW_ATTACK", help="In place of the kit's attack: a name, or a TOML table."
        ),
    ] = None,
    state: StateFolder = None,
    task: TaskFile = None,
    data: Data = None,
    linger: Linger = 0,
    log_format: LogFormat = Format.text,
) -> None:
    """Run malicious clients, or one malicious edge."""
    from hedgerow.arming import arm

    armed = arm([read_kit(kit, "client", "edge", task=task, data=data) for kit in kits], attack)
    log_to_stderr(armed[0].config.name, log_format == Format.json)
    from hedgerow.malicious import collude
    from hedgerow.node.running import run_members

    each = [(state or STATES) / kit.config.name for kit in armed]
    states = [state] if state and len(armed) == 1 else each
    folders = dict(zip((kit.config.name for kit in armed), states, strict=True))
    run_members(
        armed, states, corrupt=partial(collude, folders=folders.__getitem__), linger_s=linger
    )
