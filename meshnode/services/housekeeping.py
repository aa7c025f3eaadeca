"""The store's own chores: retention, scrubbing, and noticing that a full disk has room again."""

import asyncio
from contextlib import suppress

from meshnode.model.errors import StorageError
from meshnode.model.names import LogName
from meshnode.services.parts import Document, Parts
from meshnode.store.changes import Changes
from meshnode.store.ledger import Ledger
from meshnode.wire.v1.api_pb2 import Inspect

PASS_S = 60.0
"""Text is erased within this long of being due."""
SCRUB_S = 2.0
"""A deleted memory's text leaves the store's files about this long after the delete."""
PROBE_S = 1.0


class Housekeeping:
    def __init__(self, parts: Parts) -> None:
        self._store = parts.store
        self._text_to_erase = asyncio.Event()
        parts.store.watchers.append(self._on_commit)

    async def retain(self, retention_s: float) -> None:
        retention_ms = int(retention_s * 1000)
        while True:
            with suppress(StorageError):
                while await self._store.run(lambda ledger: ledger.erase(retention_ms)):
                    pass
            await asyncio.sleep(min(PASS_S, retention_s))

    async def scrub(self) -> None:
        while True:
            await self._text_to_erase.wait()
            await asyncio.sleep(SCRUB_S)
            self._text_to_erase.clear()
            with suppress(StorageError):
                await self._store.run(lambda ledger: ledger.erase(None))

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
