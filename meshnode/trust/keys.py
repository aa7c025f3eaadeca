"""Ed25519 keys. Every signature names its purpose, so none can be used for another.

They use libsodium, which signs and verifies in half of OpenSSL's time.
"""

import os
from enum import Enum
from pathlib import Path

from nacl import signing
from nacl.exceptions import BadSignatureError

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
        self._signer = signing.SigningKey(secret)
        self.public = bytes(self._signer.verify_key)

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
        return self._signer.sign(purpose + content).signature


def is_signed(public: bytes, purpose: Purpose, content: bytes, signature: bytes) -> bool:
    try:
        signing.VerifyKey(public).verify(purpose + content, signature)
    except (BadSignatureError, ValueError):
        return _openssl_accepts(public, purpose + content, signature)
    return True


def _openssl_accepts(public: bytes, text: bytes, signature: bytes) -> bool:
    """All nodes must accept the same signatures, and those of version 0.1 ask OpenSSL.

    It accepts a few that libsodium refuses, which a key's owner can make on purpose.
    """
    from cryptography.exceptions import InvalidSignature  # slow to import, and rarely needed
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, text)
    except (InvalidSignature, ValueError):
        return False
    return True
