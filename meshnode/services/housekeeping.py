"""The store's own chores: retention, and noticing that a full disk has room again."""

import asyncio
from contextlib import suppress

from meshnode.model.errors import StorageError
from meshnode.model.names import LogName
from meshnode.services.parts import Document, Parts
from meshnode.store.ledger import Ledger
from meshnode.wire.v1.api_pb2 import Inspect

PASS_S = 60.0
"""Mail is erased within this long of being due."""
PROBE_S = 1.0


class Housekeeping:
    def __init__(self, parts: Parts) -> None:
        self._store = parts.store

    async def retain(self, retention_s: float) -> None:
        retention_ms = int(retention_s * 1000)
        while True:
            with suppress(StorageError):
                while await self._store.run(lambda ledger: ledger.erase(retention_ms)):
                    pass
            await asyncio.sleep(min(PASS_S, retention_s))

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
