"""The API socket: a login by challenge, then pipelined requests."""

import asyncio
import logging
from functools import partial

from meshnode.doors.calls import OPERATOR, Calls
from meshnode.ipc.frames import frame
from meshnode.ipc.server import Session, SocketServer, to_failure
from meshnode.model import limits
from meshnode.model.entries import decode
from meshnode.model.errors import DeniedError, MeshnodeError, excerpt
from meshnode.model.names import fingerprint
from meshnode.store.changes import Changes
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wire.v1.api_pb2 import Failure, Login, Receipt, Request, Response

log = logging.getLogger(__name__)

IN_FLIGHT = 1024
IN_FLIGHT_BYTES = 16 * limits.MIB
"""Past either, a session's socket is not read until some of its requests are answered."""
TURN_REQUESTS = 256
"""Then other sessions, and the links, get their turn."""
READS = 4
"""Pages that one session may have in memory at once. Reads that wait do not count."""


class ApiDoor:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        parts = calls.services.parts
        self.socket = SocketServer(parts.home.api_socket, fingerprint(parts.me), self._new_session)
        parts.store.watchers.append(self._on_commit)

    def key_of(self, caller: str) -> bytes | None:
        services = self.calls.services
        return services.parts.me if caller == OPERATOR else services.directory.key_of(caller)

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
        self._in_flight = 0
        self._in_flight_bytes = 0
        self._reads: set[asyncio.Task[None]] = set()
        self._read_slots = asyncio.Semaphore(READS)
        self._answers: list[bytes] = []
        self._writable = asyncio.Event()
        self._writable.set()
        self._paused = False

    def farewell(self, failure: Failure) -> Response:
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
        self._loop.call_soon(self._resume)

    def connection_lost(self, exc: Exception | None) -> None:
        """Reads end with their reader, so nothing is marked as shown to nobody. Writes go on."""
        super().connection_lost(exc)
        for task in self._reads:
            task.cancel()

    def _on_login(self, login: Login) -> None:
        key = self._door.key_of(login.agent_id)
        claim = self.nonce + login.agent_id.encode()
        if key is None or not is_signed(key, Purpose.LOGIN, claim, login.signature):
            raise DeniedError(
                f"That is not the key of {excerpt(login.agent_id)} on this node: it is not"
                " registered here, or its key was revoked or replaced. Run `meshnode agents"
                " register` for it."
                if login.agent_id
                else "That is not this node's key. If node.key was replaced, restart the node."
            )
        self.admit()
        self.caller, self.key, self.frames.limit = login.agent_id, key, limits.REQUEST_BYTES
        self.transport.write(frame(Response()))

    def _on_request(self, request: Request, size: int) -> None:
        if not request.id:
            raise DeniedError("A request needs an id other than 0.")
        self._in_flight += 1
        self._in_flight_bytes += size
        if not request.HasField("notify"):
            task = self._calls.services.parts.tasks.spawn(self._answer(request, size))
            if request.HasField("inbox"):
                self._reads.add(task)
                task.add_done_callback(self._reads.discard)
            return
        done = partial(self._on_receipt, request.id, size)
        try:
            self._calls.check(self.caller, "notify")
            self._calls.services.sending.notify(self.caller, request.notify, done)
        except MeshnodeError as refusal:
            done(refusal)

    def _on_receipt(self, id_: int, size: int, result: Receipt | MeshnodeError) -> None:
        if isinstance(result, MeshnodeError):
            self._respond(Response(id=id_, failure=to_failure(result)), size)
        else:
            self._respond(Response(id=id_, receipt=result), size)

    async def _answer(self, request: Request, size: int) -> None:
        try:
            if request.HasField("inbox") and not request.inbox.wait_ms:
                async with self._read_slots:
                    await self._writable.wait()
                    response = await self._calls.answer(self.caller, request)
            else:
                response = await self._calls.answer(self.caller, request)
        except MeshnodeError as refusal:
            response = Response(failure=to_failure(refusal))
        except Exception as fault:
            log.exception("a request failed")
            internal = MeshnodeError(f"An internal error: {fault!r}. See the node's log.")
            response = Response(failure=to_failure(internal))
        response.id = request.id
        self._respond(response, size)
        self._flush()

    def _respond(self, response: Response, size: int) -> None:
        self._in_flight -= 1
        self._in_flight_bytes -= size
        if not self._answers:
            self._loop.call_soon(self._flush)
        self._answers.append(frame(response))

    def _flush(self) -> None:
        answers, self._answers = self._answers, []
        if answers and not self.transport.is_closing():
            self.transport.write(b"".join(answers))
            if self._paused:
                self._loop.call_soon(self._resume)

    def _has_room(self) -> bool:
        roomy = self._in_flight < IN_FLIGHT and self._in_flight_bytes < IN_FLIGHT_BYTES
        return roomy and self._writable.is_set()

    def _pause(self) -> None:
        self._paused = True
        self.transport.pause_reading()
        self._loop.call_soon(self._resume)

    def _resume(self) -> None:
        if self._paused and self._has_room() and not self.transport.is_closing():
            self._paused = False
            self.read_frames()
            if not self._paused and not self.transport.is_closing():
                self.transport.resume_reading()
