"""An asyncio session on the API socket, with any number of requests in flight."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import cast

from meshnode.client import outcomes
from meshnode.client.identity import Identity, client_closed, unreachable
from meshnode.ipc import unix
from meshnode.ipc.frames import FrameReader, frame
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import MeshnodeError, error_for
from meshnode.model.home import Home
from meshnode.wire.v1.api_pb2 import Request, Response

_CHECK_S = 1.0
"""How often the requests in flight are checked for timeouts."""
_UNREAD_BYTES = 128 * limits.KIB
"""With more than this buffered and nobody reading, a stream takes no more from its socket."""

_Call = tuple[asyncio.Future[Response | MeshnodeError], Request, float]
"""A request in flight: the future for its response, the request, and when it was sent."""


class FramedStream(asyncio.Protocol):
    """Reads frames from a Unix socket. Any failure of the connection raises OSError."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.frames = FrameReader(limits.RESPONSE_BYTES)
        self.fault: OSError | None = None
        """Why the connection has ended."""
        self.on_change: Callable[[], None] = self._wake_reader
        """Called when bytes have come, and when the connection has ended."""
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.Future[None] | None = None
        self._is_paused = False
        self.closed: asyncio.Future[None] = self._loop.create_future()

    @classmethod
    async def open(cls, path: Path) -> "FramedStream":
        # Connecting to a Unix socket succeeds or fails at once.
        sock = unix.connect(path, 0)
        return (await asyncio.get_running_loop().create_unix_connection(cls, sock=sock))[1]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.frames.feed(data)
        self.on_change()

    def connection_lost(self, exc: Exception | None) -> None:
        self.fault = exc if isinstance(exc, OSError) else ConnectionResetError()
        self.closed.set_result(None)
        self.on_change()

    async def read_frame(self, timeout_s: float) -> bytes:
        """Safe to cancel. Raises TimeoutError, after which the connection is still usable."""
        deadline = time.monotonic() + timeout_s
        while (data := self.frames.take()) is None:
            if self.fault:
                raise self.fault
            if (left_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            if self._reader and not self._reader.done():
                raise RuntimeError("Another task is already waiting to read this connection.")
            if self._is_paused:
                self._is_paused = False
                self.transport.resume_reading()
            self._reader = self._loop.create_future()
            timer = self._loop.call_later(left_s, self._wake_reader)
            try:
                await self._reader
            finally:
                timer.cancel()
        return data

    def close(self) -> None:
        self.transport.abort()

    def _wake_reader(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)
        elif self.frames.buffered_bytes > _UNREAD_BYTES and not self.fault:
            self._is_paused = True
            self.transport.pause_reading()


class Pipeline:
    """One logged-in connection. Concurrent requests of one event loop iteration share a write."""

    def __init__(self, home: Home, stream: FramedStream) -> None:
        self._home = home
        self._stream = stream
        self._loop = asyncio.get_running_loop()
        self._ids = count(1)
        self._in_flight: dict[int, _Call] = {}
        self._unsent: list[bytes] = []
        self._was_alone = False
        """Whether the last request was the only one in flight."""
        self._received_at = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._lifetime = self._until_loop_ends()
        self._cause: MeshnodeError | None = None
        """Why the connection has ended."""

    @property
    def is_usable(self) -> bool:
        return self._cause is None

    @classmethod
    async def open(cls, identity: Identity) -> "Pipeline":
        home, key = identity.home, identity.key()
        try:
            stream = await FramedStream.open(home.api_socket)
        except OSError as fault:
            raise unreachable(home, fault) from None
        try:
            stream.transport.write(identity.login(key, await stream.read_frame(limits.LOGIN_S)))
            outcomes.checked(Request(), decode(Response, await stream.read_frame(limits.LOGIN_S)))
        except BaseException as fault:
            stream.close()
            raise unreachable(home, fault) if isinstance(fault, OSError) else fault from None
        pipeline = cls(home, stream)
        await anext(pipeline._lifetime)
        stream.on_change = pipeline._read
        pipeline._read()
        return pipeline

    async def call(self, request: Request) -> Response:
        if self._cause:
            raise self._cause
        request.id = id_ = next(self._ids)
        is_alone = not self._in_flight
        # A caller that makes one call at a time gains nothing by waiting for others. After a
        # burst, another is likely, and sending its first request early would cost a commit.
        if is_alone and self._was_alone:
            self._write(frame(request))
        else:
            if not self._unsent:
                self._loop.call_soon(self._flush)
            self._unsent.append(frame(request))
        self._was_alone = is_alone
        future: asyncio.Future[Response | MeshnodeError] = self._loop.create_future()
        self._in_flight[id_] = (future, request, time.monotonic())
        result = await future
        if isinstance(result, MeshnodeError):
            raise outcomes.after_loss(request, type(result)(str(result)))
        return outcomes.checked(request, result)

    async def close(self) -> None:
        self._end(client_closed())
        if not self._stream.closed.done():
            await asyncio.shield(self._stream.closed)

    async def _until_loop_ends(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` closes async generators last, so this ends a connection that is left open.

        A later event loop can then use the same client.
        """
        try:
            yield
        finally:
            self._disconnect(client_closed())

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        self._write(b"".join(unsent))

    def _write(self, data: bytes) -> None:
        if not self._stream.transport.is_closing():
            self._stream.transport.write(data)
            self._timer = self._timer or self._loop.call_later(_CHECK_S, self._check_timeouts)

    def _check_timeouts(self) -> None:
        """A late request fails the connection only if the node has stopped answering others too."""
        self._timer, now = None, time.monotonic()
        silent = now > self._received_at + outcomes.ANSWER_S
        deadlines = (at + outcomes.patience_s(asked) for _, asked, at in self._in_flight.values())
        if silent and any(now > deadline for deadline in deadlines):
            self._end(unreachable(self._home, TimeoutError()))
        elif self._in_flight:
            self._timer = self._loop.call_later(_CHECK_S, self._check_timeouts)

    def _read(self) -> None:
        self._received_at = time.monotonic()
        try:
            while (data := self._stream.frames.take()) is not None:
                response = decode(Response, data)
                if not (id_ := response.id):  # the node says why it closes the session
                    raise error_for(response.failure.code, response.failure.message)
                call = self._in_flight.pop(id_, None)
                if call and not call[0].done():
                    call[0].set_result(response)
        except MeshnodeError as closing_error:
            self._end(closing_error)
        if self._stream.fault and self.is_usable:
            self._end(unreachable(self._home, self._stream.fault))

    def _end(self, cause: MeshnodeError) -> None:
        self._disconnect(cause)
        # Close the generator here, or the garbage collector would start a task to do it.
        with suppress(StopIteration):
            self._lifetime.aclose().send(None)

    def _disconnect(self, cause: MeshnodeError) -> None:
        if not self.is_usable:
            return
        self._cause = cause
        self._stream.close()
        if self._timer:
            self._timer.cancel()
        for future, _, _ in self._in_flight.values():
            if not future.done():
                future.set_result(cause)
        self._in_flight.clear()


class AsyncSocketTransport:
    """Calls share one pipeline. Each long poll has its own, so that it can be closed alone."""

    retry_s = outcomes.RETRY_S

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._pipeline: Pipeline | None = None
        self._idle: list[Pipeline] = []
        self._waiting: set[Pipeline] = set()
        self.interruptions = 0
        self._connect_lock = asyncio.Lock()
        self.agent_id = identity.agent_id

    async def identify(self) -> None:
        """Does nothing: on the socket, the caller always gives the agent's id."""

    def as_operator(self) -> "AsyncSocketTransport":
        return AsyncSocketTransport(Identity(self._identity.home))

    async def call(self, request: Request) -> Response:
        if not (self._pipeline and self._pipeline.is_usable):
            async with self._connect_lock:
                if not (self._pipeline and self._pipeline.is_usable):
                    self._pipeline = await Pipeline.open(self._identity)
        return await self._pipeline.call(request)

    async def wait(self, request: Request) -> Response:
        """Cancelling closes its connection, so that the node marks no mail as shown."""
        interruptions = self.interruptions
        self._idle = [each for each in self._idle if each.is_usable]
        pipeline = self._idle.pop() if self._idle else await Pipeline.open(self._identity)
        self._waiting.add(pipeline)
        try:
            if interruptions != self.interruptions:
                raise client_closed()
            response = await pipeline.call(request)
        except BaseException:
            with suppress(asyncio.CancelledError):
                await pipeline.close()
            raise
        finally:
            self._waiting.discard(pipeline)
        self._idle.append(pipeline)
        return response

    async def close(self) -> None:
        pipelines = [self._pipeline, *self._idle, *self._waiting]
        self._pipeline, self._idle = None, []
        self.interruptions += 1
        for pipeline in filter(None, pipelines):
            await pipeline.close()
