"""One authenticated request: who acts, what it sent, and for how long its answer is wanted."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from meshnode.doors.calls import OPERATOR, Calls
from meshnode.doors.http import bounds, documents
from meshnode.doors.http.annex import Annex
from meshnode.doors.http.errors import EncodingError, GoneError, UnauthenticatedError
from meshnode.doors.http.shares import Budget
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
from meshnode.wire.v1.api_pb2 import Receipt, Request, Response


class Shared:
    """What all the exchanges of one door have in common."""

    def __init__(self, calls: Calls, hub: Hub | None, a2a: Annex | None) -> None:
        self.calls = calls
        self.services = calls.services
        self.hub = hub
        self.a2a = a2a
        self.budget = Budget()
        self.reads: dict[Hashable, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(bounds.CALLER_READS)
        )
        self.under_way: Counter[str] = Counter()
        """Requests, by the agent that their key belongs to. The operator's have no limit."""
        self.waiting: set[Exchange] = set()
        self.stopping = False
        self.services.agents.api_keys.watchers.append(self._review)

    def stop(self) -> None:
        self.stopping = True
        self._review()

    def _review(self) -> None:
        for exchange in self.waiting:
            try:
                exchange.check_standing()
            except MeshnodeError as error:
                exchange.interrupt(error)


class Exchange:
    """The guard puts it in the scope, as `exchange`, for whatever is mounted behind it."""

    def __init__(
        self,
        shared: Shared,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: dict[bytes, bytes],
        token: ApiKey,
    ) -> None:
        self.shared = shared
        self.scope = scope
        self.send = send
        self.headers = headers
        self.token = token
        self._receive = receive
        self._room = 0
        self._slot: asyncio.Semaphore | None = None
        self._interrupt: Callable[[MeshnodeError], None] | None = None
        self._abandoned: MeshnodeError | None = None
        named = self.header(b"x-agent-id")
        self.caller = token.agent_id or named or OPERATOR
        """An operator key may name anyone here, until `check_caller`."""
        self._share = (token.id, self.caller)
        self.check_named(named, "X-Agent-Id")
        if token.agent_id and shared.under_way[token.agent_id] >= bounds.AGENT_REQUESTS:
            raise UnavailableError(
                f"{token.agent_id} has {bounds.AGENT_REQUESTS:,} requests under way. Nothing was"
                " stored. Close the streams and long polls that it does not need, and try again."
            )
        shared.under_way[token.agent_id] += 1

    def close(self) -> None:
        self.shared.under_way[self.token.agent_id] -= 1
        self.end_body()
        self.end_turn()

    def end_body(self) -> None:
        """Gives back the room of a large body, once nothing of that is kept."""
        if self._room:
            self.shared.budget.give_back(self.token.id, self._room)
            self._room = 0

    # Who acts

    def check_named(self, named: object, where: str = "agent_id") -> None:
        if named is None or named == "" or named == self.caller:
            return
        if self.token.agent_id:
            acting = (
                f"this API key acts only as {self.caller}. Leave it out, or use that agent's key"
            )
        else:
            acting = "an operator key acts as the agent in X-Agent-Id. Name the same one there"
        said = excerpt(named) if isinstance(named, str) else "not text"
        raise DeniedError(f"{where} is {said}, but {acting}.")

    def check_caller(self) -> None:
        directory = self.shared.services.agents.directory
        if self.caller and not directory.key_of(self.caller):
            raise DeniedError(
                directory.lives_elsewhere(self.caller)
                or f"X-Agent-Id names {excerpt(self.caller)}, which is not registered on this node,"
                " or whose key was revoked. Register it with POST /api/v1/agents."
            )

    def check_key(self) -> None:
        if not self.shared.services.agents.api_keys.is_live(self.token):
            raise UnauthenticatedError(
                "This API key has been revoked. Get a new one with `meshnode agents token`."
            )

    def check_standing(self) -> None:
        if self._abandoned:
            raise self._abandoned
        if self.shared.stopping:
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
            return parse_qs(raw.decode(), True, errors="strict", max_num_fields=bounds.QUERY_FIELDS)
        except UnicodeError:
            raise InvalidError("The query is not UTF-8. Percent-encode its UTF-8 bytes.") from None
        except ValueError:
            raise InvalidError(
                f"The query has more than {bounds.QUERY_FIELDS} parameters. Give fewer."
            ) from None

    async def document(self) -> Any:
        return await documents.parse(await self.body(bounds.JSON_BYTES))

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
            if known > bounds.SMALL_BYTES and not self._room:
                await self.shared.budget.take(self.token.id, declared or limit)
                self._room = declared or limit
            if not more:
                break
            message = await self._receive()
            if message["type"] != "http.request":
                raise GoneError("The client left before its body had come.")
            chunks.append(message["body"])
            size, more = size + len(chunks[-1]), message["more_body"]
        if self._room > size:
            self.shared.budget.give_back(self.token.id, self._room - size)
            self._room = size
        self.check_key()  # a slow body must not outlast a revocation
        return b"".join(chunks)

    # Asking the node

    async def call(self, request: Request) -> Response:
        """A write goes on if the client leaves. A read of mail does not: it claims nothing."""
        calls, kind = self.shared.calls, request.WhichOneof("call")
        if kind == "notify":
            return Response(receipt=await self._notify(request))
        if kind in ("inbox", "attend", "threads"):
            async with self.while_wanted():
                return await calls.answer(self.caller, request, self.turn)
        return await calls.answer(self.caller, request, self.turn)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Leave to make a large answer. It lasts until the client has taken that."""
        if self._slot is None:
            slot = self.shared.reads[self._share]
            await slot.acquire()
            self._slot = slot
            self.check_key()
        yield

    def end_turn(self) -> None:
        if self._slot:
            self._slot.release()
            self._slot = None

    @asynccontextmanager
    async def while_wanted(self) -> AsyncIterator[None]:
        """Cancels its block, and raises, if the client leaves, the key ends or the node stops."""
        self.check_standing()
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
                    self.shared.waiting.add(self)
                    tasks.spawn(self._watch_client())
                    try:
                        yield
                    finally:
                        self._interrupt = None
                        self.shared.waiting.remove(self)
            except TimeoutError as fault:
                raise (causes[0] if causes else fault) from None

    def interrupt(self, error: MeshnodeError) -> None:
        if self._interrupt:
            self._interrupt(error)

    def abandon(self, error: MeshnodeError) -> None:
        """Ends the wait that is under way, and refuses any that follows."""
        self._abandoned = error
        self.interrupt(error)

    async def _watch_client(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.abandon(GoneError("The client left."))

    async def _notify(self, request: Request) -> Receipt:
        settled: asyncio.Future[Receipt | MeshnodeError] = asyncio.Future()

        def done(result: Receipt | MeshnodeError) -> None:
            if not settled.done():
                settled.set_result(result)

        self.shared.calls.check(self.caller, "notify")
        self.shared.services.mail.notify(self.caller, request.notify, done)
        if isinstance(result := await settled, MeshnodeError):
            raise result
        return result
