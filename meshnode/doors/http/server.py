"""Accepts connections in the node's own loop, and ends them at a stop.

uvicorn's `Server` is not used: it takes over signals, polls ten times a second, and cannot count
TLS handshakes.
"""

import asyncio
import errno
import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import formatdate
from typing import cast

import uvicorn
from uvicorn.server import ServerState

from meshnode.doors.calls import Calls
from meshnode.doors.http import http_limits, tls
from meshnode.doors.http.app import App
from meshnode.doors.http.connection import Connection
from meshnode.doors.http.hosts import HostRules
from meshnode.doors.http.request import DoorState, Mount
from meshnode.doors.http.settings import Settings
from meshnode.model.addresses import Address
from meshnode.model.concurrency import Tasks, keep_running, until
from meshnode.model.errors import ConflictError, InvalidError, MeshnodeError
from meshnode.wake.hub import Hub

log = logging.getLogger(__name__)

CHECK_S = 1.0
LAST_ANSWERS_S = 1.0
_NO_DESCRIPTOR_S = 0.1
_COMPLAINT_S = 60.0
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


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
        """Binds the address, and leaves no trace if it cannot."""
        self._tls = tls.context_of(settings)
        visitors = HostRules(
            settings, tls.names_in(settings.certificate) if settings.certificate else ()
        )
        self._socket = _bind(settings.listen)
        self._shared = DoorState(calls, hub, a2a)
        self._state = ServerState()
        self._tasks = Tasks()
        self._greetings: dict[asyncio.Task[None], None] = {}
        self._complain_at = 0.0
        self._config = uvicorn.Config(
            make_app(self._shared, visitors, lambda: len(self._state.connections)),
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            workers=1,
        )

    async def __aenter__(self) -> None:
        self._config.load()
        self._tasks.spawn(keep_running(self._keep_time))
        self._tasks.spawn(keep_running(self._accept))

    async def __aexit__(self, *_: object) -> None:
        """The node has drained by now, so each write that it took has its answer."""
        await self._tasks.__aexit__()
        self._socket.close()
        self._shared.stop()
        for connection in self._connections():
            connection.shutdown()
        await until(lambda: not self._state.connections, LAST_ANSWERS_S)
        for connection in self._connections():
            connection.transport.abort()
        await until(lambda: not self._state.connections, LAST_ANSWERS_S)
        for task in self._state.tasks:
            task.cancel()
        await asyncio.gather(*self._state.tasks, return_exceptions=True)

    def _connections(self) -> Iterator[Connection]:
        return iter(cast(list[Connection], list(self._state.connections)))

    async def _keep_time(self) -> None:
        while True:
            self._state.default_headers = [(b"date", formatdate(usegmt=True).encode()), *_HEADERS]
            now = time.monotonic()
            for connection in self._connections():
                connection.check_time(now)
            await asyncio.sleep(CHECK_S)

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(self._socket)
            except OSError as fault:
                self._complain(f"a connection cannot be accepted: {fault.strerror}")
                await asyncio.sleep(_NO_DESCRIPTOR_S)
                continue
            if self._make_room():
                greeting = self._tasks.spawn(self._greet(client))
                self._greetings[greeting] = None
                greeting.add_done_callback(lambda done: self._greetings.pop(done, None))
            else:
                self._complain(f"all {http_limits.CONNECTIONS} connections are busy")
                client.close()

    async def _greet(self, client: socket.socket) -> None:
        with suppress(OSError):  # a failed handshake among them
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Connection(self._config, self._state, {}),
                client,
                ssl=self._tls,
                ssl_handshake_timeout=http_limits.HEAD_S if self._tls else None,
            )

    def _make_room(self) -> bool:
        """Those that have shown no key go first, so that they cannot lock anyone out."""
        if len(self._state.connections) + len(self._greetings) < http_limits.CONNECTIONS:
            return True
        spare = [each for each in self._connections() if each.is_idle or not each.is_known]
        strangers = [each for each in spare if not each.is_known]
        if len(self._greetings) > len(strangers):
            oldest = next(iter(self._greetings))
            del self._greetings[oldest]
            oldest.cancel()
        elif spare:
            unlucky = min(strangers or spare, key=lambda each: each.opened_at)
            self._state.connections.discard(unlucky)
            unlucky.transport.abort()
        else:
            return False
        return True

    def _complain(self, text: str) -> None:
        if (now := time.monotonic()) >= self._complain_at:
            self._complain_at = now + _COMPLAINT_S
            log.warning("HTTP: %s", text)


def _bind(address: Address) -> socket.socket:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, _, _, _, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        both = family == socket.AF_INET6 and address.is_wildcard and socket.has_dualstack_ipv6()
        bound = socket.create_server(
            place, family=family, backlog=http_limits.CONNECTIONS, dualstack_ipv6=both
        )
    except (OSError, UnicodeError) as fault:
        raise _unbound(address, fault) from None
    bound.setblocking(False)
    return bound


def _unbound(address: Address, fault: Exception) -> MeshnodeError:
    remedy = 'Set `listen` under [http] in config.toml to another address, or to "off".'
    if getattr(fault, "errno", None) == errno.EADDRINUSE:
        return AddressTakenError(
            f"HTTP cannot listen on {address}: another program, or another node, has it. {remedy}"
        )
    cause = str(getattr(fault, "strerror", None) or fault).partition(" (")[0]
    return InvalidError(f"HTTP cannot listen on {address}: {cause}. {remedy}")
