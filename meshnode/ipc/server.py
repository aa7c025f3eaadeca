"""The node's side of a Unix socket, for the API and the hub: logins, framing and limits."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar, cast

from google.protobuf.message import Message

from meshnode.ipc import unix
from meshnode.ipc.frames import VERSION, FrameReader, frame
from meshnode.model import limits
from meshnode.model.errors import DeniedError, MeshnodeError, UnavailableError
from meshnode.wire.v1.api_pb2 import Challenge, Failure

log = logging.getLogger(__name__)

_LOGIN_BYTES = 4 * limits.KIB
_MAX_ANONYMOUS = 256


def to_failure(error: MeshnodeError) -> Failure:
    """Escapes the message, since it may contain a path that is not UTF-8."""
    return Failure(code=error.code, message=str(error).encode(errors="backslashreplace").decode())


class Session(asyncio.Protocol):
    """One connection. It has small limits and a deadline until `log_in` is called."""

    def __init__(self, server: "SocketServer[Session]") -> None:
        self.nonce = os.urandom(32)
        self.frames = FrameReader(_LOGIN_BYTES)
        self._server = server

    def on_frames(self) -> None:
        """Handles frames from `frames`. Raising a MeshnodeError ends the session."""
        raise NotImplementedError

    def failure_frame(self, failure: Failure) -> Message:
        """The frame that tells a refused client why."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        too_slow = DeniedError(f"No login came within {limits.LOGIN_S:g} s.")
        self._deadline = asyncio.get_running_loop().call_later(
            limits.LOGIN_S, self.refuse, too_slow
        )
        self.transport.write(
            frame(Challenge(version=VERSION, node_id=self._server.node_id, nonce=self.nonce))
        )
        if unix.peer_uid(transport.get_extra_info("socket")) != os.getuid():
            self.refuse(DeniedError("This node belongs to another user. Run as that user."))
        else:
            self._server.add(self)

    def log_in(self, agent: str) -> None:
        self._server.log_in(self, agent)
        self._deadline.cancel()

    def data_received(self, data: bytes) -> None:
        self.frames.feed(data)
        self.read_frames()

    def read_frames(self) -> None:
        try:
            if not self.transport.is_closing():
                self.on_frames()
        except MeshnodeError as error:
            self.refuse(error)

    def refuse(self, error: MeshnodeError) -> None:
        if self.transport.is_closing():
            return
        self._server.refusals += 1
        log.debug("refused a local session: %s", error)
        self.transport.write(frame(self.failure_frame(to_failure(error))))
        # close() waits for unsent bytes, so a client that never reads would keep its descriptor.
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._server.forget(self)


S = TypeVar("S", bound=Session, covariant=True)


class SocketServer(Generic[S]):
    def __init__(self, path: Path, node_id: str, new_session: Callable[[], S]) -> None:
        self.path = path
        self.node_id = node_id
        self.refusals = 0
        self._new_session = new_session
        self._anonymous: dict[Session, None] = {}
        self._logged_in: dict[Session, str] = {}
        self._counts: Counter[str] = Counter()

    @property
    def sessions(self) -> list[S]:
        return cast(list[S], list(self._logged_in))

    async def __aenter__(self) -> None:
        self._server = await asyncio.get_running_loop().create_unix_server(
            self._new_session, sock=unix.bind(self.path), backlog=limits.SESSIONS
        )

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.path.unlink(missing_ok=True)
        for session in (*self._anonymous, *self._logged_in):
            session.transport.abort()

    def add(self, session: Session) -> None:
        """Adds a session that has not logged in. If too many wait, the oldest of them is closed."""
        if len(self._anonymous) >= _MAX_ANONYMOUS:
            oldest = next(iter(self._anonymous))
            del self._anonymous[oldest]
            oldest.refuse(UnavailableError("Too many connections are waiting to log in."))
        self._anonymous[session] = None

    def log_in(self, session: Session, agent: str) -> None:
        if self._counts[agent] >= limits.AGENT_SESSIONS:
            raise UnavailableError(
                f"{agent or 'The operator'} already has {limits.AGENT_SESSIONS} sessions on this"
                " socket. Close some and try again."
            )
        if len(self._logged_in) >= limits.SESSIONS:
            raise UnavailableError(
                f"This socket already has {limits.SESSIONS} sessions. Close some and try again."
            )
        self._anonymous.pop(session, None)
        self._logged_in[session] = agent
        self._counts[agent] += 1

    def forget(self, session: Session) -> None:
        self._anonymous.pop(session, None)
        if session in self._logged_in:
            self._counts[self._logged_in.pop(session)] -= 1
