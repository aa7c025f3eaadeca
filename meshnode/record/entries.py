"""Writes entries: new ones, late bodies, and new verdicts on old ones.

A verdict is "admitted" (visible) or "held" (stored, but hidden because a rule refuses the entry).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from meshnode.model import limits
from meshnode.model.entries import PUBLIC_NAMESPACES
from meshnode.model.errors import InvalidError
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.record import views
from meshnode.record.integrity import (
    BODY,
    BODY_BYTES,
    DAMAGED,
    HEADER,
    Flaw,
    Part,
    checksum,
    intact_header,
    matches_hash,
)
from meshnode.record.kinds import Admitted, Transaction
from meshnode.record.logs import Log
from meshnode.record.policy_tracker import PolicyTracker
from meshnode.record.repair.damage import DamageRepair
from meshnode.record.sqlite import slots
from meshnode.record.sqlite.database import Row, insert
from meshnode.replication.chain import Batch, Fork
from meshnode.replication.effects import NO_BODY, Applied
from meshnode.trust.admission import UNKNOWN_KIND, UNPROVEN, Judge, header_fault
from meshnode.trust.records import MEMBERSHIP_KINDS
from meshnode.trust.terms import Head
from meshnode.wire.v1.link_pb2 import Body, Span
from meshnode.wire.v1.log_pb2 import Header

_PAGE_ROWS = 64
"""How many entries are judged at a time. This limits memory, since their bodies are read too."""


def is_servable(header: Header, held: bool) -> bool:
    """Whether a body may be sent to peers. A held entry's body must be in a public namespace."""
    return not held or header.namespace in PUBLIC_NAMESPACES


class EntryWriter:
    def __init__(self, tx: Transaction, trust: PolicyTracker, damage: DamageRepair) -> None:
        self._tx = tx
        self._db = tx.db
        self._logs = tx.logs
        self._trust = trust
        self._slotted = {number for number, kind in tx.kinds.items() if kind.in_slot}
        self._damage = damage
        self._held_bytes: dict[NodeKey, int] = {}

    def append(self, batch: Batch) -> Applied:
        """Store a batch's new entries. Known ones are compared, and may supply missing bodies."""
        head = self._logs.head(batch.log)
        if batch.first > head.position + 1:
            return Applied(head, chained=False)
        if not self._agrees(batch) and (refusal := self._examine(batch)):
            return refusal
        log = self._logs.ensure(batch.log)
        verdicts = self._revisit(log, batch) if batch.first <= head.position else []
        servable = None
        missing: list[tuple[int, str]] = []
        if batch.last > head.position:
            new = batch.after(head.position)
            reasons, missing = self._insert(log, new)
            verdicts += reasons
            servable = new
            if any(reasons):
                rows = zip(new.fields, new.bodies, reasons, strict=True)
                bodies = [body if is_servable(h, bool(why)) else b"" for h, body, why in rows]
                servable = replace(new, bodies=bodies)
        spans = _spans(batch.first, verdicts)
        admitted, refused = [s for s in spans if not s.reason], [s for s in spans if s.reason]
        return Applied(log.head, True, admitted, refused, servable, missing)

    def add_bodies(self, peer: NodeKey, bodies: Iterable[Body]) -> bool:
        """Store missing bodies from a peer. Returns whether every one matched its header."""
        all_taken = True
        for body in bodies:
            log = self._logs.by_name.get(LogName(body.log))
            if log is None or not 0 < body.position <= log.head.position:
                continue
            key = log.base + body.position
            sql = f"SELECT {HEADER} FROM entries WHERE key = ? AND body IS NULL AND erased IS NULL"
            for stored in self._db.execute(sql + " AND held IS NULL", (key,)).fetchall():
                if (header := intact_header(key, *stored)) is None:
                    self._set_aside(log, key, Part.HEADER)
                elif not body.content:
                    kind = self._tx.kinds.get(header.kind)
                    if kind and kind.is_gone_at_peer(self._tx, key, header, body.erased):
                        row = (key, peer)
                        self._db.execute("INSERT OR IGNORE INTO erased_at VALUES (?, ?)", row)
                elif len(body.content) <= limits.BODY_BYTES and matches_hash(header, body.content):
                    self._fill(log, key, header, body.content)
                else:
                    all_taken = False
        return all_taken

    def add_fork(self, fork: Fork) -> None:
        if self._logs.add_fork(fork):
            self._trust.rejudge(self._logs.by_name[fork.log], fork.position)
            self._tx.changes.forks.append(fork)

    def replace_branch(self, batch: Batch) -> Applied | None:
        """Replace the stored branch of a forked log with the batch's, whose hash is in a cut.

        Changes nothing and returns None if the stored branch has admitted entries or matches a cut.
        """
        log = self._logs.by_name.get(batch.log)
        if log is None or log.fork is None or log.fork.position != batch.first:
            return None
        if self._logs.hash_at(log.name, batch.first - 1) != batch.previous:
            return None
        span = (log.base + batch.first, log.keys[1])
        sql = "SELECT 1 FROM entries WHERE key BETWEEN ? AND ? AND held IS NULL LIMIT 1"
        if self._trust.is_proven_past(log, batch.first) or self._db.execute(sql, span).fetchone():
            return None
        labels: dict[int, tuple[bytes, bytes]] = {}
        by_entry = ["seals", "membership", "damaged", "erased_at"]
        for tables in self._tx.loaded.values():
            labels |= tables.on_orphaned(*span)
            by_entry += tables.by_entry
        keys = self._db.execute("SELECT key FROM entries WHERE key BETWEEN ? AND ?", span)
        self._db.executemany(
            f"INSERT INTO orphans SELECT key, header, {BODY}, ?, ? FROM entries WHERE key = ?",
            [(*labels.get(key, (None, None)), key) for (key,) in keys],
        )
        sql = "SELECT entry FROM placed WHERE entry BETWEEN ? AND ?"
        slots.release(self._db, [entry for (entry,) in self._db.execute(sql, span).fetchall()])
        self._db.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", span)
        for table in by_entry:
            self._db.execute(f"DELETE FROM {table} WHERE entry BETWEEN ? AND ?", span)
        log.head = Head(batch.first - 1, batch.previous)
        self._trust.rejudge(log)
        applied = self.append(batch)
        self._tx.changes.bodies_gained = True
        self._damage.inspect(log, batch.first, batch.last)
        return applied

    def judge_again(self, log: Log, everything_from: int) -> None:
        """Judge again a log's held entries, and all of its entries from a position on."""
        columns = f"SELECT key, {HEADER}, held, erased, {BODY} FROM entries"
        boundary = log.base + min(everything_from, log.head.position + 1)
        for source, after, end in (
            (f"{columns} INDEXED BY entries_held WHERE held IS NOT NULL AND", log.base, boundary),
            (f"{columns} WHERE", boundary - 1, log.base + log.head.position + 1),
        ):
            sql = f"{source} key > ? AND key < ? ORDER BY key LIMIT {_PAGE_ROWS}"
            while rows := self._db.execute(sql, (after, end)).fetchall():
                self._judge_page(log, rows)
                after = rows[-1][0]
        self._held_bytes.pop(origin_of(log.name), None)

    def _admit(
        self, judge: Judge, log: Log, key: int, header: Header, body: bytes
    ) -> Admitted | str:
        """The entry with its body decoded, or the reason why it is held."""
        if reason := judge.refusal(header, key - log.base):
            return reason
        if not body:
            return Admitted(key, header, body)
        kind = header.kind
        try:
            content: Any = self._tx.kinds[kind].decode(log, header, body)
        except InvalidError as fault:
            return f"malformed: {fault}"
        if kind in MEMBERSHIP_KINDS and content.needs > judge.role_at(key - log.base):
            return "only a root can make or unmake an admin"
        return Admitted(key, header, body, content)

    def _agrees(self, batch: Batch) -> bool:
        """Whether the batch continues the stored chain, or repeats a part of it."""
        if self._logs.hash_at(batch.log, batch.first - 1) != batch.previous:
            return False
        log = self._logs.by_name.get(batch.log)
        if log is None or batch.first > log.head.position:
            return True
        shared = batch.headers[: log.head.position + 1 - batch.first]
        return self._logs.headers(log, batch.first, batch.last) == list(shared)

    def _examine(self, batch: Batch) -> Applied | None:
        """Note any damage or fork. Returns the refusal, or None if the batch agrees after all."""
        log = self._logs.by_name.get(batch.log)
        if log is None:
            return Applied(self._logs.head(batch.log), chained=False)
        self._damage.inspect(log, batch.first - 1, batch.last)
        if self._agrees(batch):
            return None
        stored = self._logs.headers(log, batch.first, batch.last)
        pairs = enumerate(zip(stored, batch.headers, strict=False), batch.first)
        if parted := next((position for position, (a, b) in pairs if a != b), None):
            mine = self._logs.batch_from(log, parted)
            if mine.is_authentic and (fork := Fork.between(mine, batch)):
                self.add_fork(fork)
        return Applied(log.head, chained=False, damaged=self._damage.breaks_chain(log))

    def _insert(self, log: Log, batch: Batch) -> tuple[list[str | None], list[tuple[int, str]]]:
        """Store new entries. Returns why each does not count for a quorum (None if it does), and
        the position and namespace of each body to ask for.
        """
        judge = self._trust.judge(log)
        rows: list[Row] = []
        admitted: list[Admitted] = []
        reasons: list[str | None] = []
        membership: list[tuple[int, Header]] = []
        slotted: list[tuple[int, bytes]] = []
        refused: list[tuple[int, Header]] = []
        key = log.base + batch.first
        for raw, header, body in zip(batch.headers, batch.fields, batch.bodies, strict=True):
            verdict = self._admit(judge, log, key, header, body)
            if isinstance(verdict, str):
                held, kept = verdict, self._within_budget(log, body)
                reasons.append(verdict)
                refused.append((key, header))
            else:
                held, kept = None, body or None
                admitted.append(verdict)
                reasons.append(None if body or not header.body_hash else NO_BODY)
            kind = header.kind
            if kind in MEMBERSHIP_KINDS:
                membership.append((key, header))
            elif kept and kind in self._slotted:
                slotted.append((key, kept))
                kept = slots.IN_SLOT
            rows.append((key, raw, checksum(key, raw), held, kept))
            key += 1
        slots.place(self._db, slotted)
        insert(self._db, "entries (key, header, checksum, held, body)", rows)
        for key, header in refused:
            views.on_held(self._tx, key, header)
        for key, header in membership:
            if self._logs.note_membership(key, header):
                self._trust.on_membership(log)
        self._logs.seal(log, batch)
        self._trust.on_grown(log, batch.first - 1)
        missing = views.add(self._tx, log, admitted)
        if admitted:
            self._tx.changes.clocks.append(admitted[-1].header.clock)
        return reasons, [(each.entry - log.base, each.header.namespace) for each in missing]

    def _revisit(self, log: Log, batch: Batch) -> list[str | None]:
        """Take missing bodies from a batch's known entries. Returns reasons as `_insert` does."""
        sql = f"SELECT key, held, erased, {BODY} FROM entries WHERE key BETWEEN ? AND ?"
        rows = self._db.execute(sql, (log.base + batch.first, log.base + batch.last)).fetchall()
        reasons = []
        for (key, held, erased, stored), header, body in zip(
            rows, batch.fields, batch.bodies, strict=False
        ):
            intact = matches_hash(header, stored)
            if not intact:
                self._damage.inspect(log, key - log.base, key - log.base)
            if held is None and header.body_hash and not (stored and intact):
                held = self._fill(log, key, header, body) if body and not erased else NO_BODY
            reasons.append(held)
        return reasons

    def _fill(self, log: Log, key: int, header: Header, body: bytes) -> str | None:
        """Store an admitted entry's missing body. Returns a reason if that makes the entry held."""
        views.retract(self._tx, log, key, header, b"")
        verdict = self._admit(self._trust.judge(log), log, key, header, body)
        held = verdict if isinstance(verdict, str) else None
        kept = self._within_budget(log, body) if held else body
        self._set_body(key, header, held, kept)
        self._damage.on_body(key)
        self._tx.changes.bodies_gained = True
        if isinstance(verdict, Admitted):
            views.add(self._tx, log, [verdict])
        else:
            views.on_held(self._tx, key, header)
        if self._logs.note_membership(key, header):
            self._trust.on_membership(log)
        return held

    def _set_body(self, key: int, header: Header, held: str | None, body: bytes | None) -> None:
        if body and header.kind in self._slotted:
            slots.release(self._db, [key])
            slots.place(self._db, [(key, body)])
            body = slots.IN_SLOT
        self._db.execute("UPDATE entries SET held = ?, body = ? WHERE key = ?", (held, body, key))

    def _judge_page(self, log: Log, rows: Sequence[Row]) -> None:
        judge = self._trust.judge(log)
        released = []
        for key, raw, stored_checksum, was, erased, body in rows:
            if (header := intact_header(key, raw, stored_checksum)) is None:
                self._set_aside(log, key, Part.HEADER)
                continue
            if not matches_hash(header, body):
                self._set_aside(log, key, Part.BODY)
                body = None
            body = body or b""
            verdict = self._admit(judge, log, key, header, body)
            held = verdict if isinstance(verdict, str) else None
            if held == was or (was is None and held == UNPROVEN):
                continue
            self._db.execute("UPDATE entries SET held = ? WHERE key = ?", (held, key))
            kind = self._tx.kinds.get(header.kind)
            if body and header.kind in self._slotted and str(was).startswith(UNKNOWN_KIND):
                self._set_body(key, header, held, body)  # It was stored without a slot.
            if was is None:
                views.retract(self._tx, log, key, header, body)
            elif (
                kind and isinstance(verdict, Admitted) and (kind.applies_without_body or not erased)
            ):
                verdict.erased = bool(erased)
                released.append(verdict)
                kind.on_released(self._tx, key)
                self._tx.changes.bodies_wanted |= bool(header.body_hash and not (body or erased))
            elif was == DAMAGED and not header_fault(kind, header):
                # It may have kept its effect while it was damaged and could not be judged.
                views.retract(self._tx, log, key, header, b"")
            if held:
                views.on_held(self._tx, key, header)
        self._tx.changes.bodies_gained |= bool(released)
        views.add(self._tx, log, released)

    def _set_aside(self, log: Log, key: int, part: Part) -> None:
        self._damage.set_aside(log, Flaw(key - log.base, part))

    def _within_budget(self, log: Log, body: bytes) -> bytes | None:
        """A held entry's body, or None if over its origin's quota. Admission fetches it again."""
        origin = origin_of(log.name)
        if origin not in self._held_bytes:
            sql = f"""SELECT total({BODY_BYTES}) FROM entries INDEXED BY entries_held
                      WHERE held IS NOT NULL AND key BETWEEN ? AND ?"""
            sizes = (
                self._db.execute(sql, each.keys).fetchone()[0]
                for each in self._logs.by_origin[origin]
            )
            self._held_bytes[origin] = int(sum(sizes))
        if not body or self._held_bytes[origin] + len(body) > limits.HELD_BODY_BYTES:
            return None
        self._held_bytes[origin] += len(body)
        return body


def _spans(first: int, reasons: Iterable[str | None]) -> list[Span]:
    """Runs of consecutive positions with the same reason."""
    spans = []
    for reason, run in groupby(reasons):
        last = first + len(list(run)) - 1
        spans.append(Span(first=first, last=last, reason=reason))
        first = last + 1
    return spans
