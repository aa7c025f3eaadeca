"""Erases the bodies of mail that has been acked, or expired, for long enough. Headers stay."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence

from meshnode.features.mail.tables.inboxes import ACKED
from meshnode.model import limits
from meshnode.model.entries import content_digest, decode_header
from meshnode.model.names import owner_of
from meshnode.record.integrity import HEADER, PLAIN_BODY, intact_header
from meshnode.record.kinds import Admitted, Tables
from meshnode.record.sqlite.database import Row, in_lists, insert
from meshnode.record.sqlite.version import delete_returning
from meshnode.record.trusted_clock import surely_past
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, Header

STEP_MESSAGES = 512
STEP_BYTES = 8 * limits.MIB
"""A step of retention is one job, so these limit how long other writes wait behind it."""


class MailRetention(Tables):
    timestamps = (("messages", "settled_at_ms", "TRUE"),)

    def erase_due(self, before_ms: int) -> int:
        count = self._erase_settled(before_ms)
        if not count and self._erase_forked_copies() + self._erase_damaged_copies(before_ms):
            self._tx.changes.erased = True
        return count

    def was_erased(self, entry: int, header: Header) -> bool:
        sql = "SELECT 1 FROM erasures WHERE id = ? AND entry = ?"
        return self._db.execute(sql, (header.object_id, entry)).fetchone() is not None

    def is_past_retention(self, entry: int, header: Header) -> bool:
        """Whether the message is acked, and some peer has said that it has erased the body."""
        erased = self._db.execute("SELECT 1 FROM erased_at WHERE entry = ?", (entry,)).fetchone()
        return bool(erased and self._acks_of(header))

    def _erase_settled(self, before_ms: int) -> int:
        """Erase some messages that were acked or expired before that time, and count them."""
        due = self._db.execute(
            f"""SELECT m.key, id, content, entry, length(body) FROM messages m
                INDEXED BY messages_by_settling JOIN entries e ON e.key = entry
                WHERE settled_at_ms <= ? AND (stage = {ACKED} OR expires_at_ms <= ?)
                LIMIT {STEP_MESSAGES}""",
            (before_ms, surely_past(self._db, before_ms)),
        ).fetchall()
        keys, size = [], 0
        erasures: list[Row] = []
        for key, id_, content, entry, length in due:
            if size > STEP_BYTES:
                break
            repeats = "repeats WHERE id = ? AND content = ?"
            entries = [entry, *delete_returning(self._db, "entry", repeats, (id_, content))]
            keys.append(key)
            erasures += ((id_, each, content) for each in entries)
            size += (length or 0) * len(entries)
        for marks, chunk in in_lists(keys):
            self._db.execute(f"DELETE FROM messages WHERE key IN ({marks})", chunk)
        self._erase(erasures)
        return len(keys)

    def erase_late_copies(self, entries: Sequence[Admitted]) -> Sequence[Admitted]:
        """Erase at once the retries of messages that retention has erased. Returns the others."""
        erased: dict[Row, list[int]] = defaultdict(list)
        for marks, chunk in in_lists([each.header.object_id for each in entries]):
            sql = f"""SELECT id, content, entry FROM erasures e WHERE id IN ({marks}) AND NOT EXISTS
                      (SELECT 1 FROM messages WHERE id = e.id AND content = e.content)"""
            for id_, content, entry in self._db.execute(sql, chunk):
                erased[id_, content].append(entry)
        if not erased:
            return entries
        late: dict[int, Row] = {}
        for message in entries:
            id_, content = message.header.object_id, content_digest(message.body)
            copies = erased.get((id_, content))
            if copies and (self._acks_of(message.header) or self._is_expired(message, copies)):
                late[message.entry] = (id_, message.entry, content)
        self._erase(list(late.values()))
        self._tx.changes.erased |= bool(late)
        return [each for each in entries if each.entry not in late]

    def _erase_forked_copies(self) -> int:
        """Erase the copies of erased messages that remain on the unused branch of a forked log."""

        def is_erased(raw: bytes | None, body: bytes) -> bool:
            sql = "SELECT 1 FROM erasures WHERE id = ? AND content = ?"
            message = (decode_header(raw or b"").object_id, content_digest(body))
            return self._db.execute(sql, message).fetchone() is not None

        sql = f"""SELECT key, CAST(header AS BLOB), {PLAIN_BODY} FROM entries
                  WHERE key BETWEEN ? AND ? AND held IS NOT NULL AND body IS NOT NULL"""
        held = [
            (key,)
            for log in self._tx.logs.by_name.values()
            if log.fork
            for key, raw, body in self._db.execute(sql, (log.base + log.fork.position, log.keys[1]))
            if is_erased(raw, body)
        ]
        sql = f"""SELECT rowid, CAST(header AS BLOB), {PLAIN_BODY} FROM orphans
                  WHERE body IS NOT NULL"""
        orphans = [(row,) for row, raw, body in self._db.execute(sql) if is_erased(raw, body)]
        self._db.executemany("UPDATE entries SET body = NULL WHERE key = ?", held)
        self._db.executemany("UPDATE orphans SET body = NULL WHERE rowid = ?", orphans)
        return len(held) + len(orphans)

    def _erase_damaged_copies(self, before_ms: int) -> int:
        """Erase the damaged bodies of mail that was acked before that time, and count them.

        Peers erase their copies too, so a repair may never come. Such a message has no row in
        `messages`, so its age is taken from the timestamp of its ack.
        """
        sql = f"""SELECT key, {HEADER} FROM damaged JOIN entries ON key = entry
                  WHERE part = 'body' AND held IS NULL"""
        due = [
            (row[0],)
            for row in self._db.execute(sql).fetchall()
            if (header := intact_header(*row))
            and any(ack and ack.clock // 1000 <= before_ms for ack in self._acks_of(header))
        ]
        self._db.executemany("UPDATE entries SET erased = 1 WHERE key = ?", due)
        for table in ("damaged", "missing", "erased_at"):
            self._db.executemany(f"DELETE FROM {table} WHERE entry = ?", due)
        return len(due)

    def _acks_of(self, message: Header) -> list[Header | None]:
        """The headers of the message's "read" and "replied" acks, with None for a damaged one."""
        sql = f"""SELECT entry, {HEADER} FROM acks JOIN inboxes ON inboxes.id = inbox
                  LEFT JOIN entries ON key = entry
                  WHERE acks.id = ? AND agent = ? AND status >= {ACK_STATUS_READ}"""
        rows = self._db.execute(sql, (message.object_id, owner_of(message.namespace)))
        return [intact_header(*row) for row in rows]

    def _is_expired(self, message: Admitted, copies: list[int]) -> bool:
        """Uses the expiry in the earliest entry that carries the message, as an inbox does."""
        headers = {message.entry: message.header}
        for marks, chunk in in_lists(copies):
            sql = f"SELECT key, {HEADER} FROM entries WHERE key IN ({marks}) AND held IS NULL"
            for row in self._db.execute(sql, chunk):
                # A key is used again for another entry when a fork's branch is replaced.
                if (header := intact_header(*row)) and header.object_id == message.header.object_id:
                    headers[row[0]] = header
        first = min(headers, key=lambda e: (headers[e].clock, self._tx.logs.of_entry(e).name, e))
        return 0 < headers[first].expires_at_ms <= self._tx.now_ms

    def _erase(self, erasures: list[Row]) -> None:
        insert(self._db, "erasures", erasures)
        _drop_bodies(self._db, sorted(entry for _, entry, _ in erasures))


def _drop_bodies(db: sqlite3.Connection, keys: list[int]) -> None:
    """Reinserts each row without its body. An UPDATE would leave near-empty pages and free none."""
    for marks, chunk in in_lists(keys):
        sql = f"SELECT key, header, checksum, held, 1 FROM entries WHERE key IN ({marks})"
        rows = db.execute(sql, chunk).fetchall()
        db.execute(f"DELETE FROM entries WHERE key IN ({marks})", chunk)
        insert(db, "entries (key, header, checksum, held, erased)", rows)
