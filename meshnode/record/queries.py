"""Reads for reports: which entries are held (stored but refused) or damaged, and what they say."""

from collections.abc import Sequence
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.entries import decode_header
from meshnode.model.names import LogName
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Queries, in_lists
from meshnode.wire.v1.log_pb2 import Header


class Stored(NamedTuple):
    """An entry. Its header has not been checked against its checksum."""

    log: LogName
    position: int
    header: Header
    held: str | None
    """Why it is refused, or None if it is admitted."""
    erased: bool
    has_body: bool


class RecordQueries(Queries):
    async def count_held(self) -> int:
        sql = "SELECT count(*) FROM entries INDEXED BY entries_held WHERE held IS NOT NULL"
        return int((await self._fetch(sql))[0][0])

    async def count_damaged(self) -> int:
        return int((await self._fetch("SELECT count(DISTINCT entry) FROM damaged"))[0][0])

    async def list_held(self) -> list[Stored]:
        """The first page of the held entries."""
        return await self._entries("held IS NOT NULL ORDER BY key LIMIT ?", limits.PAGE_ROWS)

    async def find_held(self, kind: int, *needles: bytes) -> list[Stored]:
        """Some held entries of this kind whose encoded headers contain all of these bytes."""
        where = f"held IS NOT NULL{' AND instr(header, ?)' * len(needles)} LIMIT 100"
        return [each for each in await self._entries(where, *needles) if each.header.kind == kind]

    async def entry_at(self, log: bytes, position: int) -> Stored | None:
        if position > limits.POSITION:
            return None
        where = f"key = (SELECT id << {LOW_BITS} FROM logs WHERE name = ?) + ?"
        return next(iter(await self._entries(where, log, position)), None)

    async def entries(self, keys: Sequence[int]) -> list[Stored]:
        """The entries that a view's column `entry` refers to."""
        found = []
        for marks, chunk in in_lists(keys):
            found += await self._entries(f"key IN ({marks})", *chunk)
        return found

    async def _entries(self, where: str, *parameters: object) -> list[Stored]:
        sql = f"""SELECT name, key & {LOW_MASK}, CAST(header AS BLOB), held, erased,
                         body IS NOT NULL
                  FROM entries JOIN logs ON logs.id = key >> {LOW_BITS} WHERE {where}"""
        return [
            Stored(log, position, decode_header(raw), held, bool(erased), bool(has_body))
            for log, position, raw, held, erased, has_body in await self._fetch(sql, parameters)
        ]
