"""Withdrawing a node's keys, and telling the running servers."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common.config.errors import InputError, RunError
from common.config.schema import CLOUD
from common.identity import revocations
from common.identity.authority import new_key
from common.identity.certificates import OPERATOR, Identity
from common.identity.kit import SETTINGS_FILE
from common.protocol.status import Question
from common.state.files import write_atomically
from hedgerow.ca.registry import Registry
from hedgerow.node.calls import ask, routes_to


def revoke(ca: Path, name: str) -> Iterator[str]:
    """Say what was done. Raises `RunError` if the revocation reached no server at all."""
    with Registry.opened(ca) as registry:
        entry = registry.entry(name)
        if not entry.config.parent:
            raise InputError("The cloud cannot be revoked. Provision a new folder, with a new CA.")
        registry.records.revoked[name] = entry.keys
        registry.save()
        signed = registry.signed_revocations or ""
        for server, other in registry.records.nodes.items():
            kit = ca.absolute().parent / server
            if other.config.serving and (kit / SETTINGS_FILE).exists():
                write_atomically(kit / revocations.FILE, signed.encode())
    yield f"Revoked {name}. The CA and the servers' kits beside it have the list."
    parent = entry.config.parent.name
    operator = registry.authority.issue(Identity(OPERATOR, OPERATOR, None), new_key())

    def deliver(server: str) -> RunError | None:
        routes = routes_to(registry.entry(server).config)
        try:
            ask(operator, routes, Question(action="revoke", revoked=signed))
        except RunError as error:
            return error
        return None

    servers = list(dict.fromkeys([parent, CLOUD]))
    with ThreadPoolExecutor() as pool:
        failures = dict(zip(servers, pool.map(deliver, servers), strict=True))
    if not failures[parent]:
        yield f"{parent} has shut it out."
    elif not failures[CLOUD]:
        yield f"The cloud has the list, and hands it to {parent} as soon as they are in touch."
    else:
        raise RunError(
            *filter(None, failures.values()),
            f"No running server has the list yet. Run this again once one is up, or copy "
            f"{revocations.FILE} into the kit of {parent} before it starts.",
        )
