"""Making the CA and one kit for each node."""

import secrets
from collections.abc import Iterable
from pathlib import Path

from common.config.errors import InputError
from common.config.node import NodeConfig
from common.config.schema import split_address
from common.identity.authority import Authority, read_or_make_key
from common.identity.kit import KEY_FILE, SECRET_FILE, SETTINGS_FILE, Kit, identity_of
from common.training.randomness import derive

_DERIVED = b"seed:"


def reproducible_secret(config: NodeConfig) -> bytes:
    return _DERIVED + derive("secret", config.seed, config.name).hex().encode()


def provision(nodes: Iterable[NodeConfig], folder: Path, reproducible: bool = False) -> list[Kit]:
    """An existing CA, and existing keys and secrets, are kept."""
    configs = list(nodes)
    try:
        for name in ("ca", *(config.name for config in configs)):
            _refuse_foreign(folder / name)
        authority = Authority.open(folder / "ca")
        kits = [_kit(authority, config, folder / config.name, reproducible) for config in configs]
        for kit in kits:
            kit.write(folder / kit.config.name)
    except OSError as error:
        raise InputError(f"Cannot write kits to {folder}: {error}. Name another --out.") from None
    return kits


def _refuse_foreign(folder: Path) -> None:
    names = {path.name for path in folder.glob("[!.]*")}
    if names and not names & {KEY_FILE, SETTINGS_FILE, "cert.pem"}:
        raise InputError(f"{folder} holds files that are no kit. Name another --out.")


def _kit(authority: Authority, config: NodeConfig, folder: Path, reproducible: bool) -> Kit:
    host = split_address(config.serving.address)[0] if config.serving else None
    credentials = authority.issue(identity_of(config), read_or_make_key(folder / KEY_FILE), host)
    if reproducible:
        return Kit(config, credentials, reproducible_secret(config))
    path = folder / SECRET_FILE
    secret = path.read_bytes() if path.exists() else _DERIVED
    # A secret that came from a seed protects nothing, so it is not carried over.
    return Kit(
        config, credentials, secrets.token_hex().encode() if secret.startswith(_DERIVED) else secret
    )
