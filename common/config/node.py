"""The settings of one node: its share of the federation file, as its kit holds them."""

from typing import Any, Literal

from pydantic import Field

from common.config.schema import (
    Address,
    AttackSpec,
    MethodSpec,
    Name,
    Role,
    TaskSettings,
    TrainSettings,
)
from common.config.section import Section


class Share(Section):
    """Which part of a built-in data set belongs to a node."""

    index: int
    clients: int
    servers: int


class Child(Section):
    max_samples: int | None = None
    clients: list[Name] = Field(default_factory=list)
    """An edge's own children, the only nodes that it may relay verdicts on."""


class Parent(Section):
    name: Name
    address: Address


class Serving(Section):
    address: Address
    bind: Address
    child_role: Role
    children: dict[Name, Child]
    defense: list[MethodSpec]
    deadline_s: float
    quorum: float
    sample: float
    local_rounds: int
    """How many rounds an edge runs in each global one."""


class RunPlan(Section):
    rounds: int
    train: TrainSettings
    config: dict[str, Any]
    """The federation file without its attacks, for the summary."""


class NodeConfig(Section):
    format_version: Literal[1] = 1
    name: Name
    role: Role
    seed: int
    task: TaskSettings
    share: Share
    metrics: Address
    parent: Parent | None = None
    serving: Serving | None = None
    plan: RunPlan | None = None
    attack: AttackSpec | None = None
