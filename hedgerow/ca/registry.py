"""The CA's folder, with its record of every node that it has certified."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, cast

from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pydantic import BaseModel, Field, ValidationError

from common.config.data_schema import DataSchema
from common.config.errors import InputError
from common.config.node import NodeConfig
from common.config.schema import split_address
from common.config.section import suggest
from common.identity.authority import Authority, key_pem
from common.identity.certificates import Credentials, key_id, public_pem
from common.identity.kit import Kit, identity_of
from common.identity.revocations import Revocations
from common.state.files import lock, write_atomically

FILE = "registry.json"


class Entry(BaseModel):
    config: NodeConfig
    """Without the schema, which all nodes share."""
    public_key: str
    keys: list[str]
    """The id of every key that it has had."""
    has_own_key: bool = False
    is_enrolled: bool = False
    max_samples: int | None = None

    @property
    def key(self) -> CertificatePublicKeyTypes:
        return cast(CertificatePublicKeyTypes, load_pem_public_key(self.public_key.encode()))


class Records(BaseModel):
    format_version: Literal[1] = 1
    data_schema: DataSchema | None = None
    nodes: dict[str, Entry] = Field(default_factory=dict)
    revoked: dict[str, list[str]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Registry:
    folder: Path
    authority: Authority
    records: Records

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, may_create: bool = False) -> Iterator["Registry"]:
        """One command at a time holds it."""
        if not may_create and not (folder / FILE).is_file():
            raise InputError(f"{folder} is no CA. Name the folder `ca` that `provision` wrote.")
        try:
            authority = Authority.open(folder)
            with lock(folder, wait=True):
                text = (folder / FILE).read_bytes() if (folder / FILE).exists() else b"{}"
                try:
                    records = Records.model_validate_json(text)
                except ValidationError:
                    raise InputError(
                        f"{folder / FILE} is damaged, or from a later release. "
                        "Restore it from a backup, or upgrade Hedgerow."
                    ) from None
                yield cls(folder, authority, records)
        except OSError as error:
            raise InputError(f"Cannot write kits or the CA: {error}. Mend that.") from None

    def save(self) -> None:
        text = self.records.model_dump_json(exclude_none=True)
        write_atomically(self.folder / FILE, text.encode(), mode=0o600)

    def entry(self, name: str) -> Entry:
        if name not in self.records.nodes:
            raise InputError(f"There is no node {name!r}. {suggest(name, self.records.nodes)}")
        return self.records.nodes[name]

    def record(self, config: NodeConfig, key: CertificatePublicKeyTypes, **facts: object) -> None:
        earlier = self.records.nodes.get(config.name)
        self.records.nodes[config.name] = Entry.model_validate(
            {
                "config": config.model_copy(update={"data_schema": None}),
                "public_key": public_pem(key),
                "keys": sorted({key_id(key), *(earlier.keys if earlier else ())}),
                **facts,
            }
        )

    def is_revoked(self, name: str, key: CertificatePublicKeyTypes) -> bool:
        return key_id(key) in self.records.revoked.get(name, ())

    @property
    def signed_revocations(self) -> str | None:
        revoked = self.records.revoked
        return Revocations(keys=revoked).signed(key_pem(self.authority.key)) if revoked else None

    def kit(self, name: str, key: bytes = b"", secret: bytes = b"") -> Kit:
        """With a fresh certificate."""
        entry = self.entry(name)
        config = entry.config.model_copy(update={"data_schema": self.records.data_schema})
        identity = replace(
            identity_of(config), is_enrolled=entry.is_enrolled, max_samples=entry.max_samples
        )
        host = split_address(config.serving.address)[0] if config.serving else None
        certificate = self.authority.certify(identity, entry.key, host)
        credentials = Credentials(self.authority.pem, certificate, key)
        return Kit(config, credentials, secret, self.signed_revocations if host else None)
