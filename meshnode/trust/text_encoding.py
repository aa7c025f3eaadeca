"""Encodes cards and invites as one word that survives chat, line breaks and a change of case."""

import base64
import hashlib

from meshnode.model.errors import InvalidError

MAX_CHARS = 32_768
_CHECK_BYTES = 4


def encode_text(kind: str, data: bytes) -> str:
    """`meshnode-<kind>1-`, then base32 of the length, the data and a checksum."""
    checked = len(data).to_bytes(2) + data + _checksum(data)
    return prefix(kind) + base64.b32encode(checked).decode().rstrip("=").lower()


def prefix(kind: str) -> str:
    return f"meshnode-{kind}1-"


def clean_pasted(text: str) -> str:
    """Removes the whitespace, quotes and byte order mark that pasting can add."""
    return "".join(text.split()).strip("\ufeff'\"`").lower()


def decode_text(kind: str, text: str) -> bytes:
    """The error's text completes the sentence "This <kind> cannot be used: ..."."""
    word = clean_pasted(text[: 4 * MAX_CHARS])
    if not word.startswith(prefix(kind)) or len(word) > MAX_CHARS:
        raise InvalidError(f"it should be one word that starts with {prefix(kind)}")
    digits = word.removeprefix(prefix(kind))
    try:
        padded = base64.b32decode(digits + "a" * (-len(digits) % 8), casefold=True)
    except ValueError:
        raise InvalidError("it holds characters that are not part of it") from None
    end = 2 + int.from_bytes(padded[:2])
    if len(digits) * 5 // 8 < end + _CHECK_BYTES:
        raise InvalidError("it is cut off before its end")
    if encode_text(kind, padded[2:end]) != word:
        raise InvalidError("some of its characters were changed, added or lost")
    return padded[2:end]


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_CHECK_BYTES]
