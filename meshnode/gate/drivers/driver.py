"""The interface between the gate and its drivers."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from meshnode.gate.checks import together
from meshnode.gate.connection import HOST_SUBCOMMAND, HostConnection
from meshnode.model.addresses import Address

NODES = 4
LOCAL_HOST_COMMAND = (sys.executable, "-m", "meshnode", *HOST_SUBCOMMAND)


@dataclass(frozen=True, slots=True)
class Site:
    """A host or a network namespace on which one node runs."""

    name: str
    command: tuple[str, ...]
    """The local command that starts `meshnode gate host` on that host."""
    listen: Address
    address: Address
    """The address that the other nodes dial."""
    http: Address | None = None
    """Where the node serves HTTP. With None, the host picks a free port."""


class RunningNode(Protocol):
    site: Site
    connection: HostConnection
    pid: int | None


class Driver(ABC):
    """Provides the hosts. The default `partition` uses a firewall, so each needs its own IP."""

    name: str
    advice: str
    """What the user should check if a host cannot be reached."""
    partitions_by = "nftables rules that drop packets"

    @abstractmethod
    async def open(self) -> list[Site]: ...

    @abstractmethod
    async def close(self) -> None:
        """Frees what `open` set up, even if `open` failed half way."""

    async def partition(self, left: Sequence[RunningNode], right: Sequence[RunningNode]) -> None:
        ports = [each.site.address.port for each in (*left, *right)]
        for side, others in ((left, right), (right, left)):
            sources = [each.site.address.host for each in others]
            await together(
                *(each.connection.call("block", sources=sources, ports=ports) for each in side)
            )

    async def heal(self, everyone: Sequence[RunningNode]) -> None:
        await together(*(each.connection.call("unblock") for each in everyone))
