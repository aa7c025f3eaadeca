"""The store's own chores: retention, scrubbing, and noticing that a full disk has room again."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from statistics import median_high

from meshnode.features.tasks.tables.tasks import erase_finished
from meshnode.model.errors import StorageError
from meshnode.model.names import LogName
from meshnode.record.changes import Changes
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.reserve import Need
from meshnode.record.trusted_clock import note_time
from meshnode.replication.state import Link
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.api_pb2 import Inspect

PASS_S = 60.0
"""Text is erased within this long of being due."""
SCRUB_S = 2.0
"""A deleted memory's text leaves the store's files about this long after the delete."""
PROBE_S = 1.0


def erase_due(ledger: Ledger, retention_ms: int | None, ahead_ms: int = 0) -> int:
    """One step of retention, by as much of the clock as is believed. Repeat it until it gives 0."""
    now_ms = ledger.entries.now_ms
    age_ms = note_time(ledger.db, now_ms, retention_ms)
    if age_ms is None:
        return 0
    tasks = erase_finished(ledger.db, now_ms - age_ms - ahead_ms)
    ledger.entries.changes.erased |= bool(tasks)
    return tasks + ledger.erase(age_ms + ahead_ms)


def ahead_of_peers_ms(links: Iterable[Link]) -> int:
    """How far this node's clock is ahead of most of its linked peers' clocks."""
    offsets_s = [link.clock_offset_s for link in links if link.clock_offset_s is not None]
    return max(0, int(-1000 * median_high(offsets_s or [0.0])))


class MaintenanceService:
    def __init__(self, context: NodeContext) -> None:
        self._store = context.store
        self._links = context.driver.state.links
        self._text_to_erase = asyncio.Event()
        context.store.watchers.append(self._on_commit)

    async def retain(self, retention_s: float | None) -> None:
        """With None it erases nothing, and only notes the time."""
        retention_ms = int(retention_s * 1000) if retention_s else None
        while True:
            ahead_ms = ahead_of_peers_ms(self._links.values())
            step = partial(erase_due, retention_ms=retention_ms, ahead_ms=ahead_ms)
            with suppress(StorageError):
                while await self._store.run(step, Need.CLEANUP):
                    pass
            await asyncio.sleep(min(PASS_S, retention_s / 2) if retention_s else PASS_S)

    async def scrub(self) -> None:
        while True:
            await self._text_to_erase.wait()
            await asyncio.sleep(SCRUB_S)
            self._text_to_erase.clear()
            with suppress(StorageError):
                await self._store.run(lambda ledger: ledger.erase(None), Need.CLEANUP)

    async def watch_for_room(self) -> None:
        while True:
            await asyncio.sleep(PROBE_S)
            if self._store.failure:
                with suppress(StorageError):
                    await self._store.run(Ledger.touch)

    async def inspect(self, call: Inspect) -> Document:
        """The store checks each entry for itself, so a wrong report changes nothing."""

        def job(ledger: Ledger) -> None:
            for mark in call.entries:
                ledger.inspect(LogName(mark.log), mark.position, mark.position)

        await self._store.run(job)
        return {}

    def _on_commit(self, changes: Changes) -> None:
        if changes.text_to_erase:
            self._text_to_erase.set()
