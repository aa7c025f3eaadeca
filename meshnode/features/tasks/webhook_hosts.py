"""Where pushes may go: the operator's `push_hosts`, and the addresses that a URL leads to."""

import asyncio
import fnmatch
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from meshnode.model.errors import InvalidError, excerpt

RESOLVE_S = 10.0

Ip = IPv4Address | IPv6Address

_ENTRY = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[a-z0-9_*.-]+?)\.?)(?::(?P<port>\d{1,5}))?"
)
_GLOBAL_V6 = IPv6Network("2000::/3")
"""Only this range counts as public. It excludes NAT64 addresses, which may reach a private host."""
_PROTOCOL_V4 = IPv4Network("192.0.0.0/24")
"""This range is reserved, but older versions of Python report most of it as global."""


async def resolve(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [str(each[4][0]) for each in found]


def is_public(ip: Ip) -> bool:
    if isinstance(ip, IPv6Address):
        return ip in _GLOBAL_V6 and ip.is_global and not (ip.sixtofour or ip.teredo)
    return ip.is_global and not ip.is_multicast and ip not in _PROTOCOL_V4


class PushHosts:
    def __init__(self, entries: Iterable[str]) -> None:
        """Each entry is a network, or HOST[:PORT] with a name, a glob or an IP address as HOST."""
        self._names: list[tuple[str, int | None]] = []
        self._networks: list[tuple[IPv4Network | IPv6Network, int | None]] = []
        for entry in entries:
            self._add(entry.lower())

    def __bool__(self) -> bool:
        return bool(self._names or self._networks)

    async def addresses(self, host: str, port: int, secure: bool) -> list[str]:
        """Returns the addresses that may be dialled. Without TLS, only listed ones are allowed."""
        where = f"{excerpt(host)}, port {port},"
        remedy = "The node's operator can add it to `push_hosts` under [a2a] in config.toml."
        with suppress(ValueError):
            if self._lists(ip_address(host), port):
                return [host]
            raise InvalidError(f"The address {where} is not allowed for pushes. {remedy}")
        name = host.removesuffix(".")
        if not any(fnmatch.fnmatchcase(name, n) and p in (None, port) for n, p in self._names):
            raise InvalidError(f"The host {where} is not allowed for pushes. {remedy}")
        try:
            async with asyncio.timeout(RESOLVE_S):
                found = [ip_address(each) for each in await resolve(host, port)]
        except (OSError, ValueError):
            raise InvalidError(f"The host {excerpt(host)} has no address. Check it.") from None
        if usable := [ip for ip in found if self._lists(ip, port) or (secure and is_public(ip))]:
            return list(dict.fromkeys(map(str, usable)))
        if any(map(is_public, found)):
            raise InvalidError(f"Plain HTTP to {excerpt(host)} would be in clear. Use https.")
        raise InvalidError(
            f"The host {where} leads to a loopback, private or link-local address. {remedy}"
        )

    def _lists(self, ip: Ip, port: int) -> bool:
        return any(ip in network and only in (None, port) for network, only in self._networks)

    def _add(self, entry: str) -> None:
        with suppress(ValueError):
            self._networks.append((ip_network(entry), None))
            return
        if (match := _ENTRY.fullmatch(entry)) and 0 < int(match["port"] or 1) < 2**16:
            host, port = match["v6"] or match["host"], int(match["port"] or 0) or None
            with suppress(ValueError):
                self._networks.append((ip_network(host), port))
                return
            if match["host"] and (host == "*" or not re.fullmatch(r"[0-9.*]+", host)):
                self._names.append((host, port))
                return
        raise InvalidError(
            f"{excerpt(entry)} is not a host. Give names such as hooks.example or *.example,"
            " addresses such as 127.0.0.1 or [::1]:8080, or networks such as 10.1.0.0/16."
        )
