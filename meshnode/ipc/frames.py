"""Frames: a 4-byte big-endian length, then that many bytes of one protobuf message."""

import struct
from collections.abc import Iterator

from google.protobuf.message import Message

from meshnode.model.errors import TooLargeError

VERSION = 1

_LENGTH = struct.Struct(">I")


def frame(message: Message) -> bytes:
    data = message.SerializeToString()
    return len(data).to_bytes(4) + data


class FrameReader:
    """Cuts a byte stream into frames. An oversized one is refused from its length alone."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    @property
    def buffered_bytes(self) -> int:
        return len(self._buffer)

    def __iter__(self) -> Iterator[bytes]:
        """Yields the complete frames. Any that the caller does not take stay in the buffer."""
        return iter(self.take, None)

    def take(self) -> bytes | None:
        """The next frame, or None if it is not complete."""
        buffer = self._buffer
        if len(buffer) < 4:
            return None
        end = 4 + _LENGTH.unpack_from(buffer)[0]
        if end - 4 > self.limit:
            raise TooLargeError(
                f"A frame of {end - 4} bytes is past the limit of {self.limit}. This socket"
                " speaks length-prefixed protobuf: use the meshnode command or its SDK."
            )
        if len(buffer) < end:
            return None
        data = bytes(buffer[4:end])
        del buffer[:end]
        return data
