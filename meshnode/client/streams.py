"""A framed local socket, for asyncio."""

import asyncio
from pathlib import Path

from meshnode.ipc import unix
from meshnode.ipc.frames import FrameReader
from meshnode.model import limits


class FramedStream:
    """Its faults are OSErrors."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self.writer = writer
        self.frames = FrameReader(limits.RESPONSE_BYTES)

    @classmethod
    async def open(cls, path: Path) -> "FramedStream":
        # Connecting to a Unix socket succeeds or fails at once.
        return cls(*await asyncio.open_unix_connection(sock=unix.connect(path, 0)))

    async def fill(self) -> None:
        received = await self._reader.read(256 * limits.KIB)
        if not received:
            raise ConnectionResetError
        self.frames.feed(received)

    async def read_frame(self) -> bytes:
        while (data := next(iter(self.frames), None)) is None:
            await self.fill()
        return data

    def close(self) -> None:
        self.writer.transport.abort()
