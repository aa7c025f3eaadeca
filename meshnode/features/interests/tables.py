"""This node's interests, and the queue of memories to match against them. Neither is logged."""

import json
import sqlite3
from collections.abc import Sequence

from meshnode.model.interests import StoredInterest
from meshnode.model.memories import STORED, UPDATED, MemoryChange
from meshnode.record.sqlite.database import Fetch, in_lists, insert


def every(db: sqlite3.Connection) -> list[StoredInterest]:
    rows = map(StoredInterest._make, db.execute("SELECT * FROM interests ORDER BY rowid"))
    return [row._replace(tags=json.loads(str(row.tags))) for row in rows]


def put(db: sqlite3.Connection, interest: StoredInterest) -> None:
    sql = """INSERT INTO interests VALUES (?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET threshold = excluded.threshold"""
    db.execute(sql, interest._replace(tags=json.dumps(interest.tags)))


def remove(db: sqlite3.Connection, ids: Sequence[str]) -> None:
    db.executemany("DELETE FROM interests WHERE id = ?", [(id_,) for id_ in ids])


def enqueue(db: sqlite3.Connection, changes: Sequence[MemoryChange]) -> None:
    """In the commit that applies them, so that no crash comes between the two."""
    if changes and db.execute("SELECT 1 FROM interests LIMIT 1").fetchone():
        shown = [(each.id,) for each in changes if each.change in (STORED, UPDATED)]
        insert(db, "unmatched (id)", shown)


async def unmatched(fetch: Fetch, after: int, count: int) -> list[tuple[int, bytes]]:
    """Places and ids, the oldest first. A memory that changes again moves to the end."""
    sql = "SELECT place, id FROM unmatched WHERE place > ? ORDER BY place LIMIT ?"
    return await fetch(sql, (after, count))


def dequeue(db: sqlite3.Connection, places: Sequence[int]) -> None:
    for marks, chunk in in_lists(places):
        db.execute(f"DELETE FROM unmatched WHERE place IN ({marks})", chunk)


def dequeue_through(db: sqlite3.Connection, place: int) -> None:
    db.execute("DELETE FROM unmatched WHERE place <= ?", (place,))
