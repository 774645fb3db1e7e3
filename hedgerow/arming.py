"""Settling which attack each kit given to `hedgerow attacker` will run."""

from collections.abc import Sequence
from dataclasses import replace

from client.attacks.catalog import build_attack
from client.attacks.vertical import build_vertical_attack
from common.config.errors import InputError
from common.config.file import parse_value
from common.config.schema import AttackSpec
from common.identity.kit import Kit
from edge_server.chains import build_chain
from hedgerow.checks import refuse_full_knowledge


def arm(kits: Sequence[Kit], override: str | None) -> list[Kit]:
    if len(kits) > 1 and any(kit.config.role == "edge" for kit in kits):
        raise InputError("A malicious edge needs a process of its own. Give its kit alone.")
    if len({kit.config.name for kit in kits}) < len(kits):
        raise InputError("A kit is given twice. Give each once.")
    spec = None
    if override:
        value = parse_value(override)
        spec = AttackSpec.parse(
            value if isinstance(value, dict) else {"name": override}, "--attack"
        )
    armed = []
    for kit in kits:
        if (attack := spec or kit.config.attack) is None:
            raise InputError(f"{kit.config.name} has no attack in its kit. Name one with --attack.")
        (build_vertical_attack if kit.config.vertical else build_attack)(attack)
        if attack.against:
            build_chain(attack.against, "against")
        refuse_full_knowledge([attack])
        armed.append(replace(kit, config=kit.config.model_copy(update={"attack": attack})))
    return armed
