"""An asyncio session on the API socket, with any number of requests in flight."""

import asyncio
from contextlib import suppress
from itertools import count
from pathlib import Path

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

_Call = tuple[asyncio.Future[Response | MeshnodeError], Request, float]
"""A request in flight: the future for its response, the request, and when it was sent."""


class FramedStream:
    """Reads frames from a Unix socket. Any failure of the connection raises OSError."""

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


class Pipeline:
    """One logged-in connection. Requests of one event loop iteration go out in one write."""

    def __init__(self, home: Home, stream: FramedStream) -> None:
        self._home = home
        self._stream = stream
        self._loop = asyncio.get_running_loop()
        self._ids = count(1)
        self._in_flight: dict[int, _Call] = {}
        self._unsent: list[bytes] = []
        self._received_at = self._loop.time()
        self._timer: asyncio.TimerHandle | None = None
        self._reader = self._loop.create_task(self._read())
        self.is_usable = True

    @classmethod
    async def open(cls, identity: Identity) -> "Pipeline":
        home, key = identity.home, identity.key()
        try:
            stream = await FramedStream.open(home.api_socket)
        except OSError as fault:
            raise unreachable(home, fault) from None
        try:
            async with asyncio.timeout(limits.LOGIN_S):
                challenge = await stream.read_frame()
                stream.writer.write(identity.login(key, challenge))
                outcomes.checked(Request(), decode(Response, await stream.read_frame()))
        except BaseException as fault:
            stream.close()
            raise unreachable(home, fault) if isinstance(fault, OSError) else fault from None
        return cls(home, stream)

    async def call(self, request: Request) -> Response:
        request.id = id_ = next(self._ids)
        future: asyncio.Future[Response | MeshnodeError] = self._loop.create_future()
        self._in_flight[id_] = (future, request, self._loop.time())
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(frame(request))
        result = await future
        if isinstance(result, MeshnodeError):
            raise outcomes.after_loss(request, type(result)(str(result)))
        return outcomes.checked(request, result)

    async def close(self) -> None:
        self._end(client_closed())
        await asyncio.wait([self._reader])

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if self.is_usable:
            self._stream.writer.write(b"".join(unsent))
            self._timer = self._timer or self._loop.call_later(_CHECK_S, self._check_timeouts)

    def _check_timeouts(self) -> None:
        """A late request fails the connection only if the node has stopped answering others too."""
        self._timer, now = None, self._loop.time()
        silent = now > self._received_at + outcomes.ANSWER_S
        deadlines = (at + outcomes.patience_s(asked) for _, asked, at in self._in_flight.values())
        if silent and any(now > deadline for deadline in deadlines):
            self._end(unreachable(self._home, TimeoutError()))
        elif self._in_flight:
            self._timer = self._loop.call_later(_CHECK_S, self._check_timeouts)

    async def _read(self) -> None:
        try:
            while True:
                await self._stream.fill()
                self._received_at = self._loop.time()
                for data in self._stream.frames:
                    self._on_response(decode(Response, data))
        except OSError as fault:
            self._end(unreachable(self._home, fault))
        except MeshnodeError as closing_error:
            self._end(closing_error)
        finally:
            self._end(client_closed())

    def _on_response(self, response: Response) -> None:
        if not response.id:  # the node says why it closes the session
            raise error_for(response.failure.code, response.failure.message)
        call = self._in_flight.pop(response.id, None)
        if call and not call[0].done():
            call[0].set_result(response)

    def _end(self, cause: MeshnodeError) -> None:
        if not self.is_usable:
            return
        self.is_usable = False
        self._stream.close()
        self._reader.cancel()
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
