"""Slots: rows that SQLite never moves, for bodies that must be erasable without a trace.

When SQLite rebalances a table it can leave stray copies of rows, which `secure_delete` misses. It
does not rebalance a table that only grows at its end, and it overwrites a row in place if the size
stays. So a body gets a slot, which is zeroed when the body is erased, and used again for another.
"""

import sqlite3
from collections.abc import Iterable, Sequence

from meshnode.record.sqlite.database import Row, insert
from meshnode.record.sqlite.version import delete_returning

IN_SLOT = b""
"""The value of `entries.body` for a body that is in a slot."""

_OWNER_BYTES = 8


def place(db: sqlite3.Connection, bodies: Sequence[tuple[int, bytes]]) -> None:
    """Put each body into a slot for its entry. None of these entries may have one already."""
    if not bodies:
        return
    last, any_free = db.execute(
        "SELECT (SELECT coalesce(max(id), 0) FROM slots), EXISTS (SELECT 1 FROM free_slots)"
    ).fetchone()
    new: list[Row] = []
    placed: list[Row] = []
    for entry, body in bodies:
        filled = (_owner(entry) + body).ljust(_slot_size(_OWNER_BYTES + len(body)), b"\0")
        slot = _reuse(db, filled) if any_free else None
        if slot is None:
            slot = last = last + 1
            new.append((slot, filled))
        placed.append((entry, slot, len(body)))
    insert(db, "slots", new)
    insert(db, "placed", placed)


def release(db: sqlite3.Connection, entries: Iterable[int]) -> None:
    """Zero and free the slots. A slot stores its entry's key, so damage cannot free a wrong one."""
    for entry in entries:
        for slot in delete_returning(db, "slot", "placed WHERE entry = ?", (entry,)):
            sql = f"""UPDATE slots SET bytes = zeroblob(length(CAST(bytes AS BLOB)))
                      WHERE id = ?1 AND (substr(bytes, 1, {_OWNER_BYTES}) = ?2
                          OR NOT EXISTS (SELECT 1 FROM placed WHERE slot = ?1))"""
            if db.execute(sql, (slot, _owner(entry))).rowcount:
                sql = "INSERT INTO free_slots SELECT length(bytes), id FROM slots WHERE id = ?"
                db.execute(sql, (slot,))


def drop_unused(db: sqlite3.Connection) -> None:
    """Delete the free slots. This moves rows, so the file must be compacted afterwards."""
    db.execute("DELETE FROM slots WHERE id NOT IN (SELECT slot FROM placed)")
    db.execute("DELETE FROM free_slots")


def _reuse(db: sqlite3.Connection, filled: bytes) -> int | None:
    size = len(filled)
    sql = "SELECT slot FROM free_slots WHERE size = ? LIMIT 1"
    for (slot,) in db.execute(sql, (size,)).fetchall():
        db.execute("DELETE FROM free_slots WHERE size = ? AND slot = ?", (size, slot))
        sql = "UPDATE slots SET bytes = ? WHERE id = ? AND bytes = zeroblob(?)"
        if db.execute(sql, (filled, slot, size)).rowcount:
            return int(slot)
    return None


def _slot_size(needed: int) -> int:
    """Round up to one of eight sizes per doubling, so that at most an eighth is wasted."""
    step = max(32, 1 << needed.bit_length() - 4)
    return -(-needed // step) * step


def _owner(entry: int) -> bytes:
    return entry.to_bytes(_OWNER_BYTES)
