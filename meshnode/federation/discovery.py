"""mDNS: announces this node on the LAN and lists others. It spreads addresses, never trust."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from zeroconf import Error as ZeroconfError
from zeroconf import ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from meshnode.federation.interfaces import interface_ips
from meshnode.model import limits
from meshnode.model.addresses import Address, dialable
from meshnode.model.concurrency import Tasks
from meshnode.model.errors import InvalidError
from meshnode.model.names import check_node_name

log = logging.getLogger(__name__)

SERVICE_TYPE = "_meshnode._tcp.local."
MAX_NEIGHBOURS = 1000
_RESOLVE_MS = 3000
_FINGERPRINT = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class Neighbour:
    """A node as it describes itself on the LAN. None of this is authenticated."""

    name: str
    fingerprint: str
    addresses: tuple[Address, ...]


class Discovery:
    def __init__(self, name: str, fingerprint: str, on_found: Callable[[Neighbour], None]) -> None:
        self._name = name
        self._fingerprint = fingerprint
        self._on_found = on_found
        self._tasks = Tasks()
        self._zeroconf: AsyncZeroconf | None = None
        self._bound: object = None
        self._resolving: set[str] = set()
        self.neighbours: dict[str, Neighbour] = {}
        """The nodes found on the LAN, by their mDNS service names."""

    async def follow(self, addresses: Sequence[Address]) -> None:
        """Starts mDNS, or restarts it if the host's addresses have changed. Call it regularly."""
        current = (addresses, interface_ips())
        if current == self._bound:
            return
        self._bound = current
        await self.close()
        self.neighbours.clear()
        try:
            self._zeroconf = zeroconf = AsyncZeroconf()
            self._browser = AsyncServiceBrowser(zeroconf.zeroconf, SERVICE_TYPE, [self._on_change])
            if hosts := [a.host for a in addresses if a.ip and a.port == addresses[0].port]:
                service = AsyncServiceInfo(
                    SERVICE_TYPE,
                    f"{self._fingerprint}.{SERVICE_TYPE}",
                    port=addresses[0].port,
                    properties={"name": self._name, "fingerprint": self._fingerprint},
                    server=f"meshnode-{self._fingerprint}.local.",
                    parsed_addresses=hosts,
                )
                # The name is this node's fingerprint, so a conflict is only its own stale record.
                await zeroconf.async_register_service(service, cooperating_responders=True)
        except (OSError, RuntimeError, ZeroconfError) as fault:
            log.warning("mDNS is not working: %r", fault)

    async def close(self) -> None:
        await self._tasks.__aexit__()
        zeroconf, self._zeroconf = self._zeroconf, None
        if zeroconf:
            await self._browser.async_cancel()
            await zeroconf.async_close()

    def _on_change(
        self, zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange
    ) -> None:
        if state_change is ServiceStateChange.Removed:
            self.neighbours.pop(name, None)
        elif name not in self._resolving and len(self._resolving) < MAX_NEIGHBOURS:
            self._resolving.add(name)
            self._tasks.spawn(self._resolve(zeroconf, name))

    async def _resolve(self, zeroconf: Zeroconf, service: str) -> None:
        try:
            with suppress(ZeroconfError, InvalidError):
                info = AsyncServiceInfo(SERVICE_TYPE, service)
                if await info.async_request(zeroconf, _RESOLVE_MS):
                    self._add_neighbour(service, info)
        finally:
            self._resolving.discard(service)

    def _add_neighbour(self, service: str, info: AsyncServiceInfo) -> None:
        claims = info.decoded_properties
        name, fingerprint = claims.get("name") or "", claims.get("fingerprint") or ""
        room = service in self.neighbours or len(self.neighbours) < MAX_NEIGHBOURS
        if room and _FINGERPRINT.fullmatch(fingerprint) and fingerprint != self._fingerprint:
            hosts = info.parsed_addresses()[: limits.ADDRESSES]
            addresses = dialable(str(Address(host, info.port or 0)) for host in hosts)
            self.neighbours[service] = Neighbour(check_node_name(name), fingerprint, addresses)
            self._on_found(self.neighbours[service])
