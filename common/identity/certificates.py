"""What a certificate says about a node."""

import ipaddress
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.x509.oid import NameOID

_FIELDS = (NameOID.COMMON_NAME, NameOID.TITLE, NameOID.ORGANIZATIONAL_UNIT_NAME)


@dataclass(frozen=True)
class Identity:
    name: str
    role: str
    parent: str | None

    def subject(self) -> x509.Name:
        values = zip(_FIELDS, (self.name, self.role, self.parent), strict=True)
        return x509.Name([x509.NameAttribute(oid, value) for oid, value in values if value])


@dataclass(frozen=True)
class Credentials:
    """PEM texts."""

    ca: bytes
    certificate: bytes
    key: bytes = field(repr=False)

    @property
    def expires(self) -> float:
        chain = x509.load_pem_x509_certificates(self.certificate + self.ca)
        return min(certificate.not_valid_after_utc.timestamp() for certificate in chain)


def read_identity(certificate: bytes) -> Identity:
    subject = x509.load_pem_x509_certificate(certificate).subject
    values = {attribute.oid: str(attribute.value) for attribute in subject}
    name, role, parent = (values.get(oid, "") for oid in _FIELDS)
    return Identity(name, role, parent or None)


def tls_name(node: str) -> str:
    """The name that children expect in a server's certificate. It never resolves."""
    return f"{node}.hedgerow.invalid"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
