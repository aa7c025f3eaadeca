"""The store's one writer: runs a group of jobs in one transaction, and syncs once."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from meshnode.model.arrivals import InboxCounts
from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.model.names import LogName, NodeKey
from meshnode.replication.chain import Fork
from meshnode.store.changes import Changes, Registration
from meshnode.store.database import explain
from meshnode.store.entries import Entries
from meshnode.store.logs import Logs
from meshnode.store.reissues import Reissues
from meshnode.store.standing import Standing
from meshnode.store.views import Views
from meshnode.trust.cards import Card
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.trust.terms import Head

log = logging.getLogger(__name__)

Job = Callable[["Ledger"], object]
"""It may refuse with a MeshnodeError, but only before it has changed anything."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The store as it was opened. Changes follow from here."""

    epoch: bytes
    heads: dict[LogName, Head]
    forks: dict[LogName, Fork]
    inboxes: dict[str, InboxCounts]
    agents: dict[str, dict[NodeKey, Registration]]
    policy: Policy
    local: LocalTrust
    sightings: dict[NodeKey, tuple[int, list[str]]]
    replicated: dict[LogName, int]


class Ledger:
    def __init__(
        self,
        db: sqlite3.Connection,
        card: Card,
        local: LocalTrust,
        save_local: Callable[[LocalTrust], None],
        wall_ms: Callable[[], int],
    ) -> None:
        self.db = db
        self._card = card
        self._save_local = save_local
        self._wall_ms = wall_ms
        self._load(local)
        self._told_policy, self._told_local = self.standing.policy, local
        self._loaded = True
        self._opened = False

    def open(self) -> Snapshot:
        """Judge again whatever changed while the node was down, and describe the result."""
        self.db.execute("INSERT OR IGNORE INTO meta VALUES ('epoch', ?)", (os.urandom(8),))
        (result,), _ = self.commit([lambda _: None])
        if isinstance(result, MeshnodeError):
            raise StorageError(f"The store cannot be opened: {result}")
        self._opened = True
        logs = self.logs.by_name.values()
        sightings = self.db.execute("SELECT node, seen_at_ms, addresses FROM sightings")
        return Snapshot(
            epoch=self.db.execute("SELECT value FROM meta WHERE name = 'epoch'").fetchone()[0],
            heads={each.name: each.head for each in logs if each.head.position},
            forks={each.name: each.fork for each in logs if each.fork},
            inboxes=self.views.inboxes.counts(),
            agents=self.views.agents.everyone(),
            policy=self.standing.policy,
            local=self.standing.local,
            sightings={node: (seen, addresses.split()) for node, seen, addresses in sightings},
            replicated=dict(self.db.execute("SELECT log, position FROM replicated")),
        )

    def commit(self, jobs: Sequence[Job]) -> tuple[list[object], Changes]:
        """Each job's result, or its error. If the commit fails, all fail and nothing changed."""
        try:
            if not self._loaded:
                self._load(self.standing.local)
                self._loaded = True
            changes = self.entries.changes = Changes()
            self.entries.now_ms = self._wall_ms()
            written = self.db.total_changes
            self.db.execute("BEGIN IMMEDIATE")
            self._settle()
            results = [self._run(job) for job in jobs]
            self.views.flush(changes)
            if self._opened:
                changes.reissues = self._reissues.take()
            self.db.execute("COMMIT")
            changes.wrote = self.db.total_changes != written
        except sqlite3.Error as fault:
            return self._abandon(len(jobs), explain(fault))
        except Exception as fault:
            log.exception("a commit failed")
            return self._abandon(len(jobs), f"an internal error, {fault!r}. See the node's log.")
        if self.standing.policy is not self._told_policy:
            if self.standing.policy != self._told_policy:
                changes.policy = self.standing.policy
            self._told_policy = self.standing.policy
        if self.standing.local is not self._told_local:
            changes.local = self._told_local = self.standing.local
        return results, changes

    def set_local(self, local: LocalTrust) -> None:
        """Called from a job, so that no entry comes between a cut and its change."""
        try:
            self._save_local(local)
        except OSError as fault:
            raise StorageError(
                f"The change could not be saved: {fault}. Check the disk's space and permissions."
            ) from None
        self.standing.local, self.standing.stale = local, True

    def expire(self) -> int | None:
        return self.views.inboxes.expire(self.entries.now_ms, self.entries.changes)

    def note_sightings(self, sightings: Iterable[tuple[NodeKey, int, Iterable[str]]]) -> None:
        rows = [(node, seen_ms, " ".join(addresses)) for node, seen_ms, addresses in sightings]
        self.db.executemany("REPLACE INTO sightings VALUES (?, ?, ?)", rows)

    def note_replicated(self, positions: Iterable[tuple[LogName, int]]) -> None:
        self.db.executemany("REPLACE INTO replicated VALUES (?, ?)", positions)

    def _run(self, job: Job) -> object:
        try:
            result = job(self)
        except MeshnodeError as refusal:
            return refusal
        self._settle()
        return result

    def _settle(self) -> None:
        if self.standing.stale:
            for doubted, position in self.standing.refresh():
                self.entries.judge_again(doubted, position)

    def _abandon(self, jobs: int, cause: str) -> tuple[list[object], Changes]:
        self._loaded = False  # what is kept in memory has run ahead of the disk
        with suppress(sqlite3.Error):
            self.db.rollback()
        return [StorageError(cause)] * jobs, Changes(failure=cause)

    def _load(self, local: LocalTrust) -> None:
        self.logs = Logs(self.db)
        self.standing = Standing(self.db, self.logs, self._card, local)
        self.views = Views(self.db, self.logs, self._card.key)
        self._reissues = Reissues(self.db, self.logs, self._card.key)
        self.entries = Entries(self.db, self.logs, self.standing, self.views)
