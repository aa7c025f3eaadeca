"""Deletes of memories, and the erasing of their text.

A delete leaves a tombstone, which stays even if the delete's entry is later held (stored, but
refused by the policy). A tombstone is `backed` while some delete of its memory is admitted.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

from meshnode.features.memory.tables.versions import MemoryChanges, Versions
from meshnode.model import limits
from meshnode.model.mail import ID_BYTES
from meshnode.model.memories import version_of
from meshnode.record.integrity import HEADER, intact_header
from meshnode.record.kinds import Admitted, Tables, Transaction
from meshnode.record.sqlite import slots
from meshnode.record.sqlite.database import in_lists, insert
from meshnode.record.sqlite.version import delete_returning
from meshnode.record.trusted_clock import surely_past
from meshnode.wire.v1.log_pb2 import KIND_MEMORY, KIND_MEMORY_DELETE, Header

REISSUES = 128
"""How many deletes are issued again at a time. This many always fit one batch."""
STEP_MEMORIES = 256
STEP_BYTES = 8 * limits.MIB
"""A step of retention is one job, so these limit how long other writes wait behind it."""


class Tombstones(Tables):
    by_entry = ("deletes", "held_versions")
    checks: ClassVar[Mapping[str, str]] = {
        "deletes without a tombstone": """
            SELECT count(*) FROM deletes WHERE id NOT IN (SELECT id FROM tombstones)"""
    }

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        self._versions = tx.tables(Versions)
        self._may_be_due = True
        self._handed_out: set[bytes] = set()

    def add(self, entry: int, header: Header) -> None:
        id_ = header.object_id
        row = (id_, header.namespace, header.creator, header.nonce)
        self._db.execute("REPLACE INTO tombstones VALUES (?, ?, ?, ?, 1)", row)
        self._db.execute("REPLACE INTO deletes VALUES (?, ?)", (entry, id_))
        self._handed_out.discard(id_)
        self._erase(id_, self._versions.forget(id_, header.sender))
        self._erase(id_, delete_returning(self._db, "entry", "held_versions WHERE id = ?", (id_,)))
        self._db.execute("UPDATE orphans SET body = NULL WHERE memory = ?", (id_,))
        self._tx.changes.erased = True

    def retract(self, entry: int) -> None:
        """The tombstone stays. If no other delete is admitted, this node will issue a new one."""
        for id_ in delete_returning(self._db, "id", "deletes WHERE entry = ?", (entry,)):
            sql = """UPDATE tombstones SET backed = EXISTS (SELECT 1 FROM deletes WHERE id = ?1)
                     WHERE id = ?1"""
            self._db.execute(sql, (id_,))
            self._may_be_due = True

    def erase_deleted(self, versions: Sequence[Admitted]) -> list[Admitted]:
        """Erases the versions of deleted memories, and returns the others."""
        deleted = self._deleted_among([each.header.object_id for each in versions])
        for each in versions:
            if each.header.object_id in deleted:
                self._erase(each.header.object_id, [each.entry])
                self._tx.changes.erased = each.erased = True
        return [each for each in versions if each.header.object_id not in deleted]

    def note_held(self, entry: int, header: Header) -> None:
        """A held version is not shown, but a delete of its memory must erase its body too."""
        id_ = header.object_id
        if len(id_) != ID_BYTES:
            return
        if self._deleted_among([id_]):
            self._erase(id_, [entry])
            self._tx.changes.erased = True
        else:
            insert(self._db, "held_versions", [(entry, id_, version_of(header))])

    def forget_held(self, entry: int) -> None:
        self._db.execute("DELETE FROM held_versions WHERE entry = ?", (entry,))

    def _deleted_among(self, ids: Sequence[bytes]) -> set[bytes]:
        found: set[bytes] = set()
        for marks, chunk in in_lists(ids):
            sql = f"SELECT id FROM tombstones WHERE id IN ({marks})"
            found.update(id_ for (id_,) in self._db.execute(sql, chunk))
        return found

    def entries_due(self) -> list[tuple[Header, bytes]]:
        """A new delete for each tombstone that is not backed, so that peers delete the memory."""
        if not self._may_be_due:
            return []
        due: list[tuple[Header, bytes]] = []
        sql = "SELECT id, namespace, creator, nonce FROM tombstones WHERE NOT backed"
        for id_, namespace, creator, nonce in self._db.execute(sql).fetchall():
            if id_ not in self._handed_out and len(due) < REISSUES:
                self._handed_out.add(id_)
                with suppress(TypeError, ValueError):  # The tombstone's row is damaged.
                    header = Header(
                        namespace=namespace, object_id=id_, creator=creator, nonce=nonce
                    )
                    header.kind, header.clock = KIND_MEMORY_DELETE, max(self._tx.now_ms, 0) * 1000
                    due.append((header, b""))
        self._may_be_due = len(due) == REISSUES
        return due

    def erase_due(self, before_ms: int) -> int:
        """Erase the text of some memories that expired before that time, and count them."""
        self._versions.flush()
        before_ms = surely_past(self._db, before_ms)
        # Two tables must agree on the time, so that damage to one erases nothing.
        sql = f"""SELECT id, (SELECT total(size) FROM versions v JOIN placed USING (entry)
                              WHERE v.id = m.id)
                  FROM memories m INDEXED BY memories_by_expiry
                  WHERE expires_at_ms <= ?1 AND EXISTS (SELECT 1 FROM versions
                      WHERE id = m.id AND replaced = 0 AND expires_at_ms = m.expires_at_ms)
                  LIMIT {STEP_MEMORIES}"""
        due = self._db.execute(sql, (before_ms,)).fetchall() or self._expired_damaged(before_ms)
        count = total = 0
        for id_, size in due:
            if total > STEP_BYTES:
                break
            self._erase(id_, self._versions.expire(id_))
            self._erase_copies(id_)
            self._tx.changes.of(MemoryChanges).expired.append(id_)
            count, total = count + 1, total + size
        return count

    def on_orphaned(self, first: int, last: int) -> dict[int, tuple[bytes, bytes]]:
        labels, where = {}, f"WHERE entry BETWEEN {first} AND {last}"
        for table in ("versions", "held_versions"):
            rows = self._db.execute(f"SELECT entry, id, version FROM {table} {where}")
            labels.update({entry: (id_, version) for entry, id_, version in rows})
        # Held entries were already retracted, but damaged ones were not.
        for table, retract in (("versions", self._versions.retract), ("deletes", self.retract)):
            for (entry,) in self._db.execute(f"SELECT entry FROM {table} {where}").fetchall():
                retract(entry)
        return labels

    def before_replay(self) -> None:
        self._db.execute("UPDATE tombstones SET backed = id IN (SELECT id FROM deletes)")

    def _expired_damaged(self, before_ms: int) -> list[tuple[bytes, int]]:
        """Expired memories with a damaged version, which no peer may have left to repair it."""
        db, due = self._db, []
        sql = """SELECT DISTINCT id FROM damaged CROSS JOIN versions USING (entry)
                 CROSS JOIN entries ON key = entry WHERE part != 'signature' AND erased IS NULL"""
        for (id_,) in db.execute(sql).fetchall():
            header = self._header_of(self._versions.winner(id_))
            if header and header.object_id == id_ and 0 < header.expires_at_ms <= before_ms:
                due.append((id_, 0))
        return due[:STEP_MEMORIES]

    def _erase_copies(self, id_: bytes) -> None:
        """Erase copies of the memory's admitted versions on the unused branch of a forked log."""
        admitted = "version IN (SELECT version FROM versions WHERE id = ?1)"
        sql = f"SELECT entry FROM held_versions WHERE id = ?1 AND {admitted}"
        self._erase(id_, [entry for (entry,) in self._db.execute(sql, (id_,)).fetchall()])
        self._db.execute(f"UPDATE orphans SET body = NULL WHERE memory = ?1 AND {admitted}", (id_,))

    def _header_of(self, entry: int | None) -> Header | None:
        sql = f"SELECT key, {HEADER} FROM entries WHERE key = ?"
        row = self._db.execute(sql, (entry,)).fetchone()
        return intact_header(*row) if row else None

    def _erase(self, id_: bytes, entries: Sequence[int]) -> None:
        """Erase the entries' bodies, but not another memory's, which a damaged table may list."""
        db = self._db
        for entry in entries:
            header = self._header_of(entry)
            if header and (header.kind, header.object_id) != (KIND_MEMORY, id_):
                continue
            slots.release(db, [entry])
            db.execute("UPDATE entries SET body = NULL, erased = 1 WHERE key = ?", (entry,))
            db.execute("DELETE FROM damaged WHERE entry = ? AND part = 'body'", (entry,))
            db.execute("DELETE FROM erased_at WHERE entry = ?", (entry,))
            if header:
                sql = "DELETE FROM missing WHERE namespace IN ('', ?) AND entry = ?"
                db.execute(sql, (header.namespace, entry))
