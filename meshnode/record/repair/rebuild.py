"""Fills empty views (the derived tables) from the logs, interleaved by the entries' timestamps."""

import heapq
import sqlite3
from collections.abc import Callable, Iterator
from itertools import groupby, islice

from meshnode.model.entries import decode_header
from meshnode.model.errors import InvalidError
from meshnode.record import views
from meshnode.record.changes import Changes
from meshnode.record.integrity import BODY, DAMAGED
from meshnode.record.kinds import Admitted, Transaction
from meshnode.record.logs import Log

_PAGE_ROWS = 64


def replay(tx: Transaction, advance: Callable[[int], None]) -> None:
    """Apply every entry under its stored verdict. The caller must judge them again afterwards."""
    changes, tx.is_rebuilding = tx.changes, True
    try:
        ordered = heapq.merge(*(_clocks_and_keys(tx.db, log) for log in tx.logs.by_name.values()))
        for log, run in groupby(ordered, key=lambda each: tx.logs.of_entry(each[1])):
            keys = (key for _, key in run)
            while page := list(islice(keys, _PAGE_ROWS)):
                tx.changes = Changes()  # These are dropped, because a rebuild wakes nobody.
                _replay_page(tx, log, page[0], page[-1])
                advance(len(page))
    finally:
        tx.changes, tx.is_rebuilding = changes, False


def _clocks_and_keys(db: sqlite3.Connection, log: Log) -> Iterator[tuple[int, int]]:
    after, end = log.keys
    sql = f"""SELECT key, CAST(header AS BLOB) FROM entries WHERE key > ? AND key <= ?
              ORDER BY key LIMIT {_PAGE_ROWS}"""
    while rows := db.execute(sql, (after, end)).fetchall():
        after = rows[-1][0]
        yield from [(decode_header(raw).clock, key) for key, raw in rows]


def _replay_page(tx: Transaction, log: Log, first: int, last: int) -> None:
    sql = f"""SELECT key, CAST(header AS BLOB), {BODY}, held, erased
              FROM entries WHERE key BETWEEN ? AND ? AND held IS NOT ? ORDER BY key"""
    admitted = []
    for key, raw, body, held, erased in tx.db.execute(sql, (first, last, DAMAGED)).fetchall():
        header = decode_header(raw)
        tx.logs.note_membership(key, header)
        if held is not None:
            views.on_held(tx, key, header)
        elif (kind := tx.kinds.get(header.kind)) and (kind.applies_without_body or not erased):
            try:
                content = kind.decode(log, header, body) if body else None
                admitted.append(Admitted(key, header, body or b"", content, bool(erased)))
            except InvalidError as fault:
                row = (f"malformed: {fault}", key)
                tx.db.execute("UPDATE entries SET held = ? WHERE key = ?", row)
                views.on_held(tx, key, header)
    views.add(tx, log, admitted)
    tx.flush()
