"""Keeps two writes to one memory apart, so that the second starts from the result of the first."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from meshnode.runtime.outbox import Outbox


class MemoryLocks:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._busy: dict[bytes, asyncio.Event] = {}

    @asynccontextmanager
    async def taking(self, ids: Collection[bytes]) -> AsyncIterator[None]:
        """The turn lasts until what was submitted in it is committed here, not until its quorum."""
        while earlier := next((self._busy[id_] for id_ in ids if id_ in self._busy), None):
            await earlier.wait()
        over, taken = asyncio.Event(), set(ids)
        self._busy.update(dict.fromkeys(taken, over))

        def end() -> None:
            for id_ in taken:
                del self._busy[id_]
            over.set()

        try:
            yield
        finally:
            self._outbox.after_commit(end)
