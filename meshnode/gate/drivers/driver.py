"""What a driver gives the gate."""

import sys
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
    """A place for one node."""

    name: str
    command: tuple[str, ...]
    """Run here, it serves the gate there."""
    listen: Address
    address: Address
    """Where the other nodes dial it."""
    http: Address | None = None
    """None leaves the choice to the host."""


class RunningNode(Protocol):
    site: Site
    connection: HostConnection
    pid: int | None


class Driver(Protocol):
    name: str
    partitions_by: str
    advice: str
    """For when a host cannot be reached."""

    async def open(self) -> list[Site]: ...

    async def partition(
        self, left: Sequence[RunningNode], right: Sequence[RunningNode]
    ) -> None: ...

    async def heal(self, everyone: Sequence[RunningNode]) -> None: ...

    async def close(self) -> None:
        """Also after an `open` that failed half way."""


class FirewallPartitions:
    """Partitions for hosts that have an address each."""

    partitions_by = "nftables rules that drop packets"

    async def partition(self, left: Sequence[RunningNode], right: Sequence[RunningNode]) -> None:
        ports = [each.site.address.port for each in (*left, *right)]
        for side, others in ((left, right), (right, left)):
            sources = [each.site.address.host for each in others]
            await together(
                *(each.connection.call("block", sources=sources, ports=ports) for each in side)
            )

    async def heal(self, everyone: Sequence[RunningNode]) -> None:
        await together(*(each.connection.call("unblock") for each in everyone))
