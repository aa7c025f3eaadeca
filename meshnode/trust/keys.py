"""Ed25519 keys. Every signature names its purpose, so none can be used for another."""

import os
from enum import Enum
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from meshnode.model.errors import InvalidError
from meshnode.model.home import write_private
from meshnode.model.names import KEY_BYTES

_FILE_CHARS = 4096


class Purpose(bytes, Enum):
    BATCH = b"meshnode/v1/batch\0"
    CARD = b"meshnode/v1/card\0"
    STATUS = b"meshnode/v1/status\0"
    SIGHTING = b"meshnode/v1/sighting\0"
    JOIN = b"meshnode/v1/join\0"
    AGENT = b"meshnode/v1/agent\0"
    LOGIN = b"meshnode/v1/login\0"
    DELEGATION = b"meshnode/v1/delegation\0"
    LISTEN = b"meshnode/v1/listen\0"


class SigningKey:
    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self.private = Ed25519PrivateKey.from_private_bytes(secret)
        self.public = self.private.public_key().public_bytes_raw()

    @classmethod
    def generate(cls) -> "SigningKey":
        return cls(os.urandom(KEY_BYTES))

    @classmethod
    def load(cls, path: Path) -> "SigningKey":
        """A key file holds the 32-byte secret in hex."""
        try:
            with path.open(encoding="utf-8-sig") as file:
                return cls(bytes.fromhex(file.read(_FILE_CHARS)))
        except ValueError:
            raise InvalidError(
                f"{path} does not hold a key: it should be 64 hex digits. Restore it from a backup."
            ) from None

    def save(self, path: Path, *, replace: bool = False) -> None:
        write_private(path, self.secret.hex().encode() + b"\n", replace=replace)

    def sign(self, purpose: Purpose, content: bytes) -> bytes:
        return self.private.sign(purpose + content)


_public_key = lru_cache(maxsize=256)(Ed25519PublicKey.from_public_bytes)


def is_signed(public: bytes, purpose: Purpose, content: bytes, signature: bytes) -> bool:
    try:
        _public_key(public).verify(signature, purpose + content)
    except (InvalidSignature, ValueError):
        return False
    return True
