"""One authenticated HTTP request: who acts, what it sent, and how it calls the node."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from meshnode.api.operation import OPERATOR, Door, Operation
from meshnode.doors import schemas
from meshnode.doors.calls import Caller, Calls
from meshnode.doors.http import http_limits, json_body
from meshnode.doors.http.gathering import Gatherer, Round
from meshnode.doors.http.replies import (
    EVENTS,
    EncodingError,
    GoneError,
    Headers,
    Reply,
    UnauthenticatedError,
)
from meshnode.features.agents.api_keys import ApiKey
from meshnode.model import limits
from meshnode.model.concurrency import Tasks
from meshnode.model.errors import (
    DeniedError,
    InvalidError,
    MeshnodeError,
    TooLargeError,
    UnavailableError,
    excerpt,
)
from meshnode.wake.hub import Hub
from meshnode.wire.v1.api_pb2 import Request, Response

Q = TypeVar("Q")
A = TypeVar("A")


class Mount(Protocol):
    """An app under a path prefix, with its own headers and its own form of errors."""

    headers: Headers
    """They are added to every response under the prefix, including refusals of the key."""

    def is_public(self, path: str) -> bool: ...

    def refusal(self, error: MeshnodeError) -> Reply: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...


class BodyBudget:
    """Limits the bytes of large bodies in memory, in total and for each API key."""

    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()
        self._freed = asyncio.Event()

    async def take(self, key_id: str, size: int) -> None:
        try:
            async with asyncio.timeout(http_limits.ROOM_S):
                while (
                    self._taken.total() + size > http_limits.FLIGHT_BYTES
                    or self._taken[key_id] + size > http_limits.CALLER_FLIGHT_BYTES
                ):
                    await self._freed.wait()
        except TimeoutError:
            raise UnavailableError(
                "Too many large requests are in flight. Nothing was stored. Try again, with fewer"
                " at a time."
            ) from None
        self._taken[key_id] += size

    def give_back(self, key_id: str, size: int) -> None:
        self._taken -= Counter({key_id: size})
        self._freed.set()
        self._freed = asyncio.Event()


class DoorState:
    """What all the requests of one HTTP server share."""

    def __init__(self, calls: Calls, hub: Hub | None, a2a: Mount | None) -> None:
        self.calls = calls
        self.services = calls.services
        self.hub = hub
        self.a2a = a2a
        self.budget = BodyBudget()
        self.gatherer = Gatherer()
        self.slots: dict[tuple[str, str], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(http_limits.CALLER_READS)
        )
        """Limits the large answers in progress, by the id of the key and the acting agent."""
        self.under_way: Counter[str] = Counter()
        """Counts requests by the agent that their key belongs to. The operator's have no limit."""
        self.waiting: set[HttpRequest] = set()
        self.stopping = False
        self.services.agents.api_keys.watchers.append(self._end_unwanted_waits)

    def stop(self) -> None:
        self.stopping = True
        self._end_unwanted_waits()

    def _end_unwanted_waits(self) -> None:
        for http in self.waiting:
            try:
                http.check_still_wanted()
            except MeshnodeError as error:
                http.interrupt(error)


class HttpRequest:
    """The app puts one into the ASGI scope, as `http`, once the API key is verified."""

    door = Door.REST
    """A handler that belongs to another door sets this before it calls the node."""

    def __init__(
        self,
        state: DoorState,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: dict[bytes, bytes],
        key: ApiKey,
    ) -> None:
        self.state = state
        self.scope = scope
        self.headers = headers
        self.key = key
        self._receive, self._send = receive, send
        self._reserved = 0
        """The bytes that its body has taken from the budget."""
        self._slot: asyncio.Semaphore | None = None
        self._round: Round | None = None
        self._interrupt: Callable[[MeshnodeError], None] | None = None
        self._abandoned: MeshnodeError | None = None
        named = self.header(b"x-agent-id")
        self.caller = key.agent_id or named or OPERATOR
        """The acting agent. If it comes from X-Agent-Id, it is unverified until `check_caller`."""
        self.check_named(named, "X-Agent-Id")
        if key.agent_id and state.under_way[key.agent_id] >= http_limits.AGENT_REQUESTS:
            raise UnavailableError(
                f"{key.agent_id} has {http_limits.AGENT_REQUESTS:,} requests under way. Nothing was"
                " stored. Close the streams and long polls that it does not need, and try again."
            )
        state.under_way[key.agent_id] += 1

    def close(self) -> None:
        self.state.under_way[self.key.agent_id] -= 1
        self.release_body()
        self.release_slot()
        if self._round:
            self.state.gatherer.leave(self._round)

    def release_body(self) -> None:
        """Returns a large body's bytes to the budget. Call it once nothing refers to the body."""
        if self._reserved:
            self.state.budget.give_back(self.key.id, self._reserved)
            self._reserved = 0

    # Who acts

    @property
    def identity(self) -> Caller:
        return Caller(self.caller, not self.key.agent_id, self.door)

    def check_named(self, named: object, where: str = "agent_id") -> None:
        """Refuses a request that claims to come from another agent than the acting one."""
        if named is None or named == "" or named == self.caller:
            return
        if self.key.agent_id:
            acting = (
                f"this API key acts only as {self.caller}. Leave it out, or use that agent's key"
            )
        else:
            acting = "an operator key acts as the agent in X-Agent-Id. Name the same one there"
        said = excerpt(named) if isinstance(named, str) else "not text"
        raise DeniedError(f"{where} is {said}, but {acting}.")

    def check_caller(self) -> None:
        directory = self.state.services.agents.directory
        if self.caller and not directory.key_of(self.caller):
            raise DeniedError(
                directory.lives_elsewhere(self.caller)
                or f"X-Agent-Id names {excerpt(self.caller)}, which is not registered on this node,"
                " or whose key was revoked. Register it with POST /api/v1/agents."
            )

    def check_key(self) -> None:
        if not self.state.services.agents.api_keys.is_live(self.key):
            raise UnauthenticatedError(
                "This API key has been revoked. Get a new one with `meshnode agents token`."
            )

    def check_still_wanted(self) -> None:
        if self._abandoned:
            raise self._abandoned
        if self.state.stopping:
            raise UnavailableError("The node is stopping. Try again when it is back.")
        self.check_key()
        self.check_caller()

    def agent(self) -> str:
        if self.caller == OPERATOR:
            raise DeniedError("Only an agent can do that. Name one in the header X-Agent-Id.")
        return self.caller

    # What it sent

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1").strip()

    def query(self) -> dict[str, list[str]]:
        if not (raw := self.scope["query_string"]):
            return {}
        try:
            return parse_qs(
                raw.decode(), True, errors="strict", max_num_fields=http_limits.QUERY_FIELDS
            )
        except UnicodeError:
            raise InvalidError("The query is not UTF-8. Percent-encode its UTF-8 bytes.") from None
        except ValueError:
            raise InvalidError(
                f"The query has more than {http_limits.QUERY_FIELDS} parameters. Give fewer."
            ) from None

    async def document(self) -> Any:
        return await json_body.parse(await self.body(http_limits.JSON_BYTES))

    async def optional_fields(self) -> dict[str, Any]:
        """The body's JSON object. No body, or null, counts as an empty one."""
        body = await self.body(http_limits.JSON_BYTES)
        document = await json_body.parse(body) if body.strip() else None
        self.check_caller()
        return {} if document is None else schemas.json_object(document)

    async def body(self, limit: int) -> bytes:
        if self.headers.get(b"content-encoding", b"").lower() not in (b"", b"identity"):
            raise EncodingError("This node takes no Content-Encoding. Send the body as it is.")
        declared = int(self.headers.get(b"content-length", b"").lstrip(b"0") or 0)
        chunks, size, more = [], 0, True
        while True:
            if (known := max(declared, size)) > limit:
                raise TooLargeError(
                    f"The body is larger than the limit of {limit // limits.MIB} MiB. Nothing was"
                    " stored. Send less at a time: one payload or content can be 1 MiB."
                )
            if known > http_limits.SMALL_BYTES and not self._reserved:
                await self.state.budget.take(self.key.id, declared or limit)
                self._reserved = declared or limit
            if not more:
                break
            message = await self._receive()
            if message["type"] != "http.request":
                raise GoneError("The client left before its body had come.")
            chunks.append(message["body"])
            size, more = size + len(chunks[-1]), message["more_body"]
        if self._reserved > size:
            self.state.budget.give_back(self.key.id, self._reserved - size)
            self._reserved = size
        self.check_key()  # It may have been revoked while a slow body arrived.
        return b"".join(chunks)

    # Server-sent events

    async def begin_events(self) -> None:
        headers = [(b"content-type", EVENTS.encode()), (b"x-accel-buffering", b"no")]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def send_events(self, body: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    # Calling the node

    async def call(self, request: Request) -> Response:
        """If the client leaves, a waiting call ends, so it marks no mail as shown. Others go on."""
        calls = self.state.calls
        if calls.row_of(request).waits:
            async with self.while_wanted():
                return await calls.answer(self.identity, request, self.slot)
        return await calls.answer(self.identity, request, self.slot)

    async def join_other_writes(self) -> None:
        """Call it once, just before a single write. Under load it waits for a few milliseconds."""
        self._round = self.state.gatherer.join()
        if not self._round.begun.is_set():
            await self._round.begun.wait()
            self.check_key()
            self.check_caller()

    async def ask(self, row: Operation[Q, A], call: Q) -> A:
        return row.decode(await self.call(row.encode(call)))

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Waits for one of the caller's slots for large answers, and keeps it until `close`."""
        if self._slot is None:
            slot = self.state.slots[self.key.id, self.caller]
            await slot.acquire()
            self._slot = slot
            self.check_key()
        yield

    def release_slot(self) -> None:
        if self._slot:
            self._slot.release()
            self._slot = None

    @asynccontextmanager
    async def while_wanted(self) -> AsyncIterator[None]:
        """Raises in its block if the client leaves, its key is revoked, or the node stops."""
        self.check_still_wanted()
        self.scope["connection"].begin_wait()
        causes: list[MeshnodeError] = []
        async with Tasks() as tasks:
            try:
                async with asyncio.timeout(None) as block:

                    def interrupt(error: MeshnodeError) -> None:
                        self._interrupt = None
                        causes.append(error)
                        block.reschedule(0)

                    self._interrupt = interrupt
                    self.state.waiting.add(self)
                    tasks.spawn(self._watch_client())
                    try:
                        yield
                    finally:
                        self._interrupt = None
                        self.state.waiting.remove(self)
            except TimeoutError as fault:
                raise (causes[0] if causes else fault) from None

    def interrupt(self, error: MeshnodeError) -> None:
        if self._interrupt:
            self._interrupt(error)

    def abandon(self, error: MeshnodeError) -> None:
        """Ends the wait in progress with this error, and any later wait too."""
        self._abandoned = error
        self.interrupt(error)

    async def _watch_client(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.abandon(GoneError("The client left."))
