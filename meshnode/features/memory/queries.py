"""Reads of memories. Each version is checked against its header before it is returned."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from meshnode.features.memory.tables.versions import FIRSTS, label
from meshnode.model import limits
from meshnode.model.entries import SALT_BYTES
from meshnode.model.globs import matches_namespace
from meshnode.model.memories import PREFIX_BYTES, VERSION_BYTES
from meshnode.model.names import NodeKey, origin_of
from meshnode.record.repair.integrity import BODY, HEADER, Suspect, is_sound_body, sound_header
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Fetch, Row, in_lists, look_up
from meshnode.wire.v1.log_pb2 import Header

CONFLICT_BYTES = 6 * limits.MIB
"""Shown beside one memory. Its history has the rest."""

Place = tuple[int, bytes]
"""In a listing: a time, and an id or a version."""


@dataclass(frozen=True, slots=True)
class Filter:
    now_ms: int
    readable: Sequence[str] = ("**",)
    """The reader's patterns."""
    namespace: str = "**"
    tags: Sequence[str] = ()
    creator: str = ""
    tier: str = ""

    def sql(self) -> tuple[str, list[object]]:
        """A condition on the columns of `memories`, and its parameters."""
        terms: list[tuple[str, Sequence[object]]] = [
            ("(expires_at_ms IS NULL OR expires_at_ms > ?)", [self.now_ms]),
            _in_namespaces(self.readable),
            _in_namespaces([self.namespace]),
            *(("instr(labels, ?)", [label("tag", tag)]) for tag in self.tags),
        ]
        if self.creator:
            terms.append(("creator = ?", [self.creator]))
        if self.tier:
            terms.append(("instr(labels, ?)", [label("tier", self.tier)]))
        return " AND ".join(sql for sql, _ in terms), [p for _, each in terms for p in each]


class Version(NamedTuple):
    header: Header
    origin: NodeKey
    body: bytes

    @property
    def content(self) -> bytes:
        return self.body[SALT_BYTES:]


@dataclass(slots=True)
class Listed:
    shown: Version
    creator: str
    created_us: int
    expires_at_ms: int
    conflicts: list[Version] = field(default_factory=list)
    rivals: list[bytes] = field(default_factory=list)
    """The names of all the losing versions, even of those that are left out of `conflicts`."""


class MemoryReader:
    def __init__(self, fetch: Fetch, suspect: Suspect = lambda *_: None) -> None:
        self._fetch = fetch
        self._suspect = suspect

    async def page(
        self, select: Filter, limit: int, after: Place | None = None
    ) -> tuple[list[Listed], Place | None]:
        """Newest first, and where to go on if more follow. A page also ends at a size in bytes."""
        where, parameters = select.sql()
        if after:
            where, parameters = f"{where} AND (created_us, id) < (?, ?)", [*parameters, *after]
        index = "memories_by_age" if "*" in select.namespace else "memories_by_namespace"
        sql = f"""SELECT created_us, id FROM memories INDEXED BY {index} WHERE {where}
                  ORDER BY created_us DESC, id DESC LIMIT ?"""
        places = await self._fetch(sql, [*parameters, limit + 1])
        listed, count = await self.load(select, [id_ for _, id_ in places[:limit]])
        return listed, (places[count - 1][0], places[count - 1][1]) if count < len(places) else None

    async def load(self, select: Filter, ids: Sequence[bytes]) -> tuple[list[Listed], int]:
        """Those that match, in this order, and how many of the ids fitted a page."""
        where, parameters = select.sql()
        rows: dict[bytes, Row] = {}
        for marks, chunk in in_lists(ids):
            sql = f"""SELECT id, entry, (SELECT size FROM placed p WHERE p.entry = m.entry),
                             creator, created_us, expires_at_ms, CAST(rivals AS BLOB)
                      FROM memories m WHERE id IN ({marks}) AND {where}"""
            rows.update((row[0], row) for row in await self._fetch(sql, [*chunk, *parameters]))
        losers = {id_: await self._losers(id_, row[-1]) for id_, row in rows.items() if row[-1]}
        sizes = (
            (rows[id_][2] or 0) + sum(size for _, size in losers.get(id_, ())) if id_ in rows else 0
            for id_ in ids
        )
        count = max(
            sum(total <= limits.PAGE_BYTES for total in accumulate(sizes)), min(len(ids), 1)
        )
        fitting = [rows[id_] for id_ in ids[:count] if id_ in rows]
        wanted = {row[1]: row[0] for row in fitting}
        wanted |= {entry: row[0] for row in fitting for entry, _ in losers.get(row[0], ())}
        versions = await self._versions(wanted)
        listed = []
        for id_, entry, _, creator, created_us, expires_at_ms, rivals in fitting:
            shown = versions.get(entry)
            if shown and matches_namespace(select.readable, shown.header.namespace):
                others = [versions[each] for each, _ in losers.get(id_, ()) if each in versions]
                listed.append(
                    Listed(shown, creator, created_us, expires_at_ms or 0, others, _names(rivals))
                )
        return listed, count

    async def history(
        self, id_: bytes, limit: int, after: Place | None = None
    ) -> tuple[list[Version], Place | None]:
        sql = """SELECT min(clock) AS time, version, v.entry, size
                 FROM versions v JOIN placed USING (entry) WHERE id = ? AND labels IS NOT NULL
                 GROUP BY version HAVING ?2 IS NULL OR (time, version) < (?2, ?3)
                 ORDER BY time DESC, version DESC LIMIT ?4"""
        rows = await self._fetch(sql, (id_, *(after or (None, None)), limit + 1))
        totals = accumulate(row[3] for row in rows[:limit])
        count = sum(total <= limits.PAGE_BYTES for total in totals)
        versions = await self._versions({row[2]: id_ for row in rows[:count]})
        found = [versions[row[2]] for row in rows[:count] if row[2] in versions]
        return found, (rows[count - 1][0], rows[count - 1][1]) if count < len(rows) else None

    async def first_versions(self, id_: bytes) -> list[Version]:
        sql = f"SELECT entry {FIRSTS} AND labels IS NOT NULL GROUP BY version LIMIT 4"
        entries = await self._fetch(sql, (id_,))
        return list((await self._versions({entry: id_ for (entry,) in entries})).values())

    async def fate(self, id_: bytes) -> tuple[str, str] | None:
        """The namespace of a memory that is not shown, and why it is not."""
        sql = """SELECT namespace, 'deleted' FROM tombstones WHERE id = ?1
                 UNION ALL SELECT namespace, 'expired' FROM memories WHERE id = ?1
                 UNION ALL SELECT namespace, iif(erased, 'expired', 'bodiless')
                     FROM versions JOIN entries ON key = entry WHERE id = ?1 LIMIT 1"""
        return next(((name, why) for name, why in await self._fetch(sql, (id_,))), None)

    async def namespaces(self, select: Filter) -> list[Row]:
        where, parameters = select.sql()
        sql = f"""SELECT namespace, count(*) FROM memories INDEXED BY memories_by_namespace
                  WHERE {where} GROUP BY namespace ORDER BY namespace LIMIT ?"""
        return await self._fetch(sql, [*parameters, limits.NAMESPACES + 1])

    async def _losers(self, id_: bytes, rivals: bytes) -> list[tuple[int, int]]:
        """Entries and sizes, best first."""
        sql = """SELECT version, min(v.entry), size
                 FROM versions v INDEXED BY versions_by_standing JOIN placed USING (entry)
                 WHERE id = ? AND replaced = 0 AND labels IS NOT NULL GROUP BY version"""
        found = {name: (entry, size) for name, entry, size in await self._fetch(sql, (id_,))}
        ranked = [found[name] for name in _names(rivals)[: limits.PARENTS] if name in found]
        totals = accumulate(size for _, size in ranked)
        return ranked[: sum(total <= CONFLICT_BYTES for total in totals)]

    async def _versions(self, ids: dict[int, bytes]) -> dict[int, Version]:
        """By entry, given the memory that each should belong to."""
        found = {}
        for marks, chunk in in_lists(list(ids)):
            sql = f"""SELECT name, key, {HEADER}, {BODY} FROM entries
                      JOIN logs ON logs.id = key >> {LOW_BITS} WHERE key IN ({marks})"""
            for log, key, raw, checksum, body in await self._fetch(sql, chunk):
                header = sound_header(key, raw, checksum)
                if header is None or not is_sound_body(header, body):
                    self._suspect(log, key & LOW_MASK, key & LOW_MASK)
                elif body and header.object_id == ids[key]:
                    found[key] = Version(header, origin_of(log), body)
        return found


class MemoryLookups:
    """Index lookups on the write path. They take microseconds, far less than a hop to a thread."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def known(self, ids: Sequence[bytes]) -> dict[bytes, bool]:
        """Those of which this node has heard, and whether each is deleted."""
        found: dict[bytes, bool] = {}
        for marks, chunk in in_lists(ids):
            sql = f"""WITH asked(id) AS (VALUES {marks.replace("?", "(?)")})
                      SELECT id, 0 FROM asked
                      WHERE EXISTS (SELECT 1 FROM versions WHERE id = asked.id)
                      UNION ALL SELECT id, 1 FROM asked CROSS JOIN tombstones USING (id)"""
            found.update((id_, bool(deleted)) for id_, deleted in look_up(self._db, sql, chunk))
        return found

    def akin(self, namespace: str, id_or_nonce: bytes) -> list[tuple[bytes, str]]:
        """Id and creator of the memories, listed or deleted, whose ids begin alike."""
        prefix = id_or_nonce[:PREFIX_BYTES]
        return self._between(namespace, prefix, prefix + b"\xff" * VERSION_BYTES)

    def is_in(self, namespace: str, id_: bytes) -> bool:
        """Listed or deleted."""
        return bool(self._between(namespace, id_, id_))

    def _between(self, namespace: str, low: bytes, high: bytes) -> list[tuple[bytes, str]]:
        sql = " UNION ALL ".join(
            f"SELECT id, creator FROM {table} WHERE id BETWEEN ?1 AND ?2 AND +namespace = ?3"
            for table in ("memories", "tombstones")
        )
        return [(id_, creator) for id_, creator in look_up(self._db, sql, (low, high, namespace))]


def _names(rivals: bytes) -> list[bytes]:
    return [rivals[at : at + VERSION_BYTES] for at in range(0, len(rivals), VERSION_BYTES)]


def _in_namespaces(globs: Sequence[str]) -> tuple[str, list[object]]:
    if "**" in globs:
        return "1", []
    terms: list[str] = []
    parameters: list[object] = []
    for glob in globs:
        parent, _, last = glob.rpartition("/")
        below = [f"{parent}/", f"{parent}0"]  # 0 follows /
        if glob == "*":
            terms.append("NOT instr(namespace, '/')")
        elif last == "**":
            terms.append("namespace = ? OR (namespace > ? AND namespace < ?)")
            parameters += [parent, *below]
        elif last == "*":
            terms.append(
                "(namespace > ? AND namespace < ? AND NOT instr(substr(namespace, ?), '/'))"
            )
            parameters += [*below, len(parent) + 2]
        else:
            terms.append("namespace = ?")
            parameters.append(glob)
    return f"({' OR '.join(terms) or '0'})", parameters
