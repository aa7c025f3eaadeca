"""Takes mail off the unread list when its sender's ttl runs out."""

import asyncio
from contextlib import suppress

from meshnode.model.errors import StorageError
from meshnode.services.parts import Parts
from meshnode.store.changes import Changes

LOOK_S = 60.0
"""The wall clock can jump, so it is read at least this often."""


class Expiry:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._due_ms: int | None = None
        self._sooner = asyncio.Event()
        parts.store.watchers.append(self._on_commit)

    async def run(self) -> None:
        while True:
            self._due_ms = None
            with suppress(StorageError):
                self._expect(await self._parts.store.run(lambda ledger: ledger.expire()))
            await self._sleep()

    async def _sleep(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_S) as timeout:
                latest = asyncio.get_running_loop().time() + LOOK_S
                while True:
                    self._sooner.clear()
                    if self._due_ms is not None:
                        left_s = max(self._due_ms - self._parts.now_ms(), 10) / 1000
                        timeout.reschedule(min(asyncio.get_running_loop().time() + left_s, latest))
                    await self._sooner.wait()

    def _on_commit(self, changes: Changes) -> None:
        self._expect(changes.expiry_ms)

    def _expect(self, due_ms: int | None) -> None:
        if due_ms is not None and (self._due_ms is None or due_ms < self._due_ms):
            self._due_ms = due_ms
            self._sooner.set()
