"""Accepts HTTP connections on the node's event loop, limits their number, and ends them."""

import asyncio
import errno
import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from meshnode.doors.calls import Calls
from meshnode.doors.http import http_limits, tls
from meshnode.doors.http.app import App, HostRules
from meshnode.doors.http.connection import Connection, ServerState
from meshnode.doors.http.request import DoorState, Mount
from meshnode.doors.http.settings import Settings
from meshnode.model.addresses import Address
from meshnode.model.concurrency import Tasks, keep_running, until
from meshnode.model.errors import ConflictError, InvalidError
from meshnode.wake.hub import Hub

log = logging.getLogger(__name__)

CHECK_S = 1.0
"""How often the connections' timeouts are checked."""
SHUTDOWN_S = 1.0
"""How long a stopping node waits for its last responses to be sent."""
_ACCEPT_RETRY_S = 0.1
_WARNING_INTERVAL_S = 60.0


class AddressTakenError(ConflictError):
    pass


class HttpDoor:
    def __init__(
        self,
        settings: Settings,
        calls: Calls,
        hub: Hub | None,
        a2a: Mount | None,
        make_app: Callable[[DoorState, HostRules, Callable[[], int]], App],
    ) -> None:
        """Binds the address. If that fails, nothing is left to clean up."""
        self._tls = tls.context_of(settings)
        names = tls.names_in(settings.certificate) if settings.certificate else ()
        hosts = HostRules(settings, names)
        self._socket = _bind(settings.listen)
        self._door = DoorState(calls, hub, a2a)
        self._connections: set[Connection] = set()
        app = make_app(self._door, hosts, lambda: len(self._connections))
        self._server = ServerState(app, self._connections)
        self._tasks = Tasks()
        self._handshakes: dict[asyncio.Task[None], None] = {}
        """An ordered set, the oldest first."""
        self._next_warning_at = 0.0

    async def __aenter__(self) -> None:
        self._tasks.spawn(keep_running(self._check_timeouts))
        self._tasks.spawn(keep_running(self._accept))

    async def __aexit__(self, *_: object) -> None:
        """The node has finished its writes by now, so no write's response is lost to the close."""
        await self._tasks.__aexit__()
        self._socket.close()
        self._door.stop()
        for connection in list(self._connections):
            connection.shutdown()
        await until(lambda: not self._connections, SHUTDOWN_S)
        for connection in list(self._connections):
            connection.transport.abort()
        await until(lambda: not self._connections, SHUTDOWN_S)
        for task in self._server.tasks:
            task.cancel()
        await asyncio.gather(*self._server.tasks, return_exceptions=True)

    async def _check_timeouts(self) -> None:
        while True:
            self._server.check_timeouts()
            await asyncio.sleep(CHECK_S)

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(self._socket)
            except OSError as fault:
                self._warn(f"a connection cannot be accepted: {fault.strerror}")
                await asyncio.sleep(_ACCEPT_RETRY_S)
                continue
            if self._make_room():
                handshake = self._tasks.spawn(self._handshake(client))
                self._handshakes[handshake] = None
                handshake.add_done_callback(lambda done: self._handshakes.pop(done, None))
            else:
                self._warn(f"all {http_limits.CONNECTIONS} connections are busy")
                client.close()

    async def _handshake(self, client: socket.socket) -> None:
        with suppress(OSError):  # this includes a failed TLS handshake
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Connection(self._server),
                client,
                ssl=self._tls,
                ssl_handshake_timeout=http_limits.HEAD_S if self._tls else None,
            )

    def _make_room(self) -> bool:
        """At the limit, evict a connection. Returns False if all are busy and authenticated.

        Connections that have sent no API key go first, so that they cannot lock anyone out.
        """
        if len(self._connections) + len(self._handshakes) < http_limits.CONNECTIONS:
            return True
        evictable = [each for each in self._connections if each.is_idle or not each.is_known]
        anonymous = [each for each in evictable if not each.is_known]
        if len(self._handshakes) > len(anonymous):
            oldest = next(iter(self._handshakes))
            del self._handshakes[oldest]
            oldest.cancel()
        elif evictable:
            evicted = min(anonymous or evictable, key=lambda each: each.opened_at)
            self._connections.discard(evicted)
            evicted.transport.abort()
        else:
            return False
        return True

    def _warn(self, text: str) -> None:
        if (now := time.monotonic()) >= self._next_warning_at:
            self._next_warning_at = now + _WARNING_INTERVAL_S
            log.warning("HTTP: %s", text)


def _bind(address: Address) -> socket.socket:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, _, _, _, sockaddr = min(found, key=lambda each: each[0] != socket.AF_INET)
        dual = family == socket.AF_INET6 and address.is_wildcard and socket.has_dualstack_ipv6()
        bound = socket.create_server(
            sockaddr, family=family, backlog=http_limits.CONNECTIONS, dualstack_ipv6=dual
        )
    except (OSError, UnicodeError) as fault:
        remedy = 'Set `listen` under [http] in config.toml to another address, or to "off".'
        is_taken = getattr(fault, "errno", None) == errno.EADDRINUSE
        cause = str(getattr(fault, "strerror", None) or fault).partition(" (")[0]
        cause = "another program, or another node, has it" if is_taken else cause
        error = AddressTakenError if is_taken else InvalidError
        raise error(f"HTTP cannot listen on {address}: {cause}. {remedy}") from None
    bound.setblocking(False)
    return bound
