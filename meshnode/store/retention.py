"""Erases the bodies of mail that has been acked, or expired, for long enough. Headers stay."""

import sqlite3

from meshnode.model import limits
from meshnode.store.database import Row, in_lists, insert

STEP_MESSAGES = 512
STEP_BYTES = 8 * limits.MIB
"""One step is one job, so these bound how long live writes wait behind it."""


def erase_settled(db: sqlite3.Connection, before_ms: int) -> int:
    """One step. Returns the number of messages erased: 0 when none is due."""
    due = db.execute(
        f"""SELECT m.key, id, content, entry, length(body) FROM messages m
            INDEXED BY messages_by_settling JOIN entries e ON e.key = entry
            WHERE settled_at_ms <= ? LIMIT {STEP_MESSAGES}""",
        (before_ms,),
    ).fetchall()
    keys, size = [], 0
    erasures: list[Row] = []
    for key, id_, content, entry, length in due:
        if size > STEP_BYTES:
            break
        sql = "DELETE FROM repeats WHERE id = ? AND content = ? RETURNING entry"
        entries = [entry, *(each for (each,) in db.execute(sql, (id_, content)).fetchall())]
        keys.append(key)
        erasures += ((id_, each, content) for each in entries)
        size += (length or 0) * len(entries)
    for marks, chunk in in_lists(keys):
        db.execute(f"DELETE FROM messages WHERE key IN ({marks})", chunk)
    insert(db, "erasures", erasures)
    _drop_bodies(db, sorted(entry for _, entry, _ in erasures))
    return len(keys)


def _drop_bodies(db: sqlite3.Connection, keys: list[int]) -> None:
    """An UPDATE would leave each page nearly empty for good. A DELETE gives pages back."""
    for marks, chunk in in_lists(keys):
        sql = f"SELECT key, header, checksum, held, 1 FROM entries WHERE key IN ({marks})"
        rows = db.execute(sql, chunk).fetchall()
        db.execute(f"DELETE FROM entries WHERE key IN ({marks})", chunk)
        insert(db, "entries (key, header, checksum, held, erased)", rows)
