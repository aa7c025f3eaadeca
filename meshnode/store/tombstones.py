"""Deletes of memories, and the erasing of their text. A delete that was once admitted is final."""

import sqlite3
from collections.abc import Sequence

from meshnode.model import limits
from meshnode.model.entries import decode_header, header_fault
from meshnode.store import slots
from meshnode.store.admitted import Admitted
from meshnode.store.changes import Changes
from meshnode.store.database import in_lists
from meshnode.store.integrity import HEADER, sound_header
from meshnode.store.memories import MemoryView
from meshnode.wire.v1.log_pb2 import KIND_MEMORY, KIND_MEMORY_DELETE, Header

REISSUES = 128
"""So many deletes always fit one batch."""
STEP_MEMORIES = 256
STEP_BYTES = 8 * limits.MIB


class Tombstones:
    def __init__(self, db: sqlite3.Connection, memories: MemoryView) -> None:
        self._db = db
        self._memories = memories
        self._may_be_due = True
        self._handed_out: set[bytes] = set()
        self.held_unchecked = True
        """Whether a held version may belong to a deleted memory."""

    def add(self, entry: int, header: Header, changes: Changes) -> None:
        id_ = header.object_id
        row = (id_, header.namespace, header.creator, header.nonce)
        self._db.execute("REPLACE INTO tombstones VALUES (?, ?, ?, ?, 1)", row)
        self._db.execute("REPLACE INTO deletes VALUES (?, ?)", (entry, id_))
        self._handed_out.discard(id_)
        self._erase(id_, self._memories.forget(id_, header.sender))
        self.held_unchecked = changes.erased = True

    def retract(self, entry: int) -> None:
        """The tombstone stays, and is due to be issued again unless another delete backs it."""
        sql = "DELETE FROM deletes WHERE entry = ? RETURNING id"
        for row in self._db.execute(sql, (entry,)).fetchall():
            sql = """UPDATE tombstones SET backed = EXISTS (SELECT 1 FROM deletes WHERE id = ?1)
                     WHERE id = ?1"""
            self._db.execute(sql, row)
            self._may_be_due = True

    def spare(self, versions: Sequence[Admitted], changes: Changes) -> list[Admitted]:
        """Erases the versions of deleted memories, and returns the others."""
        deleted = self._deleted([each.header.object_id for each in versions])
        for each in versions:
            if each.header.object_id in deleted:
                self._erase(each.header.object_id, [each.entry])
                changes.erased = True
        return [each for each in versions if each.header.object_id not in deleted]

    def take_due(self, now_ms: int) -> list[tuple[Header, bytes]]:
        """Deletes for this node to append as its own, so that its peers come to agree with it."""
        if not self._may_be_due:
            return []
        due: list[tuple[Header, bytes]] = []
        sql = "SELECT id, namespace, creator, nonce FROM tombstones WHERE NOT backed"
        for id_, namespace, creator, nonce in self._db.execute(sql).fetchall():
            if id_ not in self._handed_out and len(due) < REISSUES:
                self._handed_out.add(id_)
                if header := _delete(id_, namespace, creator, nonce, now_ms):
                    due.append((header, b""))
        self._may_be_due = len(due) == REISSUES
        return due

    def erase_expired(self, before_ms: int, changes: Changes) -> int:
        """One step. Returns the number of memories erased: 0 when none is due."""
        self._memories.flush(changes)
        # Two tables must agree on the time, so that damage to one erases nothing.
        sql = f"""SELECT id, (SELECT total(size) FROM versions v JOIN placed USING (entry)
                              WHERE v.id = m.id)
                  FROM memories m INDEXED BY memories_by_expiry
                  WHERE expires_at_ms <= ?1 AND EXISTS (SELECT 1 FROM versions
                      WHERE id = m.id AND replaced = 0 AND expires_at_ms = m.expires_at_ms)
                  LIMIT {STEP_MEMORIES}"""
        count = total = 0
        for id_, size in self._db.execute(sql, (before_ms,)).fetchall():
            if total > STEP_BYTES:
                break
            self._erase(id_, self._memories.strip(id_))
            changes.expired_memories.append(id_)
            count, total = count + 1, total + size
        return count

    def erase_held(self) -> int:
        """The views do not know held versions, or those on the dead branch of a fork."""
        if not self.held_unchecked:
            return 0
        self.held_unchecked = False
        sql = f"""SELECT key, {HEADER} FROM entries INDEXED BY entries_held
                  WHERE held IS NOT NULL AND body = x''"""
        held = [(row[0], h.object_id) for row in self._db.execute(sql) if (h := sound_header(*row))]
        sql = "SELECT rowid, CAST(header AS BLOB) FROM orphans WHERE body IS NOT NULL"
        headers = ((row, decode_header(raw)) for row, raw in self._db.execute(sql))
        orphans = [(row, h.object_id) for row, h in headers if h.kind == KIND_MEMORY]
        deleted = self._deleted([id_ for _, id_ in held + orphans])
        for entry, id_ in held:
            if id_ in deleted:
                self._erase(id_, [entry])
        rows = [(row,) for row, id_ in orphans if id_ in deleted]
        self._db.executemany("UPDATE orphans SET body = NULL WHERE rowid = ?", rows)
        return len(deleted)

    def _deleted(self, ids: Sequence[bytes]) -> set[bytes]:
        found: set[bytes] = set()
        for marks, chunk in in_lists(ids):
            sql = f"SELECT id FROM tombstones WHERE id IN ({marks})"
            found.update(id_ for (id_,) in self._db.execute(sql, chunk))
        return found

    def _erase(self, id_: bytes, entries: Sequence[int]) -> None:
        """The entry's own header has the last word, so that a damaged view erases nothing else."""
        db = self._db
        for entry in entries:
            row = db.execute(
                f"SELECT key, {HEADER} FROM entries WHERE key = ?", (entry,)
            ).fetchone()
            header = sound_header(*row) if row else None
            if header and (header.kind, header.object_id) != (KIND_MEMORY, id_):
                continue
            slots.release(db, [entry])
            db.execute("UPDATE entries SET body = NULL, erased = 1 WHERE key = ?", (entry,))
            db.execute("DELETE FROM damaged WHERE entry = ? AND part = 'body'", (entry,))
            db.execute("DELETE FROM erased_at WHERE entry = ?", (entry,))
            if header:
                sql = "DELETE FROM missing WHERE namespace IN ('', ?) AND entry = ?"
                db.execute(sql, (header.namespace, entry))


def _delete(id_: bytes, namespace: str, creator: str, nonce: bytes, now_ms: int) -> Header | None:
    """None if the tombstone is damaged: its fields must hash to its id."""
    try:
        header = Header(
            clock=max(now_ms, 0) * 1000,
            kind=KIND_MEMORY_DELETE,
            namespace=namespace,
            object_id=id_,
            creator=creator,
            nonce=nonce,
        )
    except (TypeError, ValueError):
        return None
    return None if header_fault(header) else header
