"""The API socket: a login by challenge, then pipelined requests."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from meshnode.doors.calls import MEMORY_READS, OPERATOR, Calls
from meshnode.doors.load import Load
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
from meshnode.record.changes import Changes
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wire.v1.api_pb2 import Failure, Login, Receipt, Request, Response

log = logging.getLogger(__name__)

TURN_REQUESTS = 256
"""Then other sessions, and the links, get their turn."""
READS = 4
"""Pages and reports that are made for one session at once. Waiting for mail does not count."""
UNREAD_BYTES = 256 * limits.MIB
"""Answers that one agent has not taken. Past it, the session with the most of them is ended."""


_READS = ("inbox", "attend", "threads", "report", "trace", *MEMORY_READS)


class ApiDoor:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        context = calls.services.context
        self.socket = SocketServer(
            context.home.api_socket, fingerprint(context.me), self._new_session
        )
        self.loads: dict[str, Load] = defaultdict(Load.of_agent)
        context.store.watchers.append(self._on_commit)

    def key_of(self, caller: str) -> bytes | None:
        services = self.calls.services
        return (
            services.context.me if caller == OPERATOR else services.agents.directory.key_of(caller)
        )

    def limit_unread(self, caller: str) -> None:
        unread = {
            session: session.transport.get_write_buffer_size()
            for session in self.socket.sessions
            if session.caller == caller and not session.transport.is_closing()
        }
        if sum(unread.values()) > UNREAD_BYTES:
            deaf = max(unread, key=unread.__getitem__)
            deaf.refuse(UnavailableError("This session does not read its answers."))

    def _on_commit(self, changes: Changes) -> None:
        if not changes.agents:
            return
        for session in self.socket.sessions:
            if session.caller in changes.agents and session.key != self.key_of(session.caller):
                session.refuse(DeniedError(f"The key of {session.caller} was revoked or replaced."))

    def _new_session(self) -> "ApiSession":
        return ApiSession(self)


class ApiSession(Session):
    def __init__(self, door: ApiDoor) -> None:
        super().__init__(door.socket)
        self._door = door
        self._calls = door.calls
        self._loop = asyncio.get_running_loop()
        self.caller = OPERATOR
        self.key: bytes | None = None
        """None until the login."""
        self._load = self._agents_load = Load.of_session()
        self._reads: set[asyncio.Task[None]] = set()
        self._read_slots = asyncio.Semaphore(READS)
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
            if taken >= TURN_REQUESTS or not self._has_room():
                self._pause()
                return

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
        self._resume_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        """Reads end with their reader, so nothing is marked as shown to nobody. Writes go on."""
        super().connection_lost(exc)
        for task in self._reads:
            task.cancel()
        self._writable.set()

    def _on_login(self, login: Login) -> None:
        key = self._door.key_of(login.agent_id)
        if where := self._calls.services.agents.directory.lives_elsewhere(login.agent_id):
            # A client without a key sends no signature, to ask just this.
            raise DeniedError(where) if login.signature else NotFoundError(where)
        claim = self.nonce + login.agent_id.encode()
        if key is None or not is_signed(key, Purpose.LOGIN, claim, login.signature):
            raise DeniedError(
                f"That is not the key of {excerpt(login.agent_id)} on this node: it is not"
                " registered here, or its key was revoked or replaced. Run `meshnode agents"
                " register` for it."
                if login.agent_id
                else "That is not this node's key. If node.key was replaced, restart the node."
            )
        self.log_in(login.agent_id)
        self._agents_load = self._door.loads[login.agent_id]
        self.caller, self.key, self.frames.limit = login.agent_id, key, limits.REQUEST_BYTES
        self.transport.write(frame(Response()))

    def _on_request(self, request: Request, size: int) -> None:
        if not request.id:
            raise DeniedError("A request needs an id other than 0.")
        self._load.add(1, size)
        self._agents_load.add(1, size)
        if not request.HasField("notify"):
            task = self._calls.services.context.tasks.spawn(self._answer(request))
            task.add_done_callback(lambda _: self._release(size))
            if request.WhichOneof("call") in _READS:
                self._reads.add(task)
                task.add_done_callback(self._reads.discard)
            return
        done = partial(self._on_receipt, request.id, size)
        try:
            self._calls.check(self.caller, "notify")
            self._calls.services.mail.notify(self.caller, request.notify, done)
        except MeshnodeError as refusal:
            done(refusal)

    def _on_receipt(self, id_: int, size: int, result: Receipt | MeshnodeError) -> None:
        self._release(size)
        if isinstance(result, MeshnodeError):
            self._respond(Response(id=id_, failure=to_failure(result)))
        else:
            self._respond(Response(id=id_, receipt=result))

    async def _answer(self, request: Request) -> None:
        try:
            response = await self._calls.answer(self.caller, request, self._turn)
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
    async def _turn(self) -> AsyncIterator[None]:
        """A large answer is made only for a client that has taken the earlier ones."""
        async with self._read_slots:
            await self._writable.wait()
            yield

    def _release(self, size: int) -> None:
        self._load.add(-1, -size)
        self._agents_load.add(-1, -size)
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
        """A session with nothing in flight may always ask, so none waits for another's answers."""
        roomy = self._load.has_room and (self._agents_load.has_room or not self._load.requests)
        return roomy and self._writable.is_set()

    def _pause(self) -> None:
        self._paused = True
        self.transport.pause_reading()
        self._resume_soon()

    def _resume_soon(self) -> None:
        """Once, however many answers call for it, or the session would get as many turns."""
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
