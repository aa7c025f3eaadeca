"""Reads of memories. Each version is checked against its header before it is returned."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from meshnode.features.memory.tables.versions import FIRSTS
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES
from meshnode.model.globs import matches_namespace
from meshnode.model.memories import PREFIX_BYTES, VERSION_BYTES
from meshnode.model.names import NodeKey, origin_of
from meshnode.record.integrity import BODY, HEADER, intact_header, matches_hash
from meshnode.record.sqlite.database import (
    LOW_BITS,
    LOW_MASK,
    Queries,
    Row,
    explained,
    in_lists,
    read_only_uri,
)
from meshnode.search.source import Filter, SourceMemory, Stamp
from meshnode.wire.v1.log_pb2 import Header, MemoryVersion

CONFLICT_BYTES = 6 * limits.MIB
"""A memory is returned with up to this many bytes of conflicting versions. Its history has all."""

Position = tuple[int, bytes]
"""A position in a listing: a time, and the id of a memory or of a version."""

_INDEX_STEP_BYTES = limits.MIB
_INDEX_STAMP_ROWS = 2000


class Version(NamedTuple):
    header: Header
    origin: NodeKey
    body: bytes

    @property
    def content(self) -> bytes:
        return self.body[SALT_BYTES:]


class Memory(NamedTuple):
    shown: Version
    """The current version, or the winner if several are in conflict."""
    creator: str
    expires_at_ms: int
    conflicts: list[Version]
    conflict_ids: list[bytes]
    """The ids of all versions that lost to `shown`, even those that do not fit `conflicts`."""


class MemoryQueries(Queries):
    reader = "listings"

    async def page(
        self, select: Filter, limit: int, after: Position | None = None
    ) -> tuple[list[Memory], Position | None]:
        """A page of memories, newest first, and the position to continue from if more follow."""
        where, parameters = select.sql()
        if after:
            where, parameters = f"{where} AND (created_us, id) < (?, ?)", [*parameters, *after]
        index = "memories_by_age" if "*" in select.namespace else "memories_by_namespace"
        sql = f"""SELECT created_us, id FROM memories INDEXED BY {index} WHERE {where}
                  ORDER BY created_us DESC, id DESC LIMIT ?"""
        positions = await self._fetch(sql, [*parameters, limit + 1])
        memories, count = await self.load(select, [id_ for _, id_ in positions[:limit]])
        return memories, positions[count - 1] if count < len(positions) else None

    async def load(self, select: Filter, ids: Sequence[bytes]) -> tuple[list[Memory], int]:
        """The memories that pass the filter, in this order, and how many ids fitted one page."""
        where, parameters = select.sql()
        rows: dict[bytes, Row] = {}
        entries: dict[bytes, list[tuple[int, int]]] = {}  # The key and size of each version.
        for marks, chunk in in_lists(ids):
            sql = f"""SELECT id, entry, (SELECT size FROM placed p WHERE p.entry = m.entry),
                             creator, expires_at_ms, CAST(rivals AS BLOB)
                      FROM memories m WHERE id IN ({marks}) AND {where}"""
            found = await self._fetch(sql, [*chunk, *parameters])
            for id_, entry, size, creator, expires_at_ms, rivals in found:
                conflict_ids = _version_ids(rivals)
                conflicts = await self._conflicts(id_, conflict_ids) if rivals else []
                entries[id_] = [(entry, size or 0), *conflicts]
                rows[id_] = creator, expires_at_ms or 0, conflict_ids
        sizes = (sum(size for _, size in entries.get(id_, ())) for id_ in ids)
        count = max(_count_within(sizes, limits.PAGE_BYTES), min(len(ids), 1))
        fitting = [id_ for id_ in ids[:count] if id_ in rows]
        versions = await self._versions({key: id_ for id_ in fitting for key, _ in entries[id_]})
        memories = []
        for id_ in fitting:
            shown, *others = (versions.get(key) for key, _ in entries[id_])
            if shown and matches_namespace(select.readable, shown.header.namespace):
                creator, expires_at_ms, conflict_ids = rows[id_]
                intact = list(filter(None, others))
                memories.append(Memory(shown, creator, expires_at_ms, intact, conflict_ids))
        return memories, count

    async def history(
        self, id_: bytes, limit: int, after: Position | None = None
    ) -> tuple[list[Version], Position | None]:
        sql = """SELECT min(clock) AS time, version, v.entry, size
                 FROM versions v JOIN placed USING (entry) WHERE id = ? AND labels IS NOT NULL
                 GROUP BY version HAVING ?2 IS NULL OR (time, version) < (?2, ?3)
                 ORDER BY time DESC, version DESC LIMIT ?4"""
        rows = await self._fetch(sql, (id_, *(after or (None, None)), limit + 1))
        count = _count_within((row[3] for row in rows[:limit]), limits.PAGE_BYTES)
        versions = await self._versions({row[2]: id_ for row in rows[:count]})
        found = [versions[row[2]] for row in rows[:count] if row[2] in versions]
        return found, rows[count - 1][:2] if count < len(rows) else None

    async def first_versions(self, id_: bytes) -> list[Version]:
        """The versions without parents. A dedupe key used on two hosts can give several."""
        sql = f"SELECT entry {FIRSTS} AND labels IS NOT NULL GROUP BY version LIMIT 4"
        entries = await self._fetch(sql, (id_,))
        return list((await self._versions({entry: id_ for (entry,) in entries})).values())

    async def why_absent(self, id_: bytes, now_ms: int) -> tuple[str, str]:
        """For a memory that cannot be loaded: its namespace, and the reason.

        The reason is "deleted", "expired", "unknown", or "bodiless" if only its header is here.
        """
        sql = """SELECT namespace, 'deleted' FROM tombstones WHERE id = ?1
                 UNION ALL SELECT namespace, iif(expires_at_ms <= ?2, 'expired', 'bodiless')
                     FROM memories WHERE id = ?1
                 UNION ALL SELECT namespace, iif(erased, 'expired', 'bodiless')
                     FROM versions JOIN entries ON key = entry WHERE id = ?1 LIMIT 1"""
        rows = await self._fetch(sql, (id_, now_ms))
        return rows[0] if rows else ("", "unknown")

    async def has_any(self) -> bool:
        return bool(await self._fetch("SELECT 1 FROM memories LIMIT 1"))

    async def namespaces(self, select: Filter) -> list[tuple[str, int]]:
        """Each namespace with its number of memories. An extra row shows that there are more."""
        where, parameters = select.sql()
        sql = f"""SELECT namespace, count(*) FROM memories INDEXED BY memories_by_namespace
                  WHERE {where} GROUP BY namespace ORDER BY namespace LIMIT ?"""
        return await self._fetch(sql, [*parameters, limits.NAMESPACES + 1])

    async def _conflicts(self, id_: bytes, ids: list[bytes]) -> list[tuple[int, int]]:
        """The entry key and size of each conflicting version that is returned, best first."""
        sql = """SELECT version, min(v.entry), size
                 FROM versions v INDEXED BY versions_by_standing JOIN placed USING (entry)
                 WHERE id = ? AND replaced = 0 AND labels IS NOT NULL GROUP BY version"""
        found = {version: (entry, size) for version, entry, size in await self._fetch(sql, (id_,))}
        ranked = [found[each] for each in ids[: limits.PARENTS] if each in found]
        return ranked[: _count_within((size for _, size in ranked), CONFLICT_BYTES)]

    async def _versions(self, ids: dict[int, bytes]) -> dict[int, Version]:
        """Reads versions by entry key. `ids` maps each key to the memory it must belong to."""
        found = {}
        for marks, chunk in in_lists(list(ids)):
            sql = f"""SELECT name, key, {HEADER}, {BODY} FROM entries
                      JOIN logs ON logs.id = key >> {LOW_BITS} WHERE key IN ({marks})"""
            for log, key, raw, checksum, body in await self._fetch(sql, chunk):
                header = intact_header(key, raw, checksum)
                if header is None or not matches_hash(header, body):
                    self._suspect(log, key & LOW_MASK, key & LOW_MASK)
                elif body and header.object_id == ids[key]:
                    found[key] = Version(header, origin_of(log), body)
        return found

    def known(self, ids: Sequence[bytes]) -> dict[bytes, bool]:
        """Maps each id that this node has a version or tombstone for to whether it is deleted."""
        found: dict[bytes, bool] = {}
        for marks, chunk in in_lists(ids):
            sql = f"""WITH asked(id) AS (VALUES {marks.replace("?", "(?)")})
                      SELECT id, 0 FROM asked
                      WHERE EXISTS (SELECT 1 FROM versions WHERE id = asked.id)
                      UNION ALL SELECT id, 1 FROM asked CROSS JOIN tombstones USING (id)"""
            found.update((id_, bool(deleted)) for id_, deleted in self._look_up(sql, chunk))
        return found

    def with_same_prefix(self, namespace: str, id_or_nonce: bytes) -> list[tuple[bytes, str]]:
        """The id and creator of each memory, even a deleted one, whose id begins the same way."""
        prefix = id_or_nonce[:PREFIX_BYTES]
        return self._between(namespace, prefix, prefix + b"\xff" * VERSION_BYTES)

    def is_in(self, namespace: str, id_: bytes) -> bool:
        """Whether the namespace has this memory, or its tombstone."""
        return bool(self._between(namespace, id_, id_))

    def _between(self, namespace: str, low: bytes, high: bytes) -> list[tuple[bytes, str]]:
        sql = " UNION ALL ".join(
            f"SELECT id, creator FROM {table} WHERE id BETWEEN ?1 AND ?2 AND +namespace = ?3"
            for table in ("memories", "tombstones")
        )
        return self._look_up(sql, (low, high, namespace))


class IndexSource:
    """The `MemorySource` of the search index, which runs in another process.

    Each read is one short statement that is fetched whole. An open transaction would keep the node
    from truncating its WAL, which is how deleted text leaves the store's files.
    """

    def __init__(self, store: Path) -> None:
        self._path = store
        with explained(store):
            self._db = sqlite3.connect(read_only_uri(store), uri=True, check_same_thread=False)

    def stamps(self) -> Iterator[tuple[bytes, int, Stamp]]:
        sql = f"""SELECT CAST(id AS BLOB), CAST(created_us AS INTEGER),
                         version, creator, expires_at_ms
                  FROM memories WHERE id > ? ORDER BY id LIMIT {_INDEX_STAMP_ROWS}"""
        after = b""
        while (rows := self._query(sql, [after])) and rows[-1][0] > after:
            yield from ((row[0], row[1], row[2:]) for row in rows)
            after = rows[-1][0]

    def read(self, ids: Sequence[bytes]) -> dict[bytes, SourceMemory | None]:
        found: dict[bytes, SourceMemory | None] = dict.fromkeys(self._first_step(ids))
        for marks, chunk in in_lists(list(found)):
            sql = f"""SELECT m.id, namespace, labels, key, {HEADER}, {BODY},
                             version, creator, expires_at_ms
                      FROM memories m JOIN entries ON key = m.entry WHERE m.id IN ({marks})"""
            for row in self._query(sql, chunk):
                id_, namespace, labels, key, raw, checksum, body = row[:7]
                header = intact_header(key, raw, checksum)
                if header and body and header.object_id == id_ and matches_hash(header, body):
                    version = decode(MemoryVersion, body[SALT_BYTES:])
                    found[id_] = SourceMemory(
                        namespace, labels, row[7:], version, header.sender, header.clock
                    )
        return found

    def _first_step(self, ids: Sequence[bytes]) -> Sequence[bytes]:
        """The ids up to the one at which the bodies exceed `_INDEX_STEP_BYTES`."""
        sizes: dict[bytes, int] = {}
        for marks, chunk in in_lists(ids):
            sql = f"""SELECT id, CAST(size AS INTEGER) FROM memories JOIN placed USING (entry)
                      WHERE id IN ({marks})"""
            sizes.update(self._query(sql, chunk))
        return ids[: _count_within((sizes.get(id_, 0) for id_ in ids), _INDEX_STEP_BYTES) + 1]

    def _query(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        with explained(self._path):
            return self._db.execute(sql, parameters).fetchall()


def _count_within(sizes: Iterable[int], limit: int) -> int:
    """How many of the first sizes add up to no more than the limit."""
    return sum(total <= limit for total in accumulate(sizes))


def _version_ids(rivals: bytes) -> list[bytes]:
    return [rivals[at : at + VERSION_BYTES] for at in range(0, len(rivals), VERSION_BYTES)]
