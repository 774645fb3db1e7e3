"""The settings that name files, in a federation and in one node's kit."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from common.config.node import NodeConfig
from common.config.schema import BUILT_IN_DATASETS, Federation

Settings = TypeVar("Settings", bound=Federation | NodeConfig)

_PATH_KEYS = ("file", "weights", "dataset", "data_dir", "data", "test", "trusted")


def with_paths(settings: Settings, move: Callable[[str], str]) -> Settings:
    """A copy in which each path is replaced by `move(path)`."""
    values: dict[str, Any] = settings.model_dump(exclude_unset=True)
    sections = (values.get(key) or {} for key in ("task", "filter"))
    for table in (values, *sections, *values.get("nodes", {}).values()):
        for key in _PATH_KEYS:
            if table.get(key) and (key != "dataset" or table[key] not in BUILT_IN_DATASETS):
                table[key] = move(table[key])
        _move_code(table, "client_app", move)
    tiers = (values.get(key) or {} for key in ("edge", "cloud", "serving", "victim"))
    attacks = values.get("attack") or []
    attacks = list(attacks) if isinstance(attacks, list) else [attacks]
    methods = [method for tier in tiers for method in tier.get("defense", [])]
    if sweep := values.get("sweep"):
        attacks += sweep.get("attacks") or []
        chains = [chain for each in sweep.get("defenses") or [] for chain in each.values()]
        methods += [method for chain in [*chains, sweep.get("fallback")] for method in chain or []]
    methods += [method for attack in attacks for method in attack.get("against") or []]
    for method in methods + attacks:
        _move_code(method, "name", move)
    for attack in attacks:
        _move_triggers(attack, move)
    return cast(Settings, type(settings).parse(values))


def _move_code(table: dict[str, Any], key: str, move: Callable[[str], str]) -> None:
    file, _, attribute = (table.get(key) or "").rpartition(":")
    if file.endswith(".py"):
        table[key] = f"{move(file)}:{attribute}"


def _move_triggers(options: object, move: Callable[[str], str]) -> None:
    """An attack's options are not checked yet, so they may hold anything."""
    match options:
        case {"trigger": str(file)} if "." in file:
            cast(dict[str, Any], options)["trigger"] = move(file)
        case {"trigger": {"file": str(file)} as trigger}:
            cast(dict[str, Any], trigger)["file"] = move(file)
    match options:
        case {"also": [*others]}:
            for other in others:
                _move_triggers(other, move)


def paths_in(settings: Federation | NodeConfig) -> list[Path]:
    found: dict[str, str] = {}
    with_paths(settings, lambda path: found.setdefault(path, path))
    return list(map(Path, found))


def on_this_machine(config: NodeConfig, task: Path | None, data: Path | None) -> NodeConfig:
    """A file that is not where it was provisioned is looked for from the current folder."""

    def here(text: str) -> str:
        path = Path(text)
        if path.exists() or not config.origin or not path.is_relative_to(config.origin):
            return text
        return str(path.relative_to(config.origin).absolute())

    moved = with_paths(config, here)
    changes: dict[str, object] = {"data": str(data.absolute())} if data else {}
    own_task = {"file": str(task.absolute())} if task else {}
    changes["task"] = moved.task.model_copy(update=own_task)
    if moved.plan:
        # The run's summary repeats these, and `evaluate` reads them there.
        whole = with_paths(Federation.parse(moved.plan.config), here).model_dump(exclude_unset=True)
        whole["task"] |= own_task
        changes["plan"] = moved.plan.model_copy(update={"config": whole})
    return moved.model_copy(update=changes)
