"""Where the store's work runs: one writer, and read-only connections beside it."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

import aiosqlite

from meshnode.model.concurrency import report
from meshnode.model.errors import StorageError
from meshnode.record.changes import Changes
from meshnode.record.ledger import Append, Job, Ledger
from meshnode.record.sqlite.database import (
    DISK_FULL,
    Fetch,
    Row,
    may_lack_room,
    read_failed,
    read_only_uri,
)
from meshnode.record.sqlite.reserve import Reserve

GROUP_JOBS = 64
QUICK_S = 0.005
"""If small commits take longer than this on average, none is made on the event loop."""

Done = Callable[[Any], None]
Group = Sequence[tuple[Job, Done]]
Committed = Callable[[Changes, Sequence[Done], Sequence[object], bool], None]
"""The last argument says whether the disk is full."""


class _Commit(NamedTuple):
    changes: Changes
    dones: Sequence[Done]
    results: Sequence[object]
    is_full: bool
    bug: Exception | None = None
    """The commit's error, if the fault is in the code and not in the disk."""


class Writer:
    """Runs the waiting jobs on a thread of its own, together in one commit with one sync.

    A lone, routine batch is committed on the event loop while the thread is idle and the disk is
    quick, because waking the thread and being woken by it would cost about as much as the commit.
    """

    def __init__(
        self,
        ledger: Ledger,
        reserve: Reserve,
        committed: Committed,
        on_broken: Callable[[BaseException], None],
    ) -> None:
        """`on_broken` is called if the writer can never commit again."""
        self._ledger = ledger
        self._reserve = reserve
        self._committed = committed
        self._on_broken = on_broken
        self._loop = asyncio.get_running_loop()
        self._gathered: list[tuple[Job, Done]] = []
        self._jobs: queue.SimpleQueue[tuple[Job, Done] | None] = queue.SimpleQueue()
        self._jobs_on_thread = 0
        """How many jobs the thread has. Only at 0 may the event loop use the ledger."""
        self._routine_s = 0.0
        self._thread = threading.Thread(target=self._work, name="store", daemon=True)

    def submit(self, job: Job, done: Done) -> None:
        """The job starts after the event loop's ready callbacks, so a batch is sent out first."""
        if not self._gathered:
            self._loop.call_soon(self._dispatch)
        self._gathered.append((job, done))

    def confirms(self, question: Callable[[Ledger], bool]) -> bool:
        """Asks the ledger on the event loop. False if it is in use, or cannot answer."""
        try:
            return not self._jobs_on_thread and self._ledger.is_current and question(self._ledger)
        except sqlite3.Error:
            return False

    async def __aenter__(self) -> None:
        self._thread.start()

    async def __aexit__(self, *_: object) -> None:
        self._hand_over()
        self._jobs_on_thread += 1  # Keeps the event loop off the ledger, which will close.
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)

    def _dispatch(self) -> None:
        group = self._gathered
        if not self._jobs_on_thread and self._routine_s < QUICK_S and self._is_routine(group):
            self._gathered = []
            try:
                for commit in self._commit(group, routine=True):
                    self._deliver(commit)
            except Exception as fault:
                self._on_broken(fault)
        else:
            self._hand_over()

    def _hand_over(self) -> None:
        self._jobs_on_thread += len(self._gathered)
        for each in self._gathered:
            self._jobs.put(each)
        self._gathered = []

    def _work(self) -> None:
        running = True
        try:
            while running:
                taken = [self._jobs.get()]
                while len(taken) < GROUP_JOBS and not self._jobs.empty():
                    taken.append(self._jobs.get())
                running = None not in taken
                if group := list(filter(None, taken)):
                    for commit in self._commit(group, self._is_routine(group)):
                        self._loop.call_soon_threadsafe(self._on_return, commit)
        except BaseException as fault:
            self._loop.call_soon_threadsafe(self._on_broken, fault)

    def _on_return(self, commit: _Commit) -> None:
        self._jobs_on_thread -= len(commit.dones)
        self._deliver(commit)

    def _deliver(self, commit: _Commit) -> None:
        if commit.bug:
            report("a commit", commit.bug)
        self._committed(commit.changes, commit.dones, commit.results, commit.is_full)

    def _is_routine(self, group: Group) -> bool:
        match group:
            case [(Append(batch), _)] if not self._reserve.is_tight:
                return self._ledger.is_routine(batch)
        return False

    def _commit(self, group: Group, routine: bool) -> Iterable[_Commit]:
        """Commit the group. If that fails, commit each job alone, so one cannot fail the rest."""
        ledger, reserve, began = self._ledger, self._reserve, time.monotonic()
        if reserve.is_full:
            reserve.take_back(ledger.db)
        if reserve.is_full:
            return map(self._commit_alone, group)
        commit = self._attempt(group)
        if routine:
            self._routine_s += (time.monotonic() - began - self._routine_s) / 8
        if may_lack_room(ledger.fault) or (ledger.fault and len(group) > 1):
            bugs = [commit._replace(dones=(), results=())] if commit.bug else []
            return chain(bugs, map(self._commit_alone, group))
        return [commit]

    def _commit_alone(self, each: tuple[Job, Done]) -> _Commit:
        """Commit one job. If the disk is full, retry with as much of the reserve as it may use."""
        ledger, reserve = self._ledger, self._reserve
        commit = _Commit(Changes(), [each[1]], [StorageError(DISK_FULL)], is_full=True)
        if not reserve.is_full:
            commit = self._attempt([each])
            if not may_lack_room(ledger.fault):
                return commit
        for _ in reserve.lend(ledger.need_of(each[0])):
            commit = self._attempt([each])
            if not may_lack_room(ledger.fault):
                break
        return commit

    def _attempt(self, group: Group) -> _Commit:
        ledger, reserve = self._ledger, self._reserve
        results, changes = ledger.commit([job for job, _ in group])
        fault, bug = ledger.fault, None
        if reserve.is_tight or may_lack_room(fault):
            reserve.take_back(ledger.db)
        if fault and not isinstance(fault, sqlite3.Error):
            changes = Changes()  # The store itself can still be written.
            if not isinstance(fault, OSError):
                ledger.check_can_commit()
                bug = fault
        return _Commit(changes, [done for _, done in group], results, reserve.is_full, bug)


@asynccontextmanager
async def reader(path: Path) -> AsyncIterator[Fetch]:
    async with aiosqlite.connect(read_only_uri(path), uri=True) as db:

        async def fetch(sql: str, parameters: Sequence[object] = ()) -> list[Row]:
            try:
                return cast(list[Row], await db.execute_fetchall(sql, parameters))
            except sqlite3.Error as fault:
                raise read_failed(fault) from None

        yield fetch
