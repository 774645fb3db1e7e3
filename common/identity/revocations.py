"""The keys that the CA has withdrawn. The list is signed, so anyone may carry it."""

from typing import Literal

from pydantic import Field, ValidationError

from common.config.section import Section
from common.identity.certificates import is_signed_by, sign

FILE = "revoked.txt"


class Revocations(Section):
    format_version: Literal[1] = 1
    keys: dict[str, list[str]] = Field(default_factory=dict)
    """By node. It only ever grows."""

    @property
    def count(self) -> int:
        return sum(map(len, self.keys.values()))

    def signed(self, ca_key: bytes) -> str:
        text = self.model_dump_json()
        return f"{text}\n{sign(ca_key, text.encode()).hex()}\n"

    @classmethod
    def verified(cls, signed: str, ca: bytes) -> "Revocations | None":
        try:
            text, signature = signed.splitlines()
            is_sound = is_signed_by(ca, text.encode(), bytes.fromhex(signature))
            return cls.model_validate_json(text) if is_sound else None
        except (ValueError, ValidationError):
            return None
