"""Adapts either end of a gRPC stream to the `Stream` on which the driver sends."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import grpc

from meshnode.federation.channels import explain
from meshnode.federation.driver import Driver
from meshnode.federation.pacing import NOT_READING, QUEUED_BYTES, SMALL_BYTES
from meshnode.model.names import NodeKey
from meshnode.replication.streams import DUPLICATE

SLICE_FRAMES = 256
"""After this many frames, the event loop may serve other links and the local sockets."""
LINGER_S = 0.5

_LOST = "the connection was lost"
_HARMLESS = (_LOST, DUPLICATE, "is stopping")
_BROKEN = (grpc.aio.BaseError, asyncio.InvalidStateError)


class GrpcStream:
    def __init__(
        self,
        read: Callable[[], Awaitable[object]],
        write: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._read = read
        self._write = write
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0
        self._sendable = asyncio.Event()
        self._ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._linked = False

    @property
    def was_refused(self) -> bool:
        """Whether one side refused to make the stream a link. A redundant stream does not count."""
        reason = self._ended.result()
        return not self._linked and not any(each in reason for each in _HARMLESS)

    def send(self, envelope: bytes) -> None:
        if self._queued_bytes > QUEUED_BYTES:
            self.close(NOT_READING)
            return
        self._queue.append(envelope)
        self._queued_bytes += len(envelope)
        self._sendable.set()

    def close(self, reason: str) -> None:
        if not self._ended.done():
            self._ended.set_result(reason)
            self._sendable.set()

    async def run(self, driver: Driver, peer: NodeKey, first: bytes | None = None) -> str:
        """Runs a link until it ends, and returns why. A dialler passes its first envelope."""
        link = driver.connect(self, peer, dialled=first is not None)

        def receive(envelope: bytes) -> Iterator[bool]:
            """Each step hands one slice of the frames to the driver."""
            frames = driver.decode(link, envelope)
            for start in range(0, len(frames), SLICE_FRAMES):
                driver.receive_frames(link, frames[start : start + SLICE_FRAMES])
                if not self._linked and peer in driver.state.sources:
                    self._linked = driver.state.sources[peer].id == link
                yield True

        slices = receive(first or b"")
        next(slices, None)
        reading = asyncio.create_task(self._read_all(receive, slices))
        writing = asyncio.create_task(self._write_all())
        try:
            await asyncio.wait([self._ended])
            driver.disconnect(link, self._ended.result())
            await asyncio.wait([writing], timeout=LINGER_S)
            if first is not None:
                # Closing the dialler's end cancels the call, so the peer gets time to read first.
                await asyncio.wait([reading], timeout=LINGER_S)
        finally:
            self.close(_LOST)
            driver.disconnect(link, self._ended.result())
            reading.cancel()
            writing.cancel()
        return self._ended.result()

    async def _read_all(
        self, receive: Callable[[bytes], Iterator[bool]], slices: Iterator[bool]
    ) -> None:
        """`slices` is the rest of an envelope whose first slice has been handled."""
        try:
            while True:
                if self._ended.done() or not next(slices, None):
                    if not isinstance(data := await self._read(), bytes):
                        return
                    next(slices := receive(data), None)
                # What the slice has started, such as a commit, goes ahead of the next read.
                await asyncio.sleep(0)
        except grpc.aio.AioRpcError as error:
            self.close(f"{_LOST}: {explain(error)}")
        except Exception as fault:
            self.close(f"an internal error: {fault!r}")
            asyncio.get_running_loop().call_exception_handler(
                {"message": "a link failed", "exception": fault}
            )
        finally:
            self.close(_LOST)

    async def _write_all(self) -> None:
        # If a write fails, the reader learns why and ends the stream.
        with suppress(*_BROKEN):
            while self._queue or not self._ended.done():
                if self._queue:
                    await self._write(self._take())
                else:
                    self._sendable.clear()
                    await self._sendable.wait()

    def _take(self) -> bytes:
        """The next gRPC message. It is kept small, because a peer can read only whole messages."""
        parts = [self._queue.popleft()]
        size = len(parts[0])
        while self._queue and size + len(self._queue[0]) <= SMALL_BYTES:
            parts.append(self._queue.popleft())
            size += len(parts[-1])
        self._queued_bytes -= size
        return b"".join(parts)
