"""An asyncio session on the API socket, with any number of requests in flight."""

import asyncio
from contextlib import suppress
from itertools import count

from meshnode.client import requests, responses
from meshnode.client.identity import Identity, read_challenge, unreachable
from meshnode.client.streams import FramedStream
from meshnode.ipc.frames import frame
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import MeshnodeError, UnavailableError, error_for
from meshnode.model.home import Home
from meshnode.wire.v1.api_pb2 import Request, Response

_WATCH_S = 1.0

_Call = tuple[asyncio.Future[Response | MeshnodeError], Request, float]
"""Where the answer goes, what was asked, and when."""


def closed() -> UnavailableError:
    return UnavailableError("The client was closed.")


class Pipeline:
    def __init__(self, home: Home, node_id: str, stream: FramedStream) -> None:
        self.node_id = node_id
        self._home = home
        self._stream = stream
        self._loop = asyncio.get_running_loop()
        self._ids = count(1)
        self._waiting: dict[int, _Call] = {}
        self._unsent: list[bytes] = []
        self._heard_at = self._loop.time()
        self._watch: asyncio.TimerHandle | None = None
        self._reading = self._loop.create_task(self._read())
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
                responses.checked(Request(), decode(Response, await stream.read_frame()))
        except BaseException as fault:
            stream.close()
            raise unreachable(home, fault) if isinstance(fault, OSError) else fault from None
        return cls(home, read_challenge(challenge).node_id, stream)

    async def call(self, request: Request) -> Response:
        request.id = id_ = next(self._ids)
        future: asyncio.Future[Response | MeshnodeError] = self._loop.create_future()
        self._waiting[id_] = (future, request, self._loop.time())
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(frame(request))
        result = await future
        if isinstance(result, MeshnodeError):
            raise responses.after_loss(request, type(result)(str(result)))
        return responses.checked(request, result)

    async def close(self) -> None:
        self._end(closed())
        await asyncio.wait([self._reading])

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if self.is_usable:
            self._stream.writer.write(b"".join(unsent))
            self._watch = self._watch or self._loop.call_later(_WATCH_S, self._watch_for_silence)

    def _watch_for_silence(self) -> None:
        """One timer for all requests. A node that still answers others is busy, not gone."""
        self._watch, now = None, self._loop.time()
        silent = now > self._heard_at + responses.ANSWER_S
        deadlines = (at + responses.patience_s(asked) for _, asked, at in self._waiting.values())
        if silent and any(now > deadline for deadline in deadlines):
            self._end(unreachable(self._home, TimeoutError()))
        elif self._waiting:
            self._watch = self._loop.call_later(_WATCH_S, self._watch_for_silence)

    async def _read(self) -> None:
        try:
            while True:
                await self._stream.fill()
                self._heard_at = self._loop.time()
                for data in self._stream.frames:
                    self._on_response(decode(Response, data))
        except OSError as fault:
            self._end(unreachable(self._home, fault))
        except MeshnodeError as farewell:
            self._end(farewell)
        finally:
            self._end(closed())

    def _on_response(self, response: Response) -> None:
        if not response.id:
            raise error_for(response.failure.code, response.failure.message)
        call = self._waiting.pop(response.id, None)
        if call and not call[0].done():
            call[0].set_result(response)

    def _end(self, cause: MeshnodeError) -> None:
        if not self.is_usable:
            return
        self.is_usable = False
        self._stream.close()
        self._reading.cancel()
        if self._watch:
            self._watch.cancel()
        for future, _, _ in self._waiting.values():
            if not future.done():
                future.set_result(cause)
        self._waiting.clear()


class AsyncSocketCalls:
    """Calls share one pipeline, and each wait has its own."""

    retry_s = requests.RETRY_S

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._pipeline: Pipeline | None = None
        self._for_waits: list[Pipeline] = []
        self._in_waits: set[Pipeline] = set()
        self._closings = 0
        self._connecting = asyncio.Lock()
        self.agent_id = identity.agent_id

    def as_operator(self) -> "AsyncSocketCalls":
        return AsyncSocketCalls(Identity(self._identity.home))

    async def call(self, request: Request) -> Response:
        if not (self._pipeline and self._pipeline.is_usable):
            async with self._connecting:
                if not (self._pipeline and self._pipeline.is_usable):
                    self._pipeline = await Pipeline.open(self._identity)
        return await self._pipeline.call(request)

    async def wait(self, request: Request) -> Response:
        """Cancelling closes its connection, so that the node marks nothing shown."""
        closings = self._closings
        self._for_waits = [each for each in self._for_waits if each.is_usable]
        pipeline = self._for_waits.pop() if self._for_waits else await Pipeline.open(self._identity)
        self._in_waits.add(pipeline)
        try:
            if closings != self._closings:
                raise closed()
            response = await pipeline.call(request)
        except BaseException:
            with suppress(asyncio.CancelledError):
                await pipeline.close()
            raise
        finally:
            self._in_waits.discard(pipeline)
        self._for_waits.append(pipeline)
        return response

    async def close(self) -> None:
        pipelines = [self._pipeline, *self._for_waits, *self._in_waits]
        self._pipeline, self._for_waits = None, []
        self._closings += 1
        for pipeline in filter(None, pipelines):
            await pipeline.close()
