"""Bytes from elsewhere, read as a message."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from meshnode.model.errors import InvalidError

M = TypeVar("M", bound=Message)


def decode(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidError(f"the bytes are not a well-formed {kind.__name__}") from None
