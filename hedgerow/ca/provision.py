"""Making the CA and one kit for each node."""

import logging
import secrets
from collections.abc import Iterable
from pathlib import Path

from common.config.errors import InputError
from common.config.node import NodeConfig
from common.identity.authority import key_pem, read_or_make_key
from common.identity.certificates import CERTIFICATE_FILE, KEY_FILE
from common.identity.kit import SECRET_FILE, SETTINGS_FILE, Kit
from common.training.randomness import derive
from hedgerow.ca.newcomer import newcomer_config
from hedgerow.ca.registry import Registry

log = logging.getLogger("hedgerow.ca")

_DERIVED = b"seed:"


def reproducible_secret(config: NodeConfig) -> bytes:
    return _DERIVED + derive("secret", config.seed, config.name).hex().encode()


def provision(nodes: Iterable[NodeConfig], folder: Path, reproducible: bool = False) -> list[Kit]:
    """An existing CA, and existing keys and secrets, are kept. Enrolled devices are renewed too."""
    configs = {config.name: config for config in nodes}
    for name in ("ca", *configs):
        refuse_foreign(folder / name)
    with Registry.opened(folder / "ca", may_create=True) as registry:
        _settle_schema(registry, next(iter(configs.values())))
        kits = [
            _kit(registry, config, folder / name, reproducible) for name, config in configs.items()
        ]
        for name, entry in list(registry.records.nodes.items()):
            parent = configs.get(entry.config.parent.name) if entry.config.parent else None
            if entry.is_enrolled and parent and parent.serving:
                entry.config = newcomer_config(registry, name, parent.name, entry.config.data)
                kits.append(None if registry.is_revoked(name, entry.key) else registry.kit(name))
        registry.save()
        for kit in filter(None, kits):
            kit.write(folder / kit.config.name)
    return list(filter(None, kits))


def refuse_foreign(folder: Path) -> None:
    names = {path.name for path in folder.glob("[!.]*")}
    if names and not names & {KEY_FILE, SETTINGS_FILE, CERTIFICATE_FILE}:
        raise InputError(f"{folder} holds files that are no kit. Name another --out.")


def _settle_schema(registry: Registry, cloud: NodeConfig) -> None:
    """New rows in the trusted data shift its means, and must not outdate the kits in the field."""
    before, now = registry.records.data_schema, cloud.data_schema
    if not (before and now and before.differs_only_in_scales(now)):
        if before and now:
            log.warning("the classes or columns have changed, so every node needs its new kit")
        registry.records.data_schema = now


def _kit(registry: Registry, config: NodeConfig, folder: Path, reproducible: bool) -> Kit | None:
    earlier = registry.records.nodes.get(config.name)
    # An operator may delete a key here once it is on its node.
    is_handed_over = (folder / CERTIFICATE_FILE).exists() and not (folder / KEY_FILE).exists()
    has_own_key = bool(earlier and (earlier.has_own_key or is_handed_over))
    private = None if has_own_key else read_or_make_key(folder / KEY_FILE)
    key = private.public_key() if private else registry.entry(config.name).key
    registry.record(config, key, has_own_key=has_own_key)
    if registry.is_revoked(config.name, key):
        log.warning("%s is revoked and gets no kit; enroll it with a new key", config.name)
        return None
    if not private:
        return registry.kit(config.name)
    path = folder / SECRET_FILE
    secret = path.read_bytes() if path.exists() else _DERIVED
    if reproducible:
        secret = reproducible_secret(config)
    elif secret.startswith(_DERIVED):
        # A secret that came from a seed protects nothing, so it is not carried over.
        secret = secrets.token_hex().encode()
    return registry.kit(config.name, key_pem(private), secret)
