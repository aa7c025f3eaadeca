"""The API socket. A client logs in by signing a challenge, and then pipelines its requests."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from meshnode.api.operation import OPERATOR, Effect, Operation
from meshnode.doors.calls import Caller, Calls
from meshnode.features.agents.kinds import AgentChanges
from meshnode.ipc.frames import frame
from meshnode.ipc.server import Session, SocketServer, to_failure
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import (
    DeniedError,
    MeshnodeError,
    NotFoundError,
    UnavailableError,
    excerpt,
)
from meshnode.model.names import fingerprint
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wire.v1.api_pb2 import Failure, Login, Request, Response

log = logging.getLogger(__name__)

SLICE_REQUESTS = 256
"""After this many requests in a row from one session, the event loop serves other sessions."""
SESSION_SLOTS = 4
"""How many large answers one session can have in progress. Waiting for mail takes no slot."""
UNREAD_BYTES = 256 * limits.MIB
"""The limit on answers that one agent has not read. Past it, its most backed-up session closes."""

SESSION_REQUESTS = 1024
SESSION_BYTES = 16 * limits.MIB
AGENT_REQUESTS = 4096
AGENT_BYTES = 64 * limits.MIB


@dataclass(slots=True)
class InFlight:
    """Counts the unanswered requests of one session, or of all the sessions of one agent."""

    most_requests: int
    most_bytes: int
    requests: int = 0
    bytes: int = 0

    def add(self, requests: int, size: int) -> None:
        self.requests += requests
        self.bytes += size

    @property
    def has_room(self) -> bool:
        return self.requests < self.most_requests and self.bytes < self.most_bytes


class ApiDoor:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.context = context = calls.services.context
        self.directory = calls.services.agents.directory
        self.socket = SocketServer(
            context.home.api_socket, fingerprint(context.me), self._new_session
        )
        self.in_flight: dict[str, InFlight] = defaultdict(
            lambda: InFlight(AGENT_REQUESTS, AGENT_BYTES)
        )
        context.store.subscribe(AgentChanges, self._end_revoked_sessions)

    def key_of(self, agent: str) -> bytes | None:
        return self.context.me if agent == OPERATOR else self.directory.key_of(agent)

    def limit_unread(self, caller: Caller) -> None:
        unread = {
            session: session.transport.get_write_buffer_size()
            for session in self.socket.sessions
            if session.caller == caller and not session.transport.is_closing()
        }
        if sum(unread.values()) > UNREAD_BYTES:
            slowest = max(unread, key=unread.__getitem__)
            slowest.refuse(UnavailableError("This session does not read its answers."))

    def _end_revoked_sessions(self, changes: AgentChanges) -> None:
        for session in self.socket.sessions:
            agent = session.caller.agent
            if agent in changes.agents and session.key != self.key_of(agent):
                session.refuse(DeniedError(f"The key of {agent} was revoked or replaced."))

    def _new_session(self) -> "ApiSession":
        return ApiSession(self)


class ApiSession(Session):
    caller: Caller
    """Set at the login."""

    def __init__(self, door: ApiDoor) -> None:
        super().__init__(door.socket)
        self._door = door
        self._calls = door.calls
        self._loop = asyncio.get_running_loop()
        self.key: bytes | None = None
        """The public key that logged in."""
        self._own = self._of_agent = InFlight(SESSION_REQUESTS, SESSION_BYTES)
        self._reads: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(SESSION_SLOTS)
        self._answers: list[bytes] = []
        self._writable = asyncio.Event()
        self._writable.set()
        self._paused = self._resuming = False

    def failure_frame(self, failure: Failure) -> Response:
        self._flush()
        return Response(failure=failure)

    def on_frames(self) -> None:
        for taken, data in enumerate(self.frames, 1):
            if self.key is None:
                self._on_login(decode(Login, data))
            else:
                self._on_request(decode(Request, data), len(data))
            if taken >= SLICE_REQUESTS or not self._has_room():
                self._pause()
                return

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
        self._resume_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancels the reads, which would mark mail as shown that nobody gets. Writes go on."""
        super().connection_lost(exc)
        for task in self._reads:
            task.cancel()
        self._writable.set()

    def _on_login(self, login: Login) -> None:
        agent = login.agent_id
        key = self._door.key_of(agent)
        if where := self._door.directory.lives_elsewhere(agent):
            # A client that has no key logs in without a signature, to learn where its agent lives.
            raise DeniedError(where) if login.signature else NotFoundError(where)
        claim = self.nonce + agent.encode()
        if key is None or not is_signed(key, Purpose.LOGIN, claim, login.signature):
            raise DeniedError(
                f"That is not the key of {excerpt(agent)} on this node: it is not registered here,"
                " or its key was revoked or replaced. Run `meshnode agents register` for it."
                if agent
                else "That is not this node's key. If node.key was replaced, restart the node."
            )
        self.log_in(agent)
        self._of_agent = self._door.in_flight[agent]
        self.caller, self.key = Caller.on_socket(agent), key
        self.frames.limit = limits.REQUEST_BYTES
        self.transport.write(frame(Response()))

    def _on_request(self, request: Request, size: int) -> None:
        if not request.id:
            raise DeniedError("A request needs an id other than 0.")
        self._own.add(1, size)
        self._of_agent.add(1, size)
        try:
            row = self._calls.row_of(request)
            done = partial(self._on_done, row, request.id, size)
            if self._calls.start(self.caller, row, request, done):
                return
        except MeshnodeError as refusal:
            self._release(size)
            self._respond(Response(id=request.id, failure=to_failure(refusal)))
            return
        task = self._door.context.tasks.spawn(self._answer(request))
        task.add_done_callback(lambda _: self._release(size))
        if row.effect is Effect.READS:
            self._reads.add(task)
            task.add_done_callback(self._reads.discard)

    def _on_done(self, row: Operation[Any, Any], id_: int, size: int, result: object) -> None:
        self._release(size)
        if isinstance(result, MeshnodeError):
            self._respond(Response(id=id_, failure=to_failure(result)))
        else:
            self._respond(row.respond(result, id_))

    async def _answer(self, request: Request) -> None:
        try:
            response = await self._calls.answer(self.caller, request, self._slot)
        except MeshnodeError as refusal:
            response = Response(failure=to_failure(refusal))
        except Exception as fault:
            log.exception("a request failed")
            internal = MeshnodeError(f"An internal error: {fault!r}. See the node's log.")
            response = Response(failure=to_failure(internal))
        response.id = request.id
        self._respond(response)
        self._flush()

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        """A large answer is made only once the client has read the earlier ones."""
        async with self._slots:
            await self._writable.wait()
            yield

    def _release(self, size: int) -> None:
        self._own.add(-1, -size)
        self._of_agent.add(-1, -size)
        if self._paused:
            self._resume_soon()

    def _respond(self, response: Response) -> None:
        if not self._answers:
            self._loop.call_soon(self._flush)
        self._answers.append(frame(response))

    def _flush(self) -> None:
        answers, self._answers = self._answers, []
        if answers and not self.transport.is_closing():
            self.transport.write(b"".join(answers))
            if not self._writable.is_set():
                self._door.limit_unread(self.caller)

    def _has_room(self) -> bool:
        """A session with nothing in flight may always send, so that it never waits for another."""
        has_room = self._own.has_room and (self._of_agent.has_room or not self._own.requests)
        return has_room and self._writable.is_set()

    def _pause(self) -> None:
        self._paused = True
        self.transport.pause_reading()
        self._resume_soon()

    def _resume_soon(self) -> None:
        """Schedules one resume at most, since each lets the session send `SLICE_REQUESTS` more."""
        if not self._resuming:
            self._resuming = True
            self._loop.call_soon(self._resume)

    def _resume(self) -> None:
        self._resuming = False
        if self._paused and self._has_room() and not self.transport.is_closing():
            self._paused = False
            self.read_frames()
            if not self._paused and not self.transport.is_closing():
                self.transport.resume_reading()
