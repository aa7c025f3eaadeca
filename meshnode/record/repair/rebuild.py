"""Fills empty views from the record, with the logs interleaved by their clocks."""

import heapq
import sqlite3
from collections.abc import Callable, Iterator
from itertools import groupby, islice

from meshnode.features.mail.tables.inboxes import NEW, SHOWN
from meshnode.model.entries import decode_header
from meshnode.model.names import KEY_BYTES
from meshnode.record.admitted import decoded
from meshnode.record.changes import Changes
from meshnode.record.logs import Log, Logs
from meshnode.record.repair.integrity import BODY, DAMAGED
from meshnode.record.sqlite.database import LOW_BITS
from meshnode.record.views import Views
from meshnode.wire.v1.log_pb2 import ACK_STATUS_SHOWN, KIND_MEMORY

DERIVED_TABLES = ("judged", "missing", "messages", "repeats", "memories")
"""And those that `keep_only_damaged` empties."""

_PAGE_ROWS = 64


def keep_only_damaged(db: sqlite3.Connection) -> None:
    """A damaged entry cannot be read again. Unless it is a message, it must keep its effect."""
    damaged = "SELECT entry FROM damaged WHERE part != 'signature'"
    for table in ("acks", "agents", "deletes", "versions", "parents", "held_versions"):
        db.execute(f"DELETE FROM {table} WHERE entry NOT IN ({damaged})")
    db.execute("""UPDATE versions SET replaced = EXISTS
                  (SELECT 1 FROM parents WHERE id = versions.id AND version = versions.version)""")
    db.execute("UPDATE tombstones SET backed = id IN (SELECT id FROM deletes)")
    db.execute("DELETE FROM inboxes WHERE id NOT IN (SELECT inbox FROM acks)")
    db.execute("UPDATE inboxes SET high_watermark = 0, unread = 0")


def refill(
    db: sqlite3.Connection, logs: Logs, views: Views, now_ms: int, advance: Callable[[int], None]
) -> None:
    """Entries keep their verdicts here. The caller has them judged again afterwards."""
    ordered = heapq.merge(*(_clocked_keys(db, log) for log in logs.by_name.values()))
    for log, run in groupby(ordered, key=lambda each: logs.of_entry(each[1])):
        keys = (key for _, key in run)
        while page := list(islice(keys, _PAGE_ROWS)):
            _refill_page(db, logs, log, views, page[0], page[-1], now_ms)
            advance(len(page))
    # A receipt marks only what is listed, and a clock can put it before its message.
    sql = f"""UPDATE messages SET stage = {SHOWN} WHERE stage = {NEW} AND EXISTS (
                  SELECT 1 FROM acks JOIN logs ON logs.id = acks.entry >> {LOW_BITS}
                  WHERE acks.id = messages.id AND inbox = messages.key >> {LOW_BITS}
                  AND acks.status = {ACK_STATUS_SHOWN} AND substr(name, 1, {KEY_BYTES}) = ?)"""
    db.execute(sql, (views.me,))


def _clocked_keys(db: sqlite3.Connection, log: Log) -> Iterator[tuple[int, int]]:
    after, end = log.keys
    sql = f"""SELECT key, CAST(header AS BLOB) FROM entries WHERE key > ? AND key <= ?
              ORDER BY key LIMIT {_PAGE_ROWS}"""
    while rows := db.execute(sql, (after, end)).fetchall():
        after = rows[-1][0]
        yield from [(decode_header(raw).clock, key) for key, raw in rows]


def _refill_page(
    db: sqlite3.Connection, logs: Logs, log: Log, views: Views, first: int, last: int, now_ms: int
) -> None:
    sql = f"""SELECT key, CAST(header AS BLOB), {BODY}, held, erased
              FROM entries WHERE key BETWEEN ? AND ? ORDER BY key"""
    admitted = []
    unheard = Changes()  # a rebuild wakes nobody
    for key, raw, body, held, erased in db.execute(sql, (first, last)).fetchall():
        header = decode_header(raw)
        shown = held is None and (not erased or header.kind == KIND_MEMORY)
        if held != DAMAGED:
            logs.note_membership(key, header)
        if shown:
            entry = decoded(log, key, header, body or b"")
            if isinstance(entry, str):
                db.execute("UPDATE entries SET held = ? WHERE key = ?", (entry, key))
                views.tombstones.on_held(key, header, unheard)
            else:
                entry.erased = bool(erased)
                admitted.append(entry)
        elif held not in (None, DAMAGED):
            views.tombstones.on_held(key, header, unheard)
    views.add(log, admitted, now_ms, unheard)
    views.flush(unheard)
