"""Building a defense chain from the names and options that a user wrote."""

from collections.abc import Sequence

from common.config.errors import InputError
from common.config.schema import MethodSpec
from edge_server.defenses.base import Defense
from edge_server.defenses.catalog import DEFENSES
from edge_server.defenses.chain import Chain

_FLOWER_SHORTHAND = "flwr:"


def build_chain(specs: Sequence[MethodSpec], where: str) -> Chain:
    stages = []
    problems: list[str] = []
    for spec in specs:
        try:
            stages.append((spec.name.rpartition(":")[2], _build_stage(spec)))
        except InputError as error:
            problems += error.args
    try:
        chain = Chain(stages)
    except InputError as error:
        problems += error.args
    if problems:
        raise InputError(*(f"{where}: {problem}" for problem in problems))
    return chain


def _build_stage(spec: MethodSpec) -> Defense:
    name = spec.name
    if name.startswith(_FLOWER_SHORTHAND):
        name = f"flwr.serverapp.strategy:{name.removeprefix(_FLOWER_SHORTHAND)}"
    found = DEFENSES.find(name)
    if isinstance(found, type) and issubclass(found, Defense):
        return found.parse(spec.options, spec.name)
    from edge_server.stock_strategy import StockStrategy

    return StockStrategy.around(found, spec)
