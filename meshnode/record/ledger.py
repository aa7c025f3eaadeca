"""The store's one writer: runs a group of jobs in one transaction, and syncs once."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from meshnode.features.interests import tables as interests
from meshnode.features.mail.tables.ids import maybe_known
from meshnode.features.mail.tables.notes import put_notes_back, set_notes_aside
from meshnode.features.mail.tables.retention import (
    erase_damaged_copies,
    erase_forked_copies,
    erase_settled,
)
from meshnode.model import limits
from meshnode.model.entries import MEMBERSHIP_KINDS
from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.model.interests import StoredInterest
from meshnode.model.mail import InboxCounts
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.record.changes import Changes, Registration
from meshnode.record.entries import EntryWriter
from meshnode.record.logs import Logs
from meshnode.record.policy_tracker import PolicyTracker
from meshnode.record.reissues import Reissues
from meshnode.record.repair.damage import DamageRepair
from meshnode.record.repair.rebuild import DERIVED_TABLES, keep_only_damaged, refill
from meshnode.record.sqlite.database import explain, renew_epoch, truncate_wal
from meshnode.record.sqlite.reserve import Need, need_of
from meshnode.record.trust_copy import keep_copy
from meshnode.record.views import Views
from meshnode.replication.chain import Batch, Fork
from meshnode.replication.effects import Applied
from meshnode.trust.cards import Card
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.trust.terms import Head
from meshnode.wire.v1.log_pb2 import KIND_MESSAGE

Job = Callable[["Ledger"], object]
"""It may refuse with a MeshnodeError, but only before it has changed anything.

It is run again if the commit of its group fails, so it must have no effect outside the ledger.
"""

ROUTINE_BYTES = 8 * limits.KIB


@dataclass(slots=True)
class Append:
    """The job of storing a batch."""

    batch: Batch
    is_own: bool = False
    """This process has just written it."""

    def __call__(self, ledger: "Ledger") -> Applied:
        return ledger.entries.append(self.batch)


@dataclass(frozen=True, slots=True)
class Remedy:
    """A job that may use the reserve when the disk is full."""

    job: Job
    need: Need

    def __call__(self, ledger: "Ledger") -> object:
        return self.job(ledger)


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
    paused: set[str]
    interests: list[StoredInterest]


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
        self.states: dict[str, str] = {}
        """Of this node's agents that are not offline. Another thread may keep it current."""
        self._load(local)
        self._told_policy, self._told_local = self.standing.policy, local
        self.fault: Exception | None = None
        """What the last commit failed with, if it did."""
        self._loaded = True
        self._opened = False
        self._damage_told = False
        self._erased_in_wal = True  # the last process may have died before it scrubbed
        self._scrub_wal = False

    def open(self) -> Snapshot:
        """Judge again whatever changed while the node was down, and describe the result."""
        self.db.execute("INSERT OR IGNORE INTO meta VALUES ('epoch', ?)", (os.urandom(8),))
        (result,), _ = self.commit([Ledger._inspect_vitals])
        if isinstance(result, MeshnodeError):
            raise StorageError(f"The store cannot be opened: {result}") from self.fault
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
            paused={agent for (agent,) in self.db.execute("SELECT agent FROM pauses")},
            interests=interests.every(self.db),
        )

    def commit(self, jobs: Sequence[Job]) -> tuple[list[object], Changes]:
        """Each job's result, or its error. If the commit fails, all fail and nothing changed."""
        self.fault, is_saved = None, False
        try:
            if not self._loaded:
                self._load(self._told_local)
                self._loaded = True
            changes = self.entries.changes = Changes()
            self.entries.now_ms = self._wall_ms()
            written = self.db.total_changes
            self.db.execute("BEGIN IMMEDIATE")
            self._settle()
            results = [self._run(job) for job in jobs]
            self.views.flush(changes)
            interests.enqueue(self.db, changes.memories)
            if self._opened:
                changes.reissues = self.reissues.take() or self.views.tombstones.take_due(
                    self.entries.now_ms
                )
                if changes.damage_changed or not self._damage_told:
                    changes.damaged_logs = self._damage.wanted()
            if self.standing.local is not self._told_local:
                # The file comes first, since the next start takes over a file that is newer.
                self._save_local(self.standing.local)
                is_saved = True
            self.db.execute("COMMIT")
            self._damage_told = self._opened
            changes.wrote = self.db.total_changes != written
        except Exception as fault:
            self._abandon(fault, is_saved)
            cause = _cause_of(fault)
            return [StorageError(cause)] * len(jobs), Changes(failure=cause)
        self._erased_in_wal |= changes.erased
        if self._scrub_wal:
            self._scrub_wal, self._erased_in_wal = False, not truncate_wal(self.db)
        changes.text_to_erase = self._erased_in_wal
        if self.standing.policy is not self._told_policy:
            if self.standing.policy != self._told_policy:
                changes.policy = self.standing.policy
            self._told_policy = self.standing.policy
        if self.standing.local is not self._told_local:
            changes.local = self._told_local = self.standing.local
        return results, changes

    def check_sound(self) -> None:
        """After a failed commit. Raises if every commit would fail, whatever its jobs."""
        try:
            self._load(self._told_local)
            self.db.execute("BEGIN IMMEDIATE")
            self._settle()
            self.views.flush(Changes())
        except sqlite3.Error:
            pass  # the disk may recover
        finally:
            with suppress(sqlite3.Error):
                self.db.rollback()

    def is_routine(self, batch: Batch) -> bool:
        """Whether it is a little new mail that continues its log, and has nothing judged again.

        Only then does its size bound its cost. That of an ack or a repeat grows with its history.
        """
        try:
            return (
                self._loaded
                and not self.standing.stale
                and batch.size <= ROUTINE_BYTES
                and self.logs.head(batch.log) == Head(batch.first - 1, batch.previous)
                and all(header.kind == KIND_MESSAGE for header in batch.fields)
                and not self.standing.meets_cut(batch.log, batch.first, batch.last)
                and not maybe_known(self.db, [header.object_id for header in batch.fields])
            )
        except Exception:
            return False  # its commit reports the fault

    def need_of(self, job: Job) -> Need:
        """Of the batches of peers, only those with an admin's grant or revocation are remedies."""
        if not isinstance(job, Append):
            return job.need if isinstance(job, Remedy) else Need.ORDINARY
        admin = self._told_policy.peers.get(origin_of(job.batch.log))
        governs = admin and admin.role and any(h.kind in MEMBERSHIP_KINDS for h in job.batch.fields)
        return need_of(job.batch.fields) if job.is_own or governs else Need.ORDINARY

    def set_local(self, local: LocalTrust) -> None:
        """Called from a job, so that no entry comes between a cut and its change."""
        keep_copy(self.db, local, self.standing.local)
        self.standing.local, self.standing.stale = local, True

    def expire(self) -> int | None:
        return self.views.inboxes.expire(self.entries.now_ms, self.entries.changes)

    def inspect(self, name: LogName, first: int, last: int) -> None:
        """A reader has found fault with these positions."""
        if stored := self.logs.by_name.get(name):
            self._damage.inspect(stored, first, last, self.entries.now_ms, self.entries.changes)

    def mend(self, batch: Batch) -> Applied | None:
        """A peer's signature may lie past this copy's head. Then the log grows to reach it."""
        now_ms, changes = self.entries.now_ms, self.entries.changes
        self._damage.mend(batch, now_ms, changes)
        stored = self.logs.by_name.get(batch.log)
        if not stored or batch.last <= stored.head.position:
            return None
        if not self._damage.breaks_chain(stored):
            return None
        applied = self.entries.append(batch)
        self._damage.mend(batch, now_ms, changes)
        return applied if applied.chained else None

    def erase(self, retention_ms: int | None) -> int:
        """One step of retention, or with None only a scrub. Repeat it until it returns 0."""
        db, tombstones, count = self.db, self.views.tombstones, 0
        if retention_ms is not None:
            before_ms = self.entries.now_ms - retention_ms
            count = erase_settled(db, before_ms)
            count += tombstones.erase_expired(before_ms, self.entries.changes)
            self._erased_in_wal |= bool(
                count or erase_forked_copies(db, self.logs) + erase_damaged_copies(db, before_ms)
            )
        self._scrub_wal = (self._erased_in_wal or self.entries.changes.erased) and not count
        return count

    def touch(self) -> None:
        """A small write, to learn whether the disk takes writes again."""
        self.db.execute("REPLACE INTO meta VALUES ('touched_at_ms', ?)", (self.entries.now_ms,))

    def rebuild(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """A job for a store that nobody is reading. `advance` counts each entry twice."""
        changes, now_ms = self.entries.changes, self.entries.now_ms
        set_notes_aside(self.db)
        for table in DERIVED_TABLES:
            self.db.execute(f"DELETE FROM {table}")
        self._load(self.standing.local)
        for stored in self.logs.by_name.values():
            self._damage.inspect(stored, 1, stored.head.position, now_ms, changes)
            advance(stored.head.position)
        self.db.execute("DELETE FROM missing")
        keep_only_damaged(self.db)
        self._load(self.standing.local)
        refill(self.db, self.logs, self.views, now_ms, advance)
        put_notes_back(self.db)
        self._load(self.standing.local)
        self.entries.changes, self.entries.now_ms = changes, now_ms
        for stored in self.logs.by_name.values():
            self.standing.doubt(stored, 1)
        renew_epoch(self.db)

    def note_sightings(self, sightings: Iterable[tuple[NodeKey, int, Iterable[str]]]) -> None:
        rows = [(node, seen_ms, " ".join(addresses)) for node, seen_ms, addresses in sightings]
        self.db.executemany("REPLACE INTO sightings VALUES (?, ?, ?)", rows)

    def note_replicated(self, positions: Iterable[tuple[LogName, int]]) -> None:
        self.db.executemany("REPLACE INTO replicated VALUES (?, ?)", positions)

    def _inspect_vitals(self) -> None:
        self._damage.inspect_vitals(self.entries.now_ms, self.entries.changes)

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

    def _abandon(self, fault: Exception, is_saved: bool) -> None:
        self.fault = fault
        self._loaded = False  # what is kept in memory has run ahead of the disk
        with suppress(sqlite3.Error):
            self.db.rollback()
        if is_saved:
            with suppress(OSError):
                self._save_local(self._told_local)

    def _load(self, local: LocalTrust) -> None:
        self.logs = Logs(self.db)
        self.standing = PolicyTracker(self.db, self.logs, self._card, local)
        self.views = Views(self.db, self.logs, self._card.key, self.states)
        self.reissues = Reissues(self.db, self.logs, self._card.key)
        self._damage = DamageRepair(self.db, self.logs, self.standing, self.views)
        self.entries = EntryWriter(self.db, self.logs, self.standing, self.views, self._damage)


def _cause_of(fault: Exception) -> str:
    if isinstance(fault, sqlite3.Error):
        return explain(fault)
    if isinstance(fault, OSError):
        return f"The change could not be saved: {fault}. Check the disk's space and permissions."
    return f"an internal error, {fault!r}. See the node's log."
