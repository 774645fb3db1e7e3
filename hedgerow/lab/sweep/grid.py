"""From a file's [sweep] to its cells."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from client.attacks.catalog import build_attack
from common.config.errors import InputError
from common.config.paths import paths_in
from common.config.schema import (
    AttackBlock,
    AttackSpec,
    Federation,
    MethodSpec,
    SweptDefense,
    share_of,
)
from common.config.topology import Topology
from edge_server.chains import build_chain
from hedgerow.plan import Plan

MAX_CELLS = 20_000
NO_ATTACK = "none"

_LARGEST_HASHED = 1 << 20

Table = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    place: Table
    """Its value on each axis, and under `cloud` the fallback if that stepped in."""
    federation: Federation
    id: str
    """Equal for cells that are the same run."""
    misfit: str | None
    """Why this combination cannot run."""


def cells_of(federation: Federation, folder: Path) -> list[Cell]:
    if not (sweep := federation.sweep):
        raise InputError("The file has no [sweep]. Add one, with defenses and attacks to compare.")
    axes: list[Sequence[Any]] = [
        sweep.seeds or [federation.seed],
        sweep.skews or [None],
        sweep.placements or [None],
        sweep.fractions or [None],
        _distinct(sweep.attacks or [None]),
        _distinct(sweep.defenses or [None]),
    ]
    if (count := math.prod(map(len, axes))) > MAX_CELLS:
        raise InputError(f"The sweep has {count} cells, and the limit is {MAX_CELLS}. Split it.")
    _check_names(federation)
    combinations = product(*(dict.fromkeys(axis) for axis in axes[:4]), *axes[4:])
    cells = [_cell(federation, folder, *combination) for combination in combinations]
    if all(cell.misfit for cell in cells):
        raise InputError(f"No cell of the sweep can run. The first: {cells[0].misfit}")
    return cells


def _distinct(entries: Sequence[Any]) -> list[Any]:
    return list({repr(entry): entry for entry in entries}.values())


def _check_names(federation: Federation) -> None:
    """A misspelling stops the sweep. It would otherwise only leave a gap in the results."""
    sweep = federation.sweep
    assert sweep
    build_chain(sweep.fallback, "sweep.fallback")
    for index, defense in enumerate(sweep.defenses or []):
        for chain in filter(None, (defense.edge, defense.cloud)):
            build_chain(chain, f"sweep.defenses.{index}")
    for index, attack in enumerate(sweep.attacks or []):
        for block in _blocks(
            federation, attack, sweep.fractions[0] if sweep.fractions else None, None
        ):
            where = f"sweep.attacks.{index}"
            build_attack(AttackBlock.parse(block, where).spec(), where)


def _blocks(
    federation: Federation, attack: AttackSpec | None, fraction: float | None, placement: str | None
) -> Iterator[Table]:
    """A swept attack's own `nodes`, `fraction` or `placement` overrides the axis."""
    swept = {key: v for key, v in (("fraction", fraction), ("placement", placement)) if v}
    own = [block.model_dump(exclude_unset=True) for block in federation.attack]
    if attack is None:
        yield from (block if "nodes" in block else block | swept for block in own)
    elif attack.name != NO_ATTACK:
        block = attack.model_dump(exclude_unset=True)
        usual = {k: own[0][k] for k in ("fraction", "placement") if own and k in own[0]}
        yield block if "nodes" in block else usual | swept | block


def _cell(
    base: Federation,
    folder: Path,
    seed: int,
    skew: float | str | None,
    placement: str | None,
    fraction: float | None,
    attack: AttackSpec | None,
    defense: SweptDefense | None,
) -> Cell:
    values = base.model_dump(exclude_unset=True, exclude={"sweep"})
    values |= {"seed": seed, "attack": list(_blocks(base, attack, fraction, placement))}
    if skew:
        split = {"partition": skew} if isinstance(skew, str) else {"partition": "dirichlet"}
        values["task"] = values.get("task", {}) | split
        values["task"] |= {} if isinstance(skew, str) else {"alpha": skew}
    edge, cloud = _rules(base, defense)
    for tier, chain in (("edge", edge), ("cloud", cloud)):
        stages = [stage.model_dump() for stage in chain]
        values[tier] = values.get(tier, {}) | ({"defense": stages} if stages else {})
    federation, misfit = Federation.parse(values), None
    try:
        Plan.of(federation, folder)
    except InputError as error:
        misfit = str(error.args[0])
    task = federation.task
    attacks = [attack] if attack else [block.spec() for block in base.attack]
    is_paired = edge and edge != cloud and (not defense or defense.cloud)
    place = {
        "defense": label(edge or cloud) + (f" / {label(cloud)}" if is_paired else ""),
        "cloud": label(cloud) if edge and edge != cloud and not is_paired else None,
        "attack": label(attacks) or NO_ATTACK,
        "fraction": fraction,
        "placement": placement,
        "skew": task.alpha if task.partition == "dirichlet" else task.partition,
        "seed": seed,
    }
    return Cell(place, federation, _identity(federation), misfit)


def _rules(
    base: Federation, defense: SweptDefense | None
) -> tuple[list[MethodSpec], list[MethodSpec]]:
    """The edges' and the cloud's."""
    edges = len(Topology.of(base).edges)
    if not defense:
        return base.edge.defense if edges else [], base.cloud.defense
    if not edges or defense.cloud:
        return defense.edge if edges else [], defense.cloud or defense.edge
    assert base.sweep
    unmet = build_chain(defense.edge, "").unmet_needs(share_of(base.cloud.sample, edges), True)
    return defense.edge, base.sweep.fallback if unmet else defense.edge


def label(methods: Sequence[MethodSpec]) -> str:
    def one(method: MethodSpec) -> str:
        options = method.model_dump(exclude={"name"}, exclude_defaults=True)
        listed = ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in options.items())
        return Path(method.name).name + (f" ({listed})" if listed else "")

    return " + ".join(map(one, methods))


def _identity(federation: Federation) -> str:
    """It covers the user's code and small files, so that an edit gets no old result."""
    digest = hashlib.sha256(federation.model_dump_json().encode())
    for path in filter(Path.is_file, paths_in(federation)):
        size = path.stat().st_size
        digest.update(path.read_bytes() if size <= _LARGEST_HASHED else b"%d" % size)
    return digest.hexdigest()[:16]
