"""Four nodes on loopback. Peers reach each through a TCP relay, which a partition can block."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import psutil

from meshnode.gate.drivers.driver import LOCAL_HOST_COMMAND, NODES, Driver, RunningNode, Site
from meshnode.lab.mesh import free_address
from meshnode.model.addresses import Address
from meshnode.model.concurrency import Tasks

_CHUNK_BYTES = 256 * 1024


class LocalDriver(Driver):
    name = "local"
    partitions_by = "relays on loopback that cut and ignore connections"
    advice = "Check that `python -m meshnode --version` works."

    def __init__(self) -> None:
        self._relays: dict[Site, _Relay] = {}

    async def open(self) -> list[Site]:
        taken: list[Address] = []
        for number in range(1, NODES + 1):
            for _ in ("listen", "address", "http"):
                taken.append(free_address(taken))
            site = Site(f"process-{number}", LOCAL_HOST_COMMAND, *taken[-3:])
            self._relays[site] = _Relay(site.listen)
            await self._relays[site].open(site.address)
        return list(self._relays)

    async def partition(self, left: Sequence[RunningNode], right: Sequence[RunningNode]) -> None:
        for side, others in ((left, right), (right, left)):
            for each in side:
                await self._relays[each.site].block([other.pid for other in others if other.pid])

    async def heal(self, everyone: Sequence[RunningNode]) -> None:
        for relay in self._relays.values():
            relay.unblock()

    async def close(self) -> None:
        for relay in self._relays.values():
            await relay.close()


class _Relay:
    """Forwards connections to one node. All come from 127.0.0.1, so it blocks them by process."""

    def __init__(self, target: Address) -> None:
        self._target = target
        self._blocked_pids: list[int] = []
        self._callers: set[asyncio.StreamWriter] = set()
        self._unblocked = asyncio.Event()
        self._server: asyncio.Server | None = None
        self._tasks = Tasks()

    async def open(self, address: Address) -> None:
        self._server = await asyncio.start_server(self._accept, address.host, address.port)

    async def block(self, pids: list[int]) -> None:
        self._blocked_pids = pids
        self._unblocked.clear()
        for caller in await self._blocked_among(list(self._callers)):
            caller.transport.abort()

    def unblock(self) -> None:
        self._blocked_pids = []
        self._unblocked.set()

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await self._tasks.__aexit__()

    async def _blocked_among(
        self, callers: list[asyncio.StreamWriter]
    ) -> list[asyncio.StreamWriter]:
        """The connections from blocked pids. The slow lookup is in a thread, so links flow on."""
        if not self._blocked_pids:
            return []
        ports = await asyncio.to_thread(_ports_of, self._blocked_pids)
        return [each for each in callers if each.get_extra_info("peername")[1] in ports]

    def _accept(self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        if caller.get_extra_info("peername"):
            self._callers.add(caller)
            self._tasks.spawn(self._forward(reader, caller))
        else:
            caller.close()

    async def _forward(self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        try:
            if await self._blocked_among([caller]):
                await self._unblocked.wait()  # stall it: if refused, it would redial at once
                return
            with suppress(OSError):
                answers, node = await asyncio.open_connection(self._target.host, self._target.port)
                await asyncio.gather(_copy(reader, node), _copy(answers, caller))
        finally:
            self._callers.discard(caller)
            caller.close()


def _ports_of(pids: list[int]) -> set[int]:
    ports: set[int] = set()
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            ports.update(each.laddr[1] for each in psutil.Process(pid).net_connections("tcp"))
    return ports


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await source.read(_CHUNK_BYTES):
                sink.write(data)
                await sink.drain()
    finally:
        sink.close()
