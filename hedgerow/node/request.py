"""A device's own key, and its request for a certificate."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import NameOID

from common.config.errors import InputError
from common.config.schema import check_name
from common.identity.authority import key_pem, read_or_make_key
from common.identity.certificates import KEY_FILE, key_id
from common.state.files import private_folder, write_atomically


def make_request(name: str, kit: Path) -> tuple[Path, str]:
    """Return the request's file and the key's id. A key that is in `kit` already is kept."""
    try:
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, check_name(name))])
    except ValueError as error:
        raise InputError(str(error)) from None
    key, path = read_or_make_key(kit / KEY_FILE), kit / f"{name}.csr"
    request = x509.CertificateSigningRequestBuilder(subject).sign(key, hashes.SHA256())
    try:
        if not kit.exists():
            private_folder(kit)
        write_atomically(kit / KEY_FILE, key_pem(key), mode=0o600)
        write_atomically(path, request.public_bytes(serialization.Encoding.PEM))
    except OSError as error:
        raise InputError(f"Cannot write to {kit}: {error.strerror}. Name another --out.") from None
    return path, key_id(key.public_key())
