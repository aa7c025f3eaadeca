"""The tables of memories: every admitted version, and for each memory the one that readers get.

An edit replaces the versions that it names as parents. Of those not replaced, the latest wins.
Headers alone decide the winner and the expiry, because every node gets them, unlike bodies.
Until the winner's body is here, the best version that has one is shown in its place.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from meshnode.model.memories import (
    DELETED,
    STORED,
    UPDATED,
    WITHDRAWN,
    MemoryChange,
    label,
    version_of,
)
from meshnode.record.kinds import Admitted, Tables, Transaction
from meshnode.record.sqlite.database import Row, in_lists, insert
from meshnode.record.sqlite.version import delete_returning
from meshnode.wire.v1.log_pb2 import MemoryVersion

FIRSTS = """FROM versions INDEXED BY versions_by_standing
            WHERE id = ? AND replaced IN (0, 1) AND first = 1"""
"""A memory's versions without parents, found without reading its history."""

_WITHOUT_BODY = "UPDATE versions SET created_us = NULL, labels = NULL"
_IS_REPLACED = """EXISTS
    (SELECT 1 FROM parents WHERE id = versions.id AND version = versions.version)"""


@dataclass(slots=True)
class MemoryChanges:
    """What one commit changed among the memories."""

    memories: list[MemoryChange] = field(default_factory=list)
    expired: list[bytes] = field(default_factory=list)
    """Ids of the expired memories whose text retention has erased."""


class _Version(NamedTuple):
    """A row of `versions`."""

    entry: int
    id: bytes
    version: bytes
    namespace: str
    sender: str
    clock: int
    expires_at_ms: int | None
    first: bool
    created_us: int | None
    labels: str | None
    replaced: bool = False


class _Shown(NamedTuple):
    """A row of `memories`."""

    id: bytes
    namespace: str
    creator: str
    created_us: int
    expires_at_ms: int | None
    labels: str
    entry: int
    version: bytes
    rivals: bytes


class Versions(Tables):
    by_entry = ("versions", "parents")
    derived = ("memories",)
    listing = ("versions",)
    checks: ClassVar[Mapping[str, str]] = {
        "memories that do not follow from their versions": """
            SELECT count(*) FROM memories m WHERE NOT EXISTS (SELECT 1 FROM versions v
                WHERE (v.entry, v.id, v.version, v.namespace, v.created_us, v.labels)
                    = (m.entry, m.id, m.version, m.namespace, m.created_us, m.labels))""",
        "versions whose memory is not listed, or is deleted": """
            SELECT count(*) FROM versions WHERE id IN (SELECT id FROM tombstones)
            OR (labels IS NOT NULL AND id NOT IN (SELECT id FROM memories))""",
        "versions that are wrongly marked as replaced or as current": f"""
            SELECT count(*) FROM versions WHERE replaced != {_IS_REPLACED}""",
    }

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        self._new: dict[bytes, _Version] = {}
        """Memories whose only version came in this commit, so there is no winner to choose."""
        self._touched: dict[bytes, str | None] = {}
        """Other memories that may have changed, each with the agent that deleted it, if one did."""
        self._digests: dict[int, bytes] = {}
        """By entry: a hash of the text of each version that came in this commit."""

    def add(self, entries: Sequence[Admitted]) -> None:
        """Add versions. The caller has left out those of deleted memories."""
        versions = [self._row_of(each) for each in entries]
        known: set[bytes] = set()
        for marks, chunk in in_lists([each.id for each in versions]):
            sql = f"""WITH asked(id) AS (VALUES {marks.replace("?", "(?)")}) SELECT id FROM asked
                      WHERE EXISTS (SELECT 1 FROM versions WHERE id = asked.id)"""
            known.update(id_ for (id_,) in self._db.execute(sql, chunk))
        insert(self._db, "versions", versions)
        for each, version in zip(entries, versions, strict=True):
            id_ = version.id
            if version.first and version.labels and id_ not in known and id_ not in self._touched:
                self._new[id_] = version
            else:
                self._touch(id_)
                parents = sorted(set(each.header.parents))
                insert(self._db, "parents", [(id_, parent, each.entry) for parent in parents])
                self._mark_replaced(id_, [version.version, *parents])
            known.add(id_)

    def retract(self, entry: int) -> None:
        db = self._db
        for id_ in delete_returning(db, "id", "versions WHERE entry = ?", (entry,)):
            parents = delete_returning(db, "version", "parents WHERE entry = ?", (entry,))
            self._mark_replaced(id_, parents)
            self._touch(id_)

    def on_damaged(self, entry: int) -> None:
        """Hide the version. It can still win, so that an older version's expiry does not apply."""
        self._db.execute(f"{_WITHOUT_BODY} WHERE entry = ?", (entry,))
        for (id_,) in self._db.execute("SELECT id FROM versions WHERE entry = ?", (entry,)):
            self._touch(id_)

    def winner(self, id_: bytes) -> int | None:
        """The entry of a memory's winning version, whether or not this node has its body."""
        winner, _ = self._heads(id_)
        return winner.entry if winner else None

    def forget(self, id_: bytes, deleted_by: str) -> list[int]:
        """Remove a deleted memory. Returns the entries of its versions."""
        self._touch(id_)
        self._touched[id_] = deleted_by
        self._db.execute("DELETE FROM parents WHERE id = ?", (id_,))
        return delete_returning(self._db, "entry", "versions WHERE id = ?", (id_,))

    def expire(self, id_: bytes) -> list[int]:
        """Stop showing an expired memory, but keep its versions' rows. Returns their entries."""
        self._db.execute("DELETE FROM memories WHERE id = ?", (id_,))
        self._db.execute(f"{_WITHOUT_BODY} WHERE id = ?", (id_,))
        sql = "SELECT entry FROM versions WHERE id = ?"
        return [entry for (entry,) in self._db.execute(sql, (id_,)).fetchall()]

    def flush(self) -> None:
        if not (self._new or self._touched):
            return
        new, touched, self._new, self._touched = self._new, self._touched, {}, {}
        rows: list[Row] = []
        changes = []
        for version in new.values():
            rows.append(_shown(version, version.sender, version.expires_at_ms, [version]))
            changes.append(self._change(version, STORED, version.expires_at_ms))
        insert(self._db, "memories", rows)
        for id_, deleted_by in touched.items():
            if change := self._update_shown(id_, deleted_by):
                changes.append(change)
        self._digests = {}
        if changes:
            self._tx.changes.of(MemoryChanges).memories += changes

    def before_replay(self) -> None:
        self._db.execute(f"UPDATE versions SET replaced = {_IS_REPLACED}")

    def _row_of(self, admitted: Admitted) -> _Version:
        header, content = admitted.header, admitted.content
        created_us = labels = None
        if isinstance(content, MemoryVersion):
            created_us = content.created_at_us
            labels = label("tier", content.tier)
            if tags := content.tags:
                labels = " ".join([labels, *(label("tag", tag) for tag in tags)])
            self._digests[admitted.entry] = hashlib.sha256(content.content.encode()).digest()
        return _Version(
            admitted.entry,
            header.object_id,
            version_of(header),
            header.namespace,
            header.sender,
            header.clock,
            header.expires_at_ms or None,
            not header.parents,
            created_us,
            labels,
        )

    def _touch(self, id_: bytes) -> None:
        self._new.pop(id_, None)
        self._touched.setdefault(id_, None)

    def _mark_replaced(self, id_: bytes, versions: Iterable[bytes]) -> None:
        sql = """UPDATE versions INDEXED BY versions_by_name
                 SET replaced = EXISTS (SELECT 1 FROM parents WHERE id = ?1 AND version = ?2)
                 WHERE id = ?1 AND version = ?2"""
        self._db.executemany(sql, [(id_, version) for version in versions])

    def _update_shown(self, id_: bytes, deleted_by: str | None) -> MemoryChange | None:
        db = self._db
        rows = db.execute("SELECT * FROM memories WHERE id = ?", (id_,)).fetchall()
        before = _Shown(*rows[0]) if rows else None
        winner, readable = self._heads(id_)
        if not readable:
            readable = self._fallback(id_)
        if not (winner and readable):
            db.execute("DELETE FROM memories WHERE id = ?", (id_,))
            if before is None:
                return None
            change = WITHDRAWN if deleted_by is None else DELETED
            return MemoryChange(id_, before.namespace, change, deleted_by or "", b"", None)
        best = readable[0]
        after = _shown(best, self._creator(best), winner.expires_at_ms, readable)
        if after == before:
            return None
        insert(db, "memories", [after])
        if before and before._replace(entry=after.entry) == after:
            return None  # Only the entry has changed, and it carries the same version.
        cause = next((each for each in readable if each.entry in self._digests), best)
        return self._change(cause, UPDATED if before else STORED, after.expires_at_ms)

    def _heads(self, id_: bytes) -> tuple[_Version | None, list[_Version]]:
        """The winner, and the versions that have bodies and are not replaced, best first."""
        sql = "SELECT * FROM versions INDEXED BY versions_by_standing WHERE id = ? AND replaced = 0"
        rows = sorted(map(_Version._make, self._db.execute(sql, (id_,))), key=self._rank)
        # A version that several entries carry is ranked by the earliest of them.
        heads: dict[bytes, _Version] = {}
        for row in rows:
            if row.version not in heads or (row.labels and not heads[row.version].labels):
                heads[row.version] = row
        ranked = list(reversed(heads.values()))
        return next(iter(ranked), None), [each for each in ranked if each.labels]

    def _rank(self, version: _Version) -> tuple[int, bytes, int]:
        return version.clock, self._tx.logs.of_entry(version.entry).name, version.entry

    def _fallback(self, id_: bytes) -> list[_Version]:
        """The best replaced version that has a body. A retry does not raise a version's rank."""
        sql = """SELECT * FROM versions INDEXED BY versions_in_reserve
                 WHERE id = ? AND replaced = 1 AND labels IS NOT NULL ORDER BY clock DESC"""
        best: list[_Version] = []
        with closing(self._db.execute(sql, (id_,))) as rows:
            for row in map(_Version._make, rows):
                if best and row.clock < best[0].clock:
                    break
                copies = self._copies(row)
                if not best or self._rank(copies[0]) > self._rank(best[0]):
                    best = copies
        return [each for each in best if each.labels][:1]

    def _copies(self, version: _Version) -> list[_Version]:
        """The rows of all the entries that carry this version, earliest first."""
        sql = "SELECT * FROM versions INDEXED BY versions_by_name WHERE id = ? AND version = ?"
        rows = self._db.execute(sql, (version.id, version.version))
        return sorted(map(_Version._make, rows), key=self._rank)

    def _creator(self, shown: _Version) -> str:
        """The first version's sender. Until that version is here as proof, the editor instead."""
        row = self._db.execute(f"SELECT sender {FIRSTS} LIMIT 1", (shown.id,)).fetchone()
        return str(row[0]) if row else shown.sender

    def _change(self, version: _Version, change: str, expires_at_ms: int | None) -> MemoryChange:
        digest = self._digests.get(version.entry, b"")
        return MemoryChange(
            version.id, version.namespace, change, version.sender, digest, expires_at_ms
        )


def _shown(
    best: _Version, creator: str, expires_at_ms: int | None, readable: Sequence[_Version]
) -> _Shown:
    assert best.created_us is not None and best.labels is not None
    others = b"".join(each.version for each in readable[1:])
    return _Shown(
        best.id,
        best.namespace,
        creator,
        best.created_us,
        expires_at_ms,
        best.labels,
        best.entry,
        best.version,
        others,
    )
