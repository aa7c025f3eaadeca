"""Network addresses as people type them: `host:port`, `[v6]:port`, or a bare host."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt

FEDERATION_PORT = 9077

_ADDRESS = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[a-z0-9_][a-z0-9_.-]{0,252}))(?::(?P<port>[0-9]{1,5}))?"
)


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = FEDERATION_PORT) -> "Address":
        if match := _ADDRESS.fullmatch(text.strip().lower()):
            address = cls(match["v6"] or match["host"], int(match["port"] or default_port))
            numeric = match["v6"] or address.host.replace(".", "").isdigit()
            if 0 < address.port < 2**16 and (address.ip or not numeric):
                return address
        raise InvalidError(
            f"{excerpt(text)} is not an address. Use HOST:PORT with a port from 1 to 65535,"
            " such as node-a.example:9077, 192.0.2.1:9077 or [2001:db8::1]:9077."
        )

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        """None for a host name."""
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_wildcard(self) -> bool:
        return self.ip is not None and self.ip.is_unspecified

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def dialable(texts: Iterable[str]) -> tuple[Address, ...]:
    """Parse addresses that another node is meant to dial."""
    addresses = tuple(dict.fromkeys(Address.parse(text) for text in texts))
    for address in addresses:
        if address.is_wildcard:
            raise InvalidError(
                f"{address} can be listened on but not dialled. Give a host name or one address."
            )
    if len(addresses) > limits.ADDRESSES:
        raise InvalidError(f"A node can have at most {limits.ADDRESSES} addresses. Give fewer.")
    return addresses
