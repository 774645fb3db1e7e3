"""Turning honest members, clients or a whole edge, into attackers."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from client.attacks.attacker import Attacker
from client.attacks.coalition import Coalition
from client.attacks.notebook import Notebook
from client.attacks.vertical import build_vertical_attack
from client.device import Device
from common.config.node import NodeConfig, Victim
from common.config.schema import MethodSpec
from hedgerow.node.member import Member
from hedgerow.rehearsed_rule import RehearsedRule

log = logging.getLogger("hedgerow.node")

Folders = Callable[[str], Path]
"""Where each attacker may keep its notebook."""

_ASSUMED_SHARE = 0.25


def groups(configs: Iterable[NodeConfig]) -> list[list[str]]:
    """Who runs one attack under one parent. An edge acts alone, as it needs its own process."""
    found = defaultdict(list)
    for config in configs:
        if config.attack and config.parent:
            place = config.name if config.role == "edge" else config.parent.name
            found[config.role, place, config.attack.model_dump_json()].append(config.name)
    return [sorted(names) for names in found.values()]


def _victim(config: NodeConfig, colluders: int) -> Victim:
    if config.victim:
        return config.victim
    log.info("this kit does not describe its parent; assuming a median and 25% attackers")
    children = round(colluders / _ASSUMED_SHARE)
    return Victim(defense=[MethodSpec(name="median")], children=children, share=_ASSUMED_SHARE)


def corrupt(
    members: Sequence[Member], everyone: Sequence[Sequence[str]], folders: Folders
) -> list[Attacker]:
    """Those of `members` that are in a group of `everyone` become attackers."""
    group_of = {name: names for names in everyone for name in names}
    coalitions: dict[str, Coalition] = {}
    attackers = []
    for member in sorted(members, key=lambda member: member.config.name):
        config = member.config
        if not config.attack or not (names := group_of.get(config.name)):
            continue
        device = member.participant if isinstance(member.participant, Device) else None
        # Only a device can be made to train for its accomplices.
        place = f"group of {names[0]}" if device else config.name
        if place not in coalitions:
            victim = _victim(config, len(names))
            rule = RehearsedRule(config.attack.against or victim.defense)
            notebook = Notebook(folders(config.name))
            coalitions[place] = Coalition(config, names, victim, rule.for_scene, notebook)
        attacker = Attacker(config.name, coalitions[place], member.app, member.samples, device)
        member.app = attacker
        attackers.append(attacker)
    return attackers


def corrupt_parties(members: Sequence[Member]) -> None:
    for member in members:
        if member.party and (spec := member.config.attack):
            member.party.conduct = build_vertical_attack(spec).conduct(member.party.holdings)


def collude(members: Sequence[Member], folders: Folders) -> None:
    """Corrupt deployed members, each of which exports its own success."""
    if members[0].party:
        corrupt_parties(members)
        return
    metrics = {member.config.name: member.metrics for member in members}
    for attacker in corrupt(members, groups(member.config for member in members), folders):
        attacker.metrics = metrics[attacker.name]
