"""Takes mail off the unread list when its sender's ttl runs out."""

import asyncio
from contextlib import suppress
from math import inf

from meshnode.model.errors import StorageError
from meshnode.record.changes import Changes
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import NodeContext

LOOK_S = 1.0
"""The wall clock can jump, so it is read at least this often."""
AGAIN_S = 60.0
"""The store is asked this often even if nothing is known to be due, as after a failed commit."""


class Expiry:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._due_ms: int | None = None
        self._sooner = asyncio.Event()
        context.store.watchers.append(self._on_commit)

    async def run(self) -> None:
        while True:
            self._due_ms = None
            with suppress(StorageError):
                self._expect(await self._context.store.run(Ledger.expire, Need.CLEANUP))
            await self._sleep()

    async def _sleep(self) -> None:
        """Until mail is due or the clock has gone back, which can bring expired mail back."""
        began_ms = latest_ms = self._context.now_ms()
        while True:
            self._sooner.clear()
            left_s = (self._due_ms - latest_ms) / 1000 if self._due_ms else LOOK_S
            with suppress(TimeoutError):
                async with asyncio.timeout(min(max(left_s, 0.01), LOOK_S)):
                    await self._sooner.wait()
            now_ms = self._context.now_ms()
            if not latest_ms <= now_ms < min(self._due_ms or inf, began_ms + AGAIN_S * 1000):
                return
            latest_ms = now_ms

    def _on_commit(self, changes: Changes) -> None:
        self._expect(changes.expiry_ms)

    def _expect(self, due_ms: int | None) -> None:
        if due_ms is not None and (self._due_ms is None or due_ms < self._due_ms):
            self._due_ms = due_ms
            self._sooner.set()
