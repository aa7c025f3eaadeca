"""This node's interests, and the queue of memories to match against them. Neither replicates."""

import json
from collections.abc import Sequence

from meshnode.features.memory.kinds import MemoryChanges, Versions
from meshnode.model.interests import StoredInterest
from meshnode.model.memories import STORED, UPDATED
from meshnode.record.kinds import Tables, Transaction
from meshnode.record.sqlite.database import in_lists, insert


class InterestTables(Tables):
    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        tx.tables(Versions)  # Load it first: its flush finds the changes that ours queues.

    def put(self, interest: StoredInterest) -> None:
        sql = """INSERT INTO interests VALUES (?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT (id) DO UPDATE SET threshold = excluded.threshold"""
        self._db.execute(sql, interest._replace(tags=json.dumps(interest.tags)))

    def remove(self, ids: Sequence[str]) -> None:
        self._db.executemany("DELETE FROM interests WHERE id = ?", [(id_,) for id_ in ids])

    def flush(self) -> None:
        """Queue memories in the commit that changes them, so that a crash cannot lose one."""
        if self._tx.is_rebuilding:
            return  # A rebuild reports every memory as stored, though none is new.
        changed = self._tx.changes.get(MemoryChanges)
        if changed and self._db.execute("SELECT 1 FROM interests LIMIT 1").fetchone():
            shown = [(each.id,) for each in changed.memories if each.change in (STORED, UPDATED)]
            insert(self._db, "unmatched (id)", shown)

    def dequeue(self, places: Sequence[int]) -> None:
        for marks, chunk in in_lists(places):
            self._db.execute(f"DELETE FROM unmatched WHERE place IN ({marks})", chunk)

    def dequeue_through(self, place: int) -> None:
        self._db.execute("DELETE FROM unmatched WHERE place <= ?", (place,))
