"""A blocking session on the API socket, one request at a time.

Hooks must start quickly, so this imports no asyncio and none of the SDK's results.
"""

import select
from contextlib import closing

from meshnode.client import outcomes
from meshnode.client.identity import Identity, unreachable
from meshnode.ipc import unix
from meshnode.ipc.frames import FrameReader, frame
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import UnavailableError, error_for
from meshnode.model.home import Home
from meshnode.wire.v1.api_pb2 import Request, Response

_READ_BYTES = 96 * limits.KIB
"""Each read allocates this much. From 128 KiB, glibc would map and unmap memory for it."""


class Connection:
    def __init__(self, identity: Identity) -> None:
        self._home = identity.home
        self._frames = FrameReader(limits.RESPONSE_BYTES)
        key = identity.key()
        try:
            self._socket = unix.connect(self._home.api_socket, limits.LOGIN_S)
        except OSError as fault:
            raise unreachable(self._home, fault) from None
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        try:
            self._socket.sendall(identity.login(key, self._read_frame()))
            outcomes.checked(Request(), decode(Response, self._read_frame()))
        except BaseException as fault:
            self.close()
            raise unreachable(self._home, fault) if isinstance(fault, OSError) else fault from None

    @property
    def is_usable(self) -> bool:
        """Between requests, the socket is readable only if the node has ended the session."""
        return self._socket.fileno() >= 0 and not self._poll.poll(0)

    def call(self, request: Request, timeout_s: float | None = None) -> Response:
        request.id = 1
        try:
            timeout_s = timeout_s or outcomes.patience_s(request)
            if timeout_s != self._socket.gettimeout():  # setting it takes a system call
                self._socket.settimeout(timeout_s)
            self._socket.sendall(frame(request))
            response = decode(Response, self._read_frame())
        except BaseException as fault:
            self.close()
            if isinstance(fault, OSError):
                raise outcomes.after_loss(request, unreachable(self._home, fault)) from None
            raise
        if not response.id:  # the node says why it closes the session
            self.close()
            closing_error = error_for(response.failure.code, response.failure.message)
            raise outcomes.after_loss(request, closing_error)
        return outcomes.checked(request, response)

    def close(self) -> None:
        self._socket.close()

    def _read_frame(self) -> bytes:
        while (data := self._frames.take()) is None:
            received = self._socket.recv(_READ_BYTES)
            if not received:
                raise ConnectionResetError
            self._frames.feed(received)
        return data


class SocketTransport:
    """Threads can share it: each call takes a connection, which is then kept for reuse."""

    interruptions = 0
    retry_s = outcomes.RETRY_S

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._idle: list[Connection] = []
        self.agent_id = identity.agent_id

    def identify(self) -> None:
        """Does nothing: on the socket, the caller always gives the agent's id."""

    def as_operator(self) -> "SocketTransport":
        return SocketTransport(Identity(self._identity.home))

    def call(self, request: Request) -> Response:
        while (connection := self._take_idle()) and not connection.is_usable:
            connection.close()
        connection = connection or Connection(self._identity)
        try:
            return connection.call(request)
        finally:
            self._idle.append(connection)

    wait = call

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


def call_once(identity: Identity, request: Request) -> Response:
    with closing(Connection(identity)) as connection:
        return connection.call(request)


def answers(home: Home) -> bool:
    """Whether a node is running in this home and accepts the operator's login."""
    try:
        Connection(Identity(home)).close()
    except UnavailableError:
        return False
    return True
