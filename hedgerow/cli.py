"""The `hedgerow` command. Each command imports what it needs, so that `--help` is instant."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from common.config.errors import InputError, RunError
from hedgerow.interrupts import unwinding_on_signals
from hedgerow.logs import log_to_stderr

if TYPE_CHECKING:
    from common.identity.kit import Kit
    from hedgerow.plan import Plan

_STATES = Path("state")

app = typer.Typer(
    help="Federated learning across a cloud, edge servers and devices, defended against poisoning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path | None, Argument(help="A federation file. Without one, the built-in demo.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key, as in train.lr=0.1. Repeatable."),
]
Out = Annotated[Path | None, Option(help="The run's folder. By default runs/TIMESTAMP.")]
KitFolder = Annotated[Path, Argument(metavar="KIT", help="The node's folder from `provision`.")]
StateFolder = Annotated[
    Path | None, Option(help="Where the node keeps its state. By default state/NODE.")
]


def _plan(file: Path | None, overrides: list[str] | None) -> "Plan":
    from hedgerow.plan import Plan

    plan = Plan.load(file, overrides or ())
    for warning in plan.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return plan


@app.command()
def up(file: File = None, out: Out = None, overrides: Sets = None) -> None:
    """Run a federation here, as real processes over mutual TLS."""
    plan = _plan(file, overrides)
    from hedgerow.lab.up import up
    from hedgerow.progress import Display

    with Display(plan.federation.rounds) as display:
        display.say(plan.describe())
        result = up(plan, out, display.round, display.say)
    display.summary(*result)


@app.command()
def simulate(
    file: File = None,
    out: Out = None,
    overrides: Sets = None,
    workers: Annotated[
        int | None, Option(min=1, help="Training processes. By default one a core.")
    ] = None,
) -> None:
    """Run the same federation without sockets, as fast as possible."""
    plan = _plan(file, overrides)
    from hedgerow.lab.simulate import simulate
    from hedgerow.progress import Display

    with Display(plan.federation.rounds) as display:
        display.say(plan.describe())
        result = simulate(plan, out, display.round, workers)
    display.summary(*result)


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write a federation.toml and a task.py to start from."""
    templates = Path(__file__).with_name("templates")
    names = ("federation.toml", "task.py")
    if taken := [folder / name for name in names if (folder / name).exists()]:
        raise InputError(f"{taken[0]} exists already. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes((templates / name).read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder."
        ) from None
    print(f"Wrote {' and '.join(names)}. Try: hedgerow up {shlex.quote(str(folder / names[0]))}")


@app.command()
def provision(
    file: Annotated[Path, Argument(help="A federation file.")],
    out: Annotated[Path, Option(help="The folder for the CA and the kits.")],
    overrides: Sets = None,
    reproducible: Annotated[
        bool, Option("--reproducible", help="Derive secrets from the seed. For experiments only.")
    ] = False,
) -> None:
    """Write one kit for each node, and the CA that signs them."""
    plan = _plan(file, overrides)
    from hedgerow.provision import provision

    kits = provision(plan.nodes.values(), out, reproducible)
    print(f"Wrote {len(kits)} kits. Keep {out / 'ca'} private. On each node's machine, run:")
    for config in (kit.config for kit in kits):
        command = "attacker" if config.attack else config.role
        print(f"  hedgerow {command} {shlex.quote(str(out / config.name))}")


@app.command()
def cloud(kit: KitFolder, out: Out = None, state: StateFolder = None) -> None:
    """Run the cloud, or resume it."""
    own = _read_kit(kit, "cloud")
    from hedgerow.nodes import run_cloud
    from hedgerow.progress import Display

    assert own.config.plan
    with Display(own.config.plan.rounds) as display:
        result = run_cloud(own, state or _STATES / own.config.name, out, display.round)
    display.summary(*result)


@app.command()
def edge(kit: KitFolder, state: StateFolder = None) -> None:
    """Run an edge server, or resume it."""
    _run_honestly(_read_kit(kit, "edge"), state)


@app.command()
def client(kit: KitFolder, state: StateFolder = None) -> None:
    """Run a client, or resume it."""
    _run_honestly(_read_kit(kit, "client"), state)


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
) -> None:
    """Run malicious clients, or one malicious edge."""
    from hedgerow.arming import arm

    armed = arm([_read_kit(kit, "client", "edge") for kit in kits], attack)
    from hedgerow.malicious import collude
    from hedgerow.nodes import run_members

    states = [(state or _STATES) / kit.config.name for kit in armed]
    run_members(armed, [state] if state and len(armed) == 1 else states, corrupt=collude)


@app.command()
def evaluate(
    run: Annotated[Path, Argument(help="A finished run's folder.")],
    kits: Annotated[
        list[Path] | None, Argument(metavar="[KIT...]", help="Attackers' kits.")
    ] = None,
) -> None:
    """Score a run's model; given attackers' kits, also their success."""
    from hedgerow.lab.evaluate import evaluate
    from hedgerow.progress import Display

    Display().summary(run, evaluate(run, kits or []))


@app.command("list")
def list_methods(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show the defenses and attacks, with their options."""
    from hedgerow.methods import describe_methods, format_methods

    methods = describe_methods()
    print(json.dumps(methods, indent=2) if as_json else format_methods(methods))


def _read_kit(folder: Path, *roles: str) -> "Kit":
    from common.identity.kit import Kit

    kit = Kit.read(folder)
    if (role := kit.config.role) not in roles:
        raise InputError(f"{folder} has the role {role}. Run `hedgerow {role}` with it.")
    log_to_stderr()
    return kit


def _run_honestly(kit: "Kit", state: Path | None) -> None:
    from hedgerow.nodes import run_members

    if kit.config.attack:
        print(
            "warning: running honestly. This kit's attack needs `hedgerow attacker`.",
            file=sys.stderr,
        )
    run_members([kit], [state or _STATES / kit.config.name])


def main() -> None:
    try:
        with unwinding_on_signals():
            app(prog_name="hedgerow")
    except (InputError, RunError) as error:
        for problem in error.args:
            print(f"error: {problem}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
