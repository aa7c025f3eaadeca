"""Upkeep of the node: retention, erasing deleted text, recovery from a full disk, and repairs."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from math import inf
from statistics import median_high

from meshnode.api import table
from meshnode.api.mesh import Inspected, QuorumSet
from meshnode.api.operation import serves
from meshnode.model import limits
from meshnode.model.concurrency import keep_running
from meshnode.model.errors import InvalidError, StorageError
from meshnode.model.names import LogName
from meshnode.record.changes import Changes
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.reserve import Need
from meshnode.replication.state import Link
from meshnode.runtime.context import NodeContext
from meshnode.runtime.quorum import set_default_quorum
from meshnode.runtime.service import Chore, Service
from meshnode.wire.v1.api_pb2 import Inspect, SetQuorum

RETENTION_PERIOD_S = 60.0
"""Text is erased at most this long after its retention has ended."""
SCRUB_S = 2.0
"""A deleted memory's text leaves the store's files about this long after the delete."""
RETRY_WRITING_S = 1.0


def ahead_of_peers_ms(links: Iterable[Link]) -> int:
    """How far this node's clock is ahead of most of its linked peers' clocks."""
    offsets_s = [link.clock_offset_s for link in links if link.clock_offset_s is not None]
    return max(0, int(-1000 * median_high(offsets_s or [0.0])))


class MaintenanceService(Service):
    def __init__(self, context: NodeContext, retention_s: float | None) -> None:
        self._context = context
        self._retention_s = retention_s
        self._store = context.store
        self._links = context.driver.state.links
        self._text_to_erase = asyncio.Event()
        context.store.subscribe(Changes, self._on_commit)

    def chores(self) -> Iterable[Chore]:
        return map(keep_running, (self._apply_retention, self._scrub, self._retry_writing))

    @serves(table.SET_QUORUM)
    async def set_quorum(self, caller: str, call: SetQuorum) -> QuorumSet:
        return set_default_quorum(self._context, call.quorum)

    @serves(table.INSPECT)
    async def inspect(self, caller: str, call: Inspect) -> Inspected:
        """Repairs the entries that `verify` found damaged. The store checks each again first."""
        if any(mark.position > limits.POSITION for mark in call.entries):
            raise InvalidError("No log has such a position. Run `meshnode verify` again.")

        def job(ledger: Ledger) -> None:
            for mark in call.entries:
                ledger.inspect(LogName(mark.log), mark.position, mark.position)

        await self._store.run(job)
        return {}

    async def _apply_retention(self) -> None:
        """Erases old text. It runs even without a retention, so that the store sees clock jumps."""
        retention_s = self._retention_s
        retention_ms = int(retention_s * 1000) if retention_s else None
        while True:
            ahead_ms = ahead_of_peers_ms(self._links.values())
            step = partial(Ledger.erase_due, retention_ms=retention_ms, ahead_ms=ahead_ms)
            with suppress(StorageError):
                while await self._store.run(step, Need.CLEANUP):
                    pass
            await asyncio.sleep(min(RETENTION_PERIOD_S, (retention_s or inf) / 2))

    async def _scrub(self) -> None:
        while True:
            await self._text_to_erase.wait()
            await asyncio.sleep(SCRUB_S)
            self._text_to_erase.clear()
            with suppress(StorageError):
                await self._store.run(lambda ledger: ledger.erase(None), Need.CLEANUP)

    async def _retry_writing(self) -> None:
        """While the store cannot be written, tries a small write to learn when it can again."""
        while True:
            await asyncio.sleep(RETRY_WRITING_S)
            if self._store.failure:
                with suppress(StorageError):
                    await self._store.run(Ledger.touch)

    def _on_commit(self, changes: Changes) -> None:
        if changes.text_to_erase:
            self._text_to_erase.set()
