"""A kit: the read-only folder that makes a process one node of a federation."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from common.config.errors import InputError
from common.config.node import NodeConfig
from common.identity.certificates import Credentials, Identity, read_identity
from common.state.files import private_folder, write_atomically

FORMAT_VERSION = 1
SETTINGS_FILE = "kit.json"
KEY_FILE = "key.pem"
SECRET_FILE = "secret"


def identity_of(config: NodeConfig) -> Identity:
    return Identity(config.name, config.role, config.parent.name if config.parent else None)


@dataclass(frozen=True)
class Kit:
    config: NodeConfig
    credentials: Credentials
    secret: bytes = field(repr=False)
    """The source of randomness that peers must not predict."""

    @property
    def owner(self) -> str:
        """This node of this federation. It stays the same when certificates are renewed."""
        federation = hashlib.sha256(self.credentials.ca).hexdigest()[:16]
        return f"{self.config.name} of federation {federation}"

    def write(self, folder: Path) -> None:
        private_folder(folder)
        settings = self.config.model_dump_json(indent=2, exclude_none=True)
        write_atomically(folder / KEY_FILE, self.credentials.key, mode=0o600)
        write_atomically(folder / SECRET_FILE, self.secret, mode=0o600)
        write_atomically(folder / "cert.pem", self.credentials.certificate)
        write_atomically(folder / "ca.pem", self.credentials.ca)
        write_atomically(folder / SETTINGS_FILE, f"{settings}\n".encode())

    @classmethod
    def read(cls, folder: Path) -> "Kit":
        try:
            settings = json.loads((folder / SETTINGS_FILE).read_bytes())
            version = settings["format_version"]
            credentials = Credentials(
                *((folder / name).read_bytes() for name in ("ca.pem", "cert.pem", KEY_FILE))
            )
            if len(secret := (folder / SECRET_FILE).read_bytes()) < 64:
                raise ValueError("its secret is cut short")
            own, _ = x509.load_pem_x509_certificates(credentials.certificate + credentials.ca)
            if load_pem_private_key(credentials.key, None).public_key() != own.public_key():
                raise ValueError("the key does not belong to the certificate")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder} is not a usable kit: {error}. "
                "Name one node's folder, whole, as `hedgerow provision` wrote it."
            ) from None
        if version != FORMAT_VERSION:
            raise InputError(f"{folder} is a kit of format {version!r}. Upgrade Hedgerow.")
        config = NodeConfig.parse(settings, str(folder / SETTINGS_FILE))
        if read_identity(credentials.certificate) != identity_of(config):
            raise InputError(
                f"{folder}: the name, role or parent in {SETTINGS_FILE} is not the certificate's. "
                "Change the federation file instead, and provision again."
            )
        return cls(config, credentials, secret)
