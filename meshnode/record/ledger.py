"""The store's one writer: runs a group of jobs in one transaction, and syncs once."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from meshnode.model import limits
from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.record import trusted_clock
from meshnode.record.changes import Cache, Changes
from meshnode.record.entries import EntryWriter
from meshnode.record.kinds import Registry, Transaction
from meshnode.record.logs import Logs
from meshnode.record.policy_tracker import PolicyTracker
from meshnode.record.reissues import Reissues
from meshnode.record.repair.damage import DamageRepair
from meshnode.record.repair.rebuild import replay
from meshnode.record.sqlite import database
from meshnode.record.sqlite.reserve import Need
from meshnode.record.trust_copy import keep_copy
from meshnode.replication.chain import Batch, Fork
from meshnode.replication.effects import Applied
from meshnode.trust.admission import header_fault
from meshnode.trust.cards import Card
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.trust.records import MEMBERSHIP_KINDS
from meshnode.trust.terms import Head
from meshnode.wire.v1.log_pb2 import Header

Job = Callable[["Ledger"], object]
"""Work for a commit. It may raise a MeshnodeError, but only before it has changed anything.

It is run again if the commit of its group fails, so it must have no effect outside the ledger.
"""

ROUTINE_BYTES = 8 * limits.KIB
"""The largest batch that may be committed on the event loop."""


@dataclass(slots=True)
class Append:
    batch: Batch
    is_own: bool = False
    """Whether this process has just written the batch, as opposed to receiving it from a peer."""

    def __call__(self, ledger: "Ledger") -> Applied:
        return ledger.entries.append(self.batch)


@dataclass(frozen=True, slots=True)
class ReserveJob:
    """A job that may use the reserved disk space when the disk is full."""

    job: Job
    need: Need

    def __call__(self, ledger: "Ledger") -> object:
        return self.job(ledger)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The state of the store when it was opened. Each commit's `Changes` says what has changed."""

    epoch: bytes
    """A random id that changes at a rebuild or restore, which makes older cursors invalid."""
    heads: dict[LogName, Head]
    forks: dict[LogName, Fork]
    policy: Policy
    local: LocalTrust
    sightings: dict[NodeKey, tuple[int, list[str]]]
    """When each peer was last seen, in milliseconds since 1970, and the addresses that it gave."""
    replicated: dict[LogName, int]
    """How far each of this node's logs is known to have met the default quorum."""
    caches: dict[type[Cache], Cache]
    registry: Registry


class Ledger(Transaction):
    """Commits jobs. Each job receives it, and reaches a feature's tables with `tables`."""

    def __init__(
        self,
        db: sqlite3.Connection,
        registry: Registry,
        card: Card,
        local: LocalTrust,
        save_local: Callable[[LocalTrust], None],
        wall_ms: Callable[[], int] = lambda: time.time_ns() // 1_000_000,
    ) -> None:
        super().__init__(db, card.key, registry.kinds)
        database.migrate_features(db, registry.steps)
        self._registry = registry
        self._card = card
        self._save_local = save_local
        self._wall_ms = wall_ms
        self._load(local)
        self._last_policy, self._last_local = self.trust.policy, local
        """The policy and the local trust as the last successful commit left them."""
        self.fault: Exception | None = None
        """The error of the last commit, or None if it succeeded."""
        self.is_current = True
        """False after a failed commit, when the state in memory must be loaded again."""
        self._opened = False
        self._damage_reported = False
        self._erased_in_wal = True  # The last process may have died before it truncated the WAL.
        self._truncate_wal = False

    def open(self) -> Snapshot:
        """Update the verdicts for what changed while the node was down, and return the state."""
        self.db.execute("INSERT OR IGNORE INTO meta VALUES ('epoch', ?)", (os.urandom(8),))
        (result,), _ = self.commit([lambda _: self._damage.inspect_at_start()])
        if isinstance(result, MeshnodeError):
            raise StorageError(f"The store cannot be opened: {result}") from self.fault
        self._opened = True
        for tables in self.loaded.values():
            tables.fill_caches()
        logs = self.logs.by_name.values()
        sightings = self.db.execute("SELECT node, seen_at_ms, addresses FROM sightings")
        return Snapshot(
            epoch=self.db.execute("SELECT value FROM meta WHERE name = 'epoch'").fetchone()[0],
            heads={each.name: each.head for each in logs if each.head.position},
            forks={each.name: each.fork for each in logs if each.fork},
            policy=self.trust.policy,
            local=self.trust.local,
            sightings={node: (seen, addresses.split()) for node, seen, addresses in sightings},
            replicated=dict(self.db.execute("SELECT log, position FROM replicated")),
            caches=self.caches,
            registry=self._registry,
        )

    def commit(self, jobs: Sequence[Job]) -> tuple[list[object], Changes]:
        """Each job's result, or its error. If the commit fails, all fail and nothing changed."""
        self.fault, is_saved = None, False
        try:
            if not self.is_current:
                self._load(self._last_local)
                self.is_current = True
            changes = self.changes = Changes()
            self.now_ms = self._wall_ms()
            written = self.db.total_changes
            self.db.execute("BEGIN IMMEDIATE")
            self._update_verdicts()
            results = [self._run(job) for job in jobs]
            self.flush()
            if self._opened:
                changes.reissues = self.reissues.take() or self._entries_due()
                if changes.damage_changed or not self._damage_reported:
                    changes.damaged_logs = self._damage.wanted()
            if self.trust.local is not self._last_local:
                # Save trust.json first. After a crash here, the next start takes the newer file.
                self._save_local(self.trust.local)
                is_saved = True
            self.db.execute("COMMIT")
            self._damage_reported = self._opened
            changes.wrote = self.db.total_changes != written
        except Exception as fault:
            self._abandon(fault, is_saved)
            cause = _cause_of(fault)
            return [StorageError(cause)] * len(jobs), Changes(failure=cause)
        self._erased_in_wal |= changes.erased
        if self._truncate_wal:
            self._truncate_wal, self._erased_in_wal = False, not database.truncate_wal(self.db)
        changes.text_to_erase = self._erased_in_wal
        if self.trust.policy is not self._last_policy:
            if self.trust.policy != self._last_policy:
                changes.policy = self.trust.policy
            self._last_policy = self.trust.policy
        if self.trust.local is not self._last_local:
            changes.local = self._last_local = self.trust.local
        return results, changes

    def check_can_commit(self) -> None:
        """Call it after a failed commit. It raises if a bug would fail even an empty commit."""
        try:
            self._load(self._last_local)
            self.changes = Changes()
            self.db.execute("BEGIN IMMEDIATE")
            self._update_verdicts()
            self.flush()
        except sqlite3.Error:
            pass  # The disk may recover.
        finally:
            with suppress(sqlite3.Error):
                self.db.rollback()

    def is_routine(self, batch: Batch) -> bool:
        """Whether the batch's commit is sure to be quick enough to run on the event loop.

        The batch must be small, continue its log, change no verdict, and be of one routine kind.
        """
        try:
            (number,) = {header.kind for header in batch.fields}
            return (
                self.is_current
                and not self.trust.stale
                and batch.size <= ROUTINE_BYTES
                and self.logs.head(batch.log) == Head(batch.first - 1, batch.previous)
                and not self.trust.meets_cut(batch.log, batch.first, batch.last)
                and self.kinds[number].is_routine(self, batch.fields)
            )
        except Exception:
            return False  # It has several kinds or an unknown one, or its commit will fail too.

    def need_of(self, job: Job) -> Need:
        """A peer's batch may use the disk's reserve only for an admin's grant or revocation."""
        if not isinstance(job, Append):
            return job.need if isinstance(job, ReserveJob) else Need.ORDINARY
        admin = self._last_policy.peers.get(origin_of(job.batch.log))
        governs = admin and admin.role and any(h.kind in MEMBERSHIP_KINDS for h in job.batch.fields)
        return self._registry.need_of(job.batch.fields) if job.is_own or governs else Need.ORDINARY

    def set_local(self, local: LocalTrust) -> None:
        """Change local trust. Read any new cut in the same job, so that no log grows in between."""
        keep_copy(self.db, local, self.trust.local)
        self.trust.local, self.trust.stale = local, True

    def write_note(self, name: str, content: bytes) -> None:
        """Keep a small value, which `Store.read_note` returns."""
        database.write_note(self.db, name, content)

    def stamp(self, now_ms: int) -> int:
        """The time to count a wait from. It is later than `now_ms` if the clock has jumped back."""
        return trusted_clock.stamp(self.db, now_ms)

    def surely_past(self, time_ms: int) -> int:
        """`time_ms`, or an earlier time if the clock may have jumped ahead by mistake."""
        return trusted_clock.surely_past(self.db, time_ms)

    def inspect(self, name: LogName, first: int, last: int) -> None:
        """Check these positions for damage, and set aside what is damaged."""
        if stored := self.logs.by_name.get(name):
            self._damage.inspect(stored, first, last)

    def repair(self, batch: Batch) -> Applied | None:
        """Repair a log from a peer's batch. If its seal is past the head, append the batch too."""
        self._damage.repair(batch)
        stored = self.logs.by_name.get(batch.log)
        if not stored or batch.last <= stored.head.position:
            return None
        if not self._damage.breaks_chain(stored):
            return None
        applied = self.entries.append(batch)
        self._damage.repair(batch)
        return applied if applied.chained else None

    def erase_due(self, retention_ms: int | None, ahead_ms: int = 0) -> int:
        """Like `erase`, but it allows for a clock that has jumped, or is ahead of the peers'."""
        timestamps = (each for tables in self._registry.tables for each in tables.timestamps)
        age_ms = trusted_clock.note_time(self.db, self.now_ms, retention_ms, timestamps)
        return 0 if age_ms is None else self.erase(age_ms + ahead_ms)

    def erase(self, retention_ms: int | None) -> int:
        """One step of retention. Repeat it until it returns 0.

        The last step clears erased text out of the write-ahead log. With None it does only that.
        """
        count = 0
        if retention_ms is not None:
            count = sum(each.erase_due(self.now_ms - retention_ms) for each in self.loaded.values())
            self.changes.erased |= bool(count)
        self._truncate_wal = (self._erased_in_wal or self.changes.erased) and not count
        return count

    def touch(self) -> None:
        """A small write, to learn whether the disk takes writes again."""
        self.db.execute("REPLACE INTO meta VALUES ('touched_at_ms', ?)", (self.now_ms,))

    def rebuild(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Make the views anew, while nobody reads. `advance` is told of each entry twice."""
        db = self.db
        for tables in self.loaded.values():
            tables.before_rebuild()
        for table in ("judged", "missing", *(t for e in self._registry.tables for t in e.derived)):
            db.execute(f"DELETE FROM {table}")
        self._load(self.trust.local)
        for stored in self.logs.by_name.values():
            self._damage.inspect(stored, 1, stored.head.position)
            advance(stored.head.position)
        db.execute("DELETE FROM missing")
        # A damaged entry cannot be replayed, so its rows stay.
        damaged = "SELECT entry FROM damaged WHERE part != 'signature'"
        for tables in self.loaded.values():
            for table in tables.by_entry:
                db.execute(f"DELETE FROM {table} WHERE entry NOT IN ({damaged})")
            tables.before_replay()
        self._load(self.trust.local)
        replay(self, advance)
        for tables in self.loaded.values():
            tables.after_replay()
        self._load(self.trust.local)
        for stored in self.logs.by_name.values():
            self.trust.rejudge(stored, 1)
        if not database.is_restored(db):  # Otherwise the new epoch would look like a restore.
            db.execute("DELETE FROM meta WHERE name = 'trusted_epoch'")
        database.renew_epoch(db)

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
        self._update_verdicts()
        return result

    def _update_verdicts(self) -> None:
        if self.trust.stale:
            for log, position in self.trust.refresh():
                self.entries.judge_again(log, position)

    def _entries_due(self) -> list[tuple[Header, bytes]]:
        """One batch for this node to append. A header made from a damaged row is left out."""
        due = next(filter(None, (tables.entries_due() for tables in self.loaded.values())), ())
        return [(h, body) for h, body in due if not header_fault(self.kinds[h.kind], h)]

    def _abandon(self, fault: Exception, is_saved: bool) -> None:
        self.fault = fault
        self.is_current = False
        with suppress(sqlite3.Error):
            self.db.rollback()
        if is_saved:
            with suppress(OSError):
                self._save_local(self._last_local)

    def _load(self, local: LocalTrust) -> None:
        self.logs = Logs(self.db)
        self.trust = PolicyTracker(self.db, self.logs, self._card, local, self._registry)
        self.loaded.clear()
        for tables in self._registry.tables:
            self.tables(tables)
        self.reissues = Reissues(self.db, self.logs, self.me)
        self._damage = DamageRepair(self, self.trust)
        self.entries = EntryWriter(self, self.trust, self._damage)


def _cause_of(fault: Exception) -> str:
    if isinstance(fault, sqlite3.Error):
        return database.explain(fault)
    if isinstance(fault, OSError):
        return f"The change could not be saved: {fault}. Check the disk's space and permissions."
    return f"an internal error, {fault!r}. See the node's log."
