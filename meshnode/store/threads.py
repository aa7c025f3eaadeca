"""Where the store's work runs: one thread for all writes, and read-only connections beside it."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

import aiosqlite

from meshnode.model.errors import StorageError
from meshnode.store.changes import Changes
from meshnode.store.database import Fetch, Row, explain, read_only_uri
from meshnode.store.ledger import Job, Ledger

GROUP_JOBS = 64

Done = Callable[[Any], None]
Committed = Callable[[Changes, Sequence[Done], Sequence[object]], None]


class WriterThread:
    """Takes all the jobs that are waiting into one commit: one sync and one hop each way."""

    def __init__(self, ledger: Ledger, committed: Committed) -> None:
        self._ledger = ledger
        self._committed = committed
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[tuple[Job, Done] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="store", daemon=True)

    def submit(self, job: Job, done: Done) -> None:
        self._jobs.put((job, done))

    async def __aenter__(self) -> None:
        self._thread.start()

    async def __aexit__(self, *_: object) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)

    def _work(self) -> None:
        running = True
        while running:
            taken = [self._jobs.get()]
            while len(taken) < GROUP_JOBS and not self._jobs.empty():
                taken.append(self._jobs.get())
            running = None not in taken
            if group := list(filter(None, taken)):
                jobs, dones = zip(*group, strict=True)
                results, changes = self._ledger.commit(jobs)
                self._loop.call_soon_threadsafe(self._committed, changes, dones, results)


@asynccontextmanager
async def reader(path: Path) -> AsyncIterator[Fetch]:
    async with aiosqlite.connect(read_only_uri(path), uri=True) as db:

        async def fetch(sql: str, parameters: Sequence[object] = ()) -> list[Row]:
            try:
                return cast(list[Row], await db.execute_fetchall(sql, parameters))
            except sqlite3.Error as fault:
                raise StorageError(f"A read failed: {explain(fault)}") from None

        yield fetch
