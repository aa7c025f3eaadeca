"""Four nodes on loopback. Each is dialled through a relay, which a partition can cut."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import psutil

from meshnode.gate.drivers.sites import NODES, OWN_HOST, Placed, Site
from meshnode.lab.mesh import free_address
from meshnode.model.addresses import Address
from meshnode.model.concurrency import Tasks

_CHUNK_BYTES = 256 * 1024


class LocalDriver:
    name = "local"
    partitions_by = "relays on loopback that cut and ignore connections"
    advice = "Check that `python -m meshnode --version` works."

    def __init__(self) -> None:
        self._relays: dict[Site, _Relay] = {}
        self._taken: list[Address] = []

    async def open(self) -> list[Site]:
        for number in range(1, NODES + 1):
            site = Site(f"process-{number}", OWN_HOST, self._take(), self._take(), self._take())
            self._relays[site] = _Relay(site.listen)
            await self._relays[site].open(site.address)
        return list(self._relays)

    async def partition(self, left: Sequence[Placed], right: Sequence[Placed]) -> None:
        for side, others in ((left, right), (right, left)):
            for each in side:
                await self._relays[each.site].bar([other.pid for other in others if other.pid])

    async def heal(self, everyone: Sequence[Placed]) -> None:
        for relay in self._relays.values():
            relay.lift()

    async def close(self) -> None:
        for relay in self._relays.values():
            await relay.close()

    def _take(self) -> Address:
        self._taken.append(free_address(self._taken))
        return self._taken[-1]


class _Relay:
    """All callers have one address here, so it tells them apart by the process that dialled."""

    def __init__(self, target: Address) -> None:
        self._target = target
        self._barred: list[int] = []
        self._callers: set[asyncio.StreamWriter] = set()
        self._lifted = asyncio.Event()
        self._server: asyncio.Server | None = None
        self._tasks = Tasks()

    async def open(self, address: Address) -> None:
        self._server = await asyncio.start_server(self._accept, address.host, address.port)

    async def bar(self, pids: list[int]) -> None:
        self._barred = pids
        self._lifted.clear()
        for caller in await self._barred_among(list(self._callers)):
            caller.transport.abort()

    def lift(self) -> None:
        self._barred = []
        self._lifted.set()

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await self._tasks.__aexit__()

    async def _barred_among(
        self, callers: list[asyncio.StreamWriter]
    ) -> list[asyncio.StreamWriter]:
        """In a thread: the look is slow, and this loop carries every link."""
        ports = await asyncio.to_thread(_ports_of, self._barred) if self._barred else set()
        return [each for each in callers if each.get_extra_info("peername")[1] in ports]

    def _accept(self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        if caller.get_extra_info("peername"):
            self._callers.add(caller)
            self._tasks.spawn(self._carry(reader, caller))
        else:
            caller.close()

    async def _carry(self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        try:
            if await self._barred_among([caller]):
                await self._lifted.wait()  # If it were refused, it would dial again at once.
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
