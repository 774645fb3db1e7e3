"""Turning honest members, clients or a whole edge, into attackers."""

from collections.abc import Sequence

from client.attacks.attacker import Attacker
from client.device import Device
from common.config.node import NodeConfig
from hedgerow.node.member import Member


def _accomplices(config: NodeConfig, coalition: Sequence[NodeConfig]) -> list[str]:
    """An edge acts alone, since it needs a process of its own."""
    if config.role == "edge":
        return [config.name]
    return [other.name for other in coalition if other.parent == config.parent]


def corrupt(member: Member, coalition: Sequence[NodeConfig]) -> Attacker:
    device = member.participant if isinstance(member.participant, Device) else None
    accomplices = _accomplices(member.config, coalition)
    member.app = attacker = Attacker(member.config, member.app, member.samples, accomplices, device)
    return attacker


def collude(members: Sequence[Member]) -> None:
    """Make one coalition of deployed members, each exporting its own success."""
    for member in members:
        corrupt(member, [other.config for other in members]).metrics = member.metrics
