"""The store, as the index process reads it.

Each read is one short statement, fetched whole: an open transaction would keep the node from
truncating its WAL, which is how deleted text leaves the store's files.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES
from meshnode.record.repair.integrity import BODY, HEADER, is_sound_body, sound_header
from meshnode.record.sqlite.database import Row, explained, in_lists, read_only_uri
from meshnode.wire.v1.log_pb2 import MemoryVersion

ANY_MEMORY = "SELECT 1 FROM memories LIMIT 1"
STAMP = "version, creator, expires_at_ms"
"""Columns of the store and of the index. While they agree, a memory's row is up to date."""

STEP_MEMORIES = 256
_STEP_BYTES = limits.MIB
_STAMP_ROWS = 2000


class Shown(NamedTuple):
    """The version of a memory that the node shows."""

    namespace: str
    labels: str
    stamp: Row
    version: MemoryVersion
    sender: str = ""
    clock: int = 0

    @property
    def expires_at_ms(self) -> int:
        return int(self.stamp[2] or 0)

    @property
    def digest(self) -> bytes:
        """Of the text that is embedded."""
        return hashlib.sha256(f"{self.version.title}\0{self.version.content}".encode()).digest()[
            :16
        ]


class Source:
    """For one thread. A read that fails raises StorageError."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with explained(path):
            self._db = sqlite3.connect(read_only_uri(path), uri=True, check_same_thread=False)

    def stamps(self) -> Iterator[tuple[bytes, int, Row]]:
        """Of every memory, with its time of creation."""
        sql = f"""SELECT CAST(id AS BLOB), CAST(created_us AS INTEGER), {STAMP} FROM memories
                  WHERE id > ? ORDER BY id LIMIT {_STAMP_ROWS}"""
        after = b""
        while (rows := self._all(sql, [after])) and rows[-1][0] > after:
            yield from ((row[0], row[1], row[2:]) for row in rows)
            after = rows[-1][0]

    def read(self, ids: Sequence[bytes]) -> dict[bytes, Shown | None]:
        """The first few of these, and one at least. None for one that is gone, or damaged."""
        step = self._step(ids[:STEP_MEMORIES])
        found: dict[bytes, Shown | None] = dict.fromkeys(step)
        for marks, chunk in in_lists(step):
            sql = f"""SELECT m.id, namespace, labels, key, {HEADER}, {BODY}, {STAMP}
                      FROM memories m JOIN entries ON key = m.entry WHERE m.id IN ({marks})"""
            for id_, namespace, labels, key, raw, checksum, body, *stamp in self._all(sql, chunk):
                header = sound_header(key, raw, checksum)
                if header and body and header.object_id == id_ and is_sound_body(header, body):
                    version = decode(MemoryVersion, body[SALT_BYTES:])
                    found[id_] = Shown(
                        namespace, labels, tuple(stamp), version, header.sender, header.clock
                    )
        return found

    def _step(self, ids: Sequence[bytes]) -> Sequence[bytes]:
        sizes: dict[bytes, int] = {}
        for marks, chunk in in_lists(ids):
            sql = f"""SELECT id, CAST(size AS INTEGER) FROM memories JOIN placed USING (entry)
                      WHERE id IN ({marks})"""
            sizes.update(self._all(sql, chunk))
        total = 0
        for count, id_ in enumerate(ids, 1):
            total += sizes.get(id_, 0)
            if total >= _STEP_BYTES:
                return ids[:count]
        return ids

    def _all(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        with explained(self._path):
            return self._db.execute(sql, parameters).fetchall()
