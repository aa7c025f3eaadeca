"""Writes entries: new ones, late bodies, and new verdicts on old ones."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from meshnode.features.mail.tables.retention import erase_late_copies
from meshnode.model import limits
from meshnode.model.entries import MEMBERSHIP_KINDS, PUBLIC_NAMESPACES, header_fault
from meshnode.model.names import LogName, NodeKey, origin_of, owner_of
from meshnode.record import slots
from meshnode.record.admitted import Admitted, admit
from meshnode.record.changes import Changes
from meshnode.record.logs import Log, Logs
from meshnode.record.policy_tracker import PolicyTracker
from meshnode.record.repair.damage import DamageRepair
from meshnode.record.repair.integrity import (
    BODY,
    BODY_BYTES,
    DAMAGED,
    HEADER,
    Flaw,
    Part,
    checksum,
    is_sound_body,
    sound_header,
)
from meshnode.record.sqlite.database import Row, insert
from meshnode.record.views import Views
from meshnode.replication.chain import Batch, Fork
from meshnode.replication.effects import NO_BODY, Applied
from meshnode.trust.admission import UNPROVEN
from meshnode.trust.terms import Head
from meshnode.wire.v1.link_pb2 import Body, Span
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, KIND_MEMORY, KIND_MESSAGE, Header

_PAGE_ROWS = 64  # with bodies, so this bounds memory

_ACKED = f"""SELECT 1 FROM acks JOIN inboxes ON inboxes.id = inbox
             WHERE acks.id = ? AND agent = ? AND status >= {ACK_STATUS_READ}"""


def is_servable(header: Header, held: bool) -> bool:
    """A held body is not passed on, but the mesh's own records go to everyone."""
    return not held or header.namespace in PUBLIC_NAMESPACES


class EntryWriter:
    """Runs inside the ledger's transaction, which sets `now_ms` and `changes`."""

    def __init__(
        self,
        db: sqlite3.Connection,
        logs: Logs,
        standing: PolicyTracker,
        views: Views,
        damage: DamageRepair,
    ) -> None:
        self._db = db
        self._logs = logs
        self._standing = standing
        self._views = views
        self._damage = damage
        self._held_bytes: dict[NodeKey, int] = {}
        self.now_ms = 0
        self.changes = Changes()

    def append(self, batch: Batch) -> Applied:
        """Store what is new in a batch. What is not new is compared, and may fill in bodies."""
        head = self._logs.head(batch.log)
        if batch.first > head.position + 1:
            return Applied(head, chained=False)
        if not self._agrees(batch) and (refusal := self._examine(batch)):
            return refusal
        log = self._logs.ensure(batch.log)
        verdicts = self._revisit(log, batch) if batch.first <= head.position else []
        servable, missing = None, []
        if batch.last > head.position:
            new = batch.after(head.position)
            reasons = self._insert(log, new)
            verdicts += reasons
            servable = new
            if any(reasons):
                rows = list(zip(range(new.first, new.last + 1), new.fields, reasons, strict=True))
                missing = self._wanted([(at, h) for at, h, why in rows if why is NO_BODY])
                pairs = zip(rows, new.bodies, strict=True)
                servable = replace(
                    new,
                    bodies=[
                        body if is_servable(h, bool(why)) else b"" for (_, h, why), body in pairs
                    ],
                )
        spans = _spans(batch.first, verdicts)
        admitted, refused = [s for s in spans if not s.reason], [s for s in spans if s.reason]
        return Applied(log.head, True, admitted, refused, servable, missing)

    def add_bodies(self, peer: NodeKey, bodies: Iterable[Body]) -> bool:
        """Whether every body matched its header. A peer's "erased" deletes nothing here."""
        all_taken = True
        for body in bodies:
            log = self._logs.by_name.get(LogName(body.log))
            if log is None or not 0 < body.position <= log.head.position:
                continue
            key = log.base + body.position
            sql = f"SELECT {HEADER} FROM entries WHERE key = ? AND body IS NULL AND erased IS NULL"
            for stored in self._db.execute(sql + " AND held IS NULL", (key,)).fetchall():
                if (header := sound_header(key, *stored)) is None:
                    self._set_aside(log, key, Part.HEADER)
                elif not body.content:
                    if body.erased or self._is_past_retention(key, header):
                        self._note_erased_at(peer, key, header)
                elif len(body.content) <= limits.BODY_BYTES and is_sound_body(header, body.content):
                    self._fill(log, key, header, body.content)
                else:
                    all_taken = False
        return all_taken

    def add_fork(self, fork: Fork) -> None:
        if self._logs.add_fork(fork):
            self._standing.doubt(self._logs.by_name[fork.log], fork.position)
            self.changes.forks.append(fork)

    def graft(self, batch: Batch) -> Applied | None:
        """Put the start of a cut's branch in place of the stored one, unless a cut names that."""
        log = self._logs.by_name.get(batch.log)
        if log is None or log.fork is None or log.fork.position != batch.first:
            return None
        if self._logs.hash_at(log.name, batch.first - 1) != batch.previous:
            return None
        span = (log.base + batch.first, log.keys[1])
        sql = "SELECT 1 FROM entries WHERE key BETWEEN ? AND ? AND held IS NULL LIMIT 1"
        if (
            self._standing.is_proven_past(log, batch.first)
            or self._db.execute(sql, span).fetchone()
        ):
            return None
        sql = f"""INSERT INTO orphans
                  SELECT key, header, {BODY}, coalesce(h.id, v.id), coalesce(h.version, v.version)
                  FROM entries LEFT JOIN held_versions h ON h.entry = key
                  LEFT JOIN versions v ON v.entry = key WHERE key BETWEEN ? AND ?"""
        self._db.execute(sql, span)
        self._views.retract_span(span)
        sql = "SELECT entry FROM placed WHERE entry BETWEEN ? AND ?"
        slots.release(self._db, [entry for (entry,) in self._db.execute(sql, span).fetchall()])
        self._db.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", span)
        for table in ("seals", "membership", "damaged", "erased_at", "held_versions"):
            self._db.execute(f"DELETE FROM {table} WHERE entry BETWEEN ? AND ?", span)
        log.head = Head(batch.first - 1, batch.previous)
        self._standing.doubt(log)
        applied = self.append(batch)
        self.changes.bodies_gained = True
        self._damage.inspect(log, batch.first, batch.last, self.now_ms, self.changes)
        return applied

    def judge_again(self, log: Log, everything_from: int) -> None:
        """Judge a log's held entries again, and all from a position on."""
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

    def _wanted(self, bodiless: Sequence[tuple[int, Header]]) -> list[tuple[int, str]]:
        """Positions and namespaces of the bodies to ask for: none of a deleted memory."""
        deleted = self._views.tombstones.among(
            [header.object_id for _, header in bodiless if header.kind == KIND_MEMORY]
        )
        return [
            (position, header.namespace)
            for position, header in bodiless
            if header.kind != KIND_MEMORY or header.object_id not in deleted
        ]

    def _is_past_retention(self, key: int, header: Header) -> bool:
        """Whether it is acked mail that some peer has erased. Any peer's "no" is then final."""
        sql = "SELECT 1 FROM erased_at WHERE entry = ?"
        return (
            header.kind == KIND_MESSAGE
            and self._db.execute(sql, (key,)).fetchone() is not None
            and self._db.execute(_ACKED, (header.object_id, owner_of(header.namespace))).fetchone()
            is not None
        )

    def _note_erased_at(self, peer: NodeKey, key: int, header: Header) -> None:
        """A live memory is asked for again on the next link: the delete may be lost with a disk."""
        if header.kind != KIND_MEMORY or 0 < header.expires_at_ms <= self.now_ms:
            self._db.execute("INSERT OR IGNORE INTO erased_at VALUES (?, ?)", (key, peer))

    def _agrees(self, batch: Batch) -> bool:
        """Whether the batch and the stored chain are one."""
        if self._logs.hash_at(batch.log, batch.first - 1) != batch.previous:
            return False
        log = self._logs.by_name.get(batch.log)
        if log is None or batch.first > log.head.position:
            return True
        shared = batch.headers[: log.head.position + 1 - batch.first]
        return self._logs.headers(log, batch.first, batch.last) == list(shared)

    def _examine(self, batch: Batch) -> Applied | None:
        """A batch that disagrees shows damage or a fork. None if that was mended on the spot."""
        log = self._logs.by_name.get(batch.log)
        if log is None:
            return Applied(self._logs.head(batch.log), chained=False)
        self._damage.inspect(log, batch.first - 1, batch.last, self.now_ms, self.changes)
        if self._agrees(batch):
            return None
        stored = self._logs.headers(log, batch.first, batch.last)
        pairs = enumerate(zip(stored, batch.headers, strict=False), batch.first)
        if parted := next((position for position, (a, b) in pairs if a != b), None):
            mine = self._logs.batch_from(log, parted)
            if mine.is_authentic and (fork := Fork.between(mine, batch)):
                self.add_fork(fork)
        return Applied(log.head, chained=False, damaged=self._damage.breaks_chain(log))

    def _show(self, log: Log, entries: Sequence[Admitted]) -> None:
        kept = erase_late_copies(self._db, self._logs, entries, self.now_ms)
        self.changes.erased |= len(kept) < len(entries)
        self._views.add(log, kept, self.now_ms, self.changes)

    def _insert(self, log: Log, batch: Batch) -> list[str | None]:
        """Returns, for each entry, why it does not count for a quorum."""
        judge = self._standing.judge(log)
        rows: list[Row] = []
        admitted: list[Admitted] = []
        reasons: list[str | None] = []
        governing: list[tuple[int, Header]] = []
        slotted: list[tuple[int, bytes]] = []
        refused: list[tuple[int, Header]] = []
        key = log.base + batch.first
        for raw, header, body in zip(batch.headers, batch.fields, batch.bodies, strict=True):
            verdict = admit(judge, log, key, header, body)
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
                governing.append((key, header))
            elif kind == KIND_MEMORY and kept:
                slotted.append((key, kept))
                kept = slots.IN_SLOT
            rows.append((key, raw, checksum(key, raw), held, kept))
            key += 1
        slots.place(self._db, slotted)
        insert(self._db, "entries (key, header, checksum, held, body)", rows)
        for key, header in refused:
            self._views.tombstones.on_held(key, header, self.changes)
        for key, header in governing:
            if self._logs.note_membership(key, header):
                self._standing.on_membership(log)
        self._logs.seal(log, batch)
        self._standing.on_grown(log, batch.first - 1)
        self._show(log, admitted)
        if admitted:
            self.changes.clocks.append(admitted[-1].header.clock)
        return reasons

    def _revisit(self, log: Log, batch: Batch) -> list[str | None]:
        sql = f"SELECT key, held, erased, {BODY} FROM entries WHERE key BETWEEN ? AND ?"
        rows = self._db.execute(sql, (log.base + batch.first, log.base + batch.last)).fetchall()
        reasons = []
        for (key, held, erased, stored), header, body in zip(
            rows, batch.fields, batch.bodies, strict=False
        ):
            sound = is_sound_body(header, stored)
            if not sound:
                self._damage.inspect(log, key - log.base, key - log.base, self.now_ms, self.changes)
            if held is None and header.body_hash and not (stored and sound):
                held = self._fill(log, key, header, body) if body and not erased else NO_BODY
            reasons.append(held)
        return reasons

    def _fill(self, log: Log, key: int, header: Header, body: bytes) -> str | None:
        """Give an admitted header its body. Returns why the entry is now held, if it is."""
        self._views.retract(log, key, header, b"", self.now_ms, self.changes)
        verdict = admit(self._standing.judge(log), log, key, header, body)
        held = verdict if isinstance(verdict, str) else None
        kept = self._within_budget(log, body) if held else body
        if kept and header.kind == KIND_MEMORY:
            slots.release(self._db, [key])
            slots.place(self._db, [(key, kept)])
            kept = slots.IN_SLOT
        self._db.execute("UPDATE entries SET held = ?, body = ? WHERE key = ?", (held, kept, key))
        self._damage.on_body(key, self.changes)
        self.changes.bodies_gained = True
        if isinstance(verdict, Admitted):
            self._show(log, [verdict])
        else:
            self._views.tombstones.on_held(key, header, self.changes)
        if self._logs.note_membership(key, header):
            self._standing.on_membership(log)
        return held

    def _judge_page(self, log: Log, rows: Sequence[Row]) -> None:
        judge = self._standing.judge(log)
        released = []
        for key, raw, stored_checksum, was, erased, body in rows:
            if (header := sound_header(key, raw, stored_checksum)) is None:
                self._set_aside(log, key, Part.HEADER)
                continue
            if not is_sound_body(header, body):
                self._set_aside(log, key, Part.BODY)
                body = None
            body = body or b""
            verdict = admit(judge, log, key, header, body)
            held = verdict if isinstance(verdict, str) else None
            if held == was or (was is None and held == UNPROVEN):
                continue
            self._db.execute("UPDATE entries SET held = ? WHERE key = ?", (held, key))
            if was is None:
                self._views.retract(log, key, header, body, self.now_ms, self.changes)
            elif isinstance(verdict, Admitted) and (not erased or header.kind == KIND_MEMORY):
                verdict.erased = bool(erased)
                released.append(verdict)
                self._views.tombstones.on_released(key)
                self.changes.bodies_wanted |= bool(header.body_hash and not (body or erased))
            elif was == DAMAGED and not header_fault(header):
                # All but a message kept their effect while they could not be judged.
                self._views.retract(log, key, header, b"", self.now_ms, self.changes)
            if held:
                self._views.tombstones.on_held(key, header, self.changes)
        self.changes.bodies_gained |= bool(released)
        self._show(log, released)

    def _set_aside(self, log: Log, key: int, part: Part) -> None:
        self._damage.set_aside(log, Flaw(key - log.base, part), self.now_ms, self.changes)

    def _within_budget(self, log: Log, body: bytes) -> bytes | None:
        """A held body, or None past its origin's budget. It is fetched again if released."""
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
    spans = []
    for reason, run in groupby(reasons):
        last = first + len(list(run)) - 1
        spans.append(Span(first=first, last=last, reason=reason))
        first = last + 1
    return spans
