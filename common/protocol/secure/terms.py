"""What both ends of secure aggregation agree on. Members are known by their place in the cohort."""

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

HOLD = "hold-update"
"""In a request to train: keep the update, and reply with two public keys."""

# The three queries that follow, and the key of each answer.
SHARE, UPLOAD, UNMASK = "secure_share", "secure_upload", "secure_unmask"
KEYS, BOXES, MEMBERS, BOUND = "keys", "boxes", "members", "bound"

SEED_BYTES = 16
KEY_BYTES = 32
BOX_BYTES = 2 * SEED_BYTES + 16
"""A share of both of a member's seeds, sealed for one peer."""
LARGEST_COHORT = 63


def threshold(cohort_size: int) -> int:
    """A majority, so that no two parts of a cohort can be told different stories."""
    return cohort_size // 2 + 1


def _expanded(secret: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, f"hedgerow {purpose}".encode()).derive(secret)


def _private_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_expanded(seed, "key"))


def public_key(seed: bytes) -> bytes:
    return _private_key(seed).public_key().public_bytes_raw()


def agreed(seed: bytes, theirs: bytes) -> bytes:
    """Raises `ValueError` for a key of low order."""
    secret = _private_key(seed).exchange(X25519PublicKey.from_public_bytes(theirs))
    return _expanded(secret, "pair")


def cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
