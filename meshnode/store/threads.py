"""Where the store's work runs: one writer, and read-only connections beside it."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

import aiosqlite

from meshnode.model.errors import StorageError
from meshnode.store.changes import Changes
from meshnode.store.database import Fetch, Row, explain, read_only_uri
from meshnode.store.ledger import Append, Job, Ledger

GROUP_JOBS = 64
QUICK_S = 0.005
"""While routine commits take longer than this on average, the event loop makes none."""

Done = Callable[[Any], None]
Group = Sequence[tuple[Job, Done]]
Committed = Callable[[Changes, Sequence[Done], Sequence[object]], None]


class Writer:
    """Takes all the jobs that are waiting into one commit on its thread, with one sync.

    A lone, routine batch is committed on the event loop while the thread is idle and the disk is
    quick, because waking the thread and being woken by it would cost about as much as the commit.
    """

    def __init__(self, ledger: Ledger, committed: Committed) -> None:
        self._ledger = ledger
        self._committed = committed
        self._loop = asyncio.get_running_loop()
        self._gathered: list[tuple[Job, Done]] = []
        self._jobs: queue.SimpleQueue[tuple[Job, Done] | None] = queue.SimpleQueue()
        self._with_thread = 0
        """Jobs whose results are not back. At 0, the ledger is the loop's to use."""
        self._routine_s = 0.0
        self._thread = threading.Thread(target=self._work, name="store", daemon=True)

    def submit(self, job: Job, done: Done) -> None:
        """The job starts after the callbacks that are ready, so a batch is sent out first."""
        if not self._gathered:
            self._loop.call_soon(self._dispatch)
        self._gathered.append((job, done))

    async def __aenter__(self) -> None:
        self._thread.start()

    async def __aexit__(self, *_: object) -> None:
        self._hand_over()
        self._with_thread += 1  # for good: the ledger is about to close
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)

    def _dispatch(self) -> None:
        group = self._gathered
        if not self._with_thread and self._routine_s < QUICK_S and self._is_routine(group):
            self._gathered = []
            self._committed(*self._commit(group, routine=True))
        else:
            self._hand_over()

    def _hand_over(self) -> None:
        self._with_thread += len(self._gathered)
        for each in self._gathered:
            self._jobs.put(each)
        self._gathered = []

    def _work(self) -> None:
        running = True
        while running:
            taken = [self._jobs.get()]
            while len(taken) < GROUP_JOBS and not self._jobs.empty():
                taken.append(self._jobs.get())
            running = None not in taken
            if group := list(filter(None, taken)):
                commit = self._commit(group, self._is_routine(group))
                self._loop.call_soon_threadsafe(self._on_return, *commit)

    def _on_return(self, changes: Changes, dones: list[Done], results: list[object]) -> None:
        self._with_thread -= len(dones)
        self._committed(changes, dones, results)

    def _is_routine(self, group: Group) -> bool:
        match group:
            case [(Append(batch), _)]:
                return self._ledger.is_routine(batch)
        return False

    def _commit(self, group: Group, routine: bool) -> tuple[Changes, list[Done], list[object]]:
        began = time.monotonic()
        results, changes = self._ledger.commit([job for job, _ in group])
        if routine:
            self._routine_s += (time.monotonic() - began - self._routine_s) / 8
        return changes, [done for _, done in group], results


@asynccontextmanager
async def reader(path: Path) -> AsyncIterator[Fetch]:
    async with aiosqlite.connect(read_only_uri(path), uri=True) as db:

        async def fetch(sql: str, parameters: Sequence[object] = ()) -> list[Row]:
            try:
                return cast(list[Row], await db.execute_fetchall(sql, parameters))
            except sqlite3.Error as fault:
                raise StorageError(f"A read failed: {explain(fault)}") from None

        yield fetch
