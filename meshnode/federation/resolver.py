"""Looks up peers' host names, so that a slow name server delays only the peers that need it.

gRPC's own lookups run on the threads that serve every link, and asyncio's on a small shared pool.
"""

import asyncio
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from meshnode.model.addresses import Address
from meshnode.model.concurrency import wait_at_most

UNRESOLVED = "its host name does not resolve"

REFRESH_WAIT_S = 0.5
"""How long a dial waits for a fresh answer if there is an earlier one."""


@dataclass(slots=True)
class _Name:
    done: asyncio.Event
    ips: tuple[str, ...] = ()
    """The last answer. It is kept while the name server gives none."""


class Resolver:
    """Each name has at most one lookup under way, on a thread of its own."""

    def __init__(self) -> None:
        self._names: dict[str, _Name] = {}

    async def resolve(self, address: Address, timeout_s: float) -> list[Address]:
        """The host's IP addresses. Empty if it has none, or none is found within the timeout."""
        if address.ip:
            return [address]
        name = self._names.get(address.host)
        if name is None or name.done.is_set():
            name = self._names[address.host] = _Name(asyncio.Event(), name.ips if name else ())
            arguments = (address.host, name, asyncio.get_running_loop())
            # A daemon thread, because a lookup cannot be cancelled and must not delay the exit.
            threading.Thread(target=_look_up, args=arguments, name="dns", daemon=True).start()
        await wait_at_most(REFRESH_WAIT_S if name.ips else timeout_s, name.done.wait())
        return [Address(ip, address.port) for ip in name.ips]


def _look_up(host: str, name: _Name, loop: asyncio.AbstractEventLoop) -> None:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        name.ips = tuple(dict.fromkeys(str(where[0]) for *_, where in found))
    except (OSError, UnicodeError) as fault:
        if getattr(fault, "errno", None) == socket.EAI_NONAME:
            name.ips = ()
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(name.done.set)
