"""The addresses at which other hosts can dial this one."""

import ipaddress
from collections.abc import Sequence

import ifaddr

from meshnode.model import limits
from meshnode.model.addresses import Address


def own_addresses(listen: Address | None, advertise: Sequence[Address]) -> tuple[Address, ...]:
    """The advertised addresses, or else the listening address with a wildcard expanded."""
    if listen is None:
        return ()
    if advertise or not listen.is_wildcard:
        return tuple(advertise) or (listen,)
    hosts = interface_ips() or ["127.0.0.1"]
    return tuple(Address(host, listen.port) for host in hosts[: limits.ADDRESSES])


def interface_ips() -> list[str]:
    """This host's IP addresses that another host could reach, IPv4 first."""
    ips = (
        ipaddress.ip_address(each.ip if isinstance(each.ip, str) else each.ip[0])
        for adapter in ifaddr.get_adapters()
        for each in adapter.ips
    )
    usable = dict.fromkeys(ip for ip in ips if not (ip.is_loopback or ip.is_link_local))
    return [str(ip) for ip in sorted(usable, key=lambda ip: ip.version)]
