"""What survives a crash, and the writer that takes time to change it."""

import sqlite3

from meshnode.record.sqlite.database import connect
from meshnode.record.writer import GROUP_JOBS
from meshnode.trust.local import LocalTrust

_HOP_S = 0.0001


_spare = []
"""Emptied stores. Compiling a new one's statements would take a fifth of a short run."""


class Disk:
    def __init__(self, local=None):
        self.db = _spare.pop() if _spare else connect(":memory:")
        self.local = local or LocalTrust()
        self.commit_s = 0.001
        self.full = False
        self.retired = False
        self.injuries = []
        """Damage done to this disk, or to the one that it is a copy of."""

    def save_local(self, local):
        self.local = local

    def copy(self):
        """A backup, or a clone."""
        copy = Disk(self.local)
        self.db.backup(copy.db)
        copy.injuries = list(self.injuries)
        return copy

    def discard(self):
        self.db.rollback()
        for (table,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
            kept = "WHERE name NOT GLOB 'steps/*'" if table == "meta" else ""
            self.db.execute(f"DELETE FROM {table} {kept}")
        if len(_spare) < 16:
            _spare.append(self.db)
        self.db = None

    def rows(self, sql, parameters=()):
        return self.db.execute(sql, parameters).fetchall()

    async def fetch(self, sql, parameters=()):
        return self.rows(sql, parameters)


class Writer:
    """Stands in for the writer thread. A crash can come before a sync, or before its news."""

    def __init__(self, disk, ledger, clock, synced, committed):
        self._disk = disk
        self._ledger = ledger
        self._clock = clock
        self._synced = synced
        self._committed = committed
        self._waiting = []
        self._busy = False
        self.unsynced = 0

    def submit(self, job, done):
        self._waiting.append((job, done))
        self.unsynced += 1
        if not self._busy:
            self._busy = True
            self._clock.call_later(0, self._begin)

    def _begin(self):
        group, self._waiting = self._waiting[:GROUP_JOBS], self._waiting[GROUP_JOBS:]
        self._busy = bool(group)
        if group:
            self._clock.call_later(self._disk.commit_s, lambda: self._sync(group))

    def _sync(self, group):
        jobs, dones = zip(*group, strict=True)
        results, changes = self._ledger.commit([*jobs, _fail] if self._disk.full else jobs)
        self.unsynced -= len(jobs)
        if changes.failure and not self._disk.full:
            raise RuntimeError(f"a commit failed on a disk with room: {changes.failure}")
        self._synced(changes)
        self._clock.call_later(
            _HOP_S, lambda: self._committed(changes, dones, results[: len(dones)])
        )
        self._begin()


def finish(coroutine):
    """The result of a read, which here never has to wait."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("a read waited for something outside the simulation")


def _fail(_):
    fault = sqlite3.OperationalError("database or disk is full")
    fault.sqlite_errorcode = sqlite3.SQLITE_FULL
    raise fault
