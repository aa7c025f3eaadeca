"""Writes the word index, and erases from it."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path

from meshnode.model import limits
from meshnode.record.sqlite.database import Row, in_lists, insert, truncate_wal
from meshnode.search import terms
from meshnode.search.budget import tokens_of
from meshnode.search.files import DamagedError, guarded, note, noted, open_as, transaction
from meshnode.search.source import STAMP, Shown

_FORMAT = f"words 1, Unicode {unicodedata.unidata_version}"
"""Change it with the schema, or with how text is cut into terms."""

_SCHEMA = """
-- The columns that a `Filter` names are those of the store's table.
CREATE TABLE memories (
    row INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    namespace TEXT NOT NULL,
    labels TEXT NOT NULL,
    version BLOB NOT NULL,
    creator TEXT NOT NULL,
    expires_at_ms INTEGER,
    tokens INTEGER NOT NULL,
    digest BLOB NOT NULL
);
-- By `row`. The text is already cut into terms, which `ascii` leaves as they are.
CREATE VIRTUAL TABLE words USING fts5 (title, content, tags, tokenize = 'porter ascii')
"""

_CHECKED_BYTES = 16 * limits.MIB
"""A larger file is not read through at each start. Its damage shows when it is met."""
OPTIMIZES = 500
"""In SQLite 3.40 each adds two levels to the index, and with 2,000 it counts as corrupt."""


class Words:
    """For one thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db = db = open_as(path, _FORMAT, _SCHEMA)
        with guarded(path):
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216")
            self.has_remains = bool(noted(db, "remains"))
            """Whether the files may hold words of a memory that has left the index."""
            self._is_compact = False
            # A transaction that was cut short leaves words in the WAL, and no row to say whose.
            self.has_remains |= not truncate_wal(db)
            if path.stat().st_size <= _CHECKED_BYTES:
                self._check()

    def stamps(self) -> dict[bytes, Row]:
        with guarded(self._path):
            rows = self._db.execute(f"SELECT CAST(id AS BLOB), {STAMP} FROM memories")
            return {row[0]: row[1:] for row in rows}

    def digests(self) -> dict[bytes, bytes]:
        """The oldest first."""
        with guarded(self._path):
            sql = "SELECT CAST(id AS BLOB), CAST(digest AS BLOB) FROM memories ORDER BY row"
            return dict(self._db.execute(sql))

    def apply(self, memories: Mapping[bytes, Shown | None]) -> None:
        db = self._db
        if not self._path.exists():
            raise DamagedError(self._path, "it was removed")
        with transaction(db, self._path):
            before: dict[bytes, int] = {}
            for marks, chunk in in_lists(list(memories)):
                rows = f"FROM memories WHERE id IN ({marks})"
                before.update(db.execute(f"SELECT id, row {rows}", chunk))
                db.execute(f"DELETE {rows}", chunk)
            db.executemany("DELETE FROM words WHERE rowid = ?", zip(sorted(before.values())))
            if any(memories[id_] is None for id_ in before):
                note(db, "remains", True)
                self.has_remains, self._is_compact = True, False
            (last,) = db.execute("SELECT coalesce(max(row), 0) FROM memories").fetchone()
            shown = list(enumerate((pair for pair in memories.items() if pair[1]), last + 1))
            insert(db, "memories", [_row(row, id_, each) for row, (id_, each) in shown if each])
            db.executemany(
                "INSERT INTO words (rowid, title, content, tags) VALUES (?, ?, ?, ?)",
                [(row, *_texts(each)) for row, (_, each) in shown if each],
            )

    def scrub(self) -> None:
        """Queries go on meanwhile. A long one can leave `has_remains` set, for another try."""
        with guarded(self._path):
            try:
                if not self._is_compact:
                    self._drop_deleted_terms()
                    self._db.execute("VACUUM")  # `secure_delete` misses the copies of moved rows
                    self._is_compact = True
            finally:  # a VACUUM that has filled the disk must give the room back to the store
                is_truncated = truncate_wal(self._db)
            if is_truncated:
                note(self._db, "remains", False)
                self.has_remains = False

    def _drop_deleted_terms(self) -> None:
        """FTS5 records a delete by writing its terms again. Only a merge drops both copies."""
        before = noted(self._db, "optimizes")
        count = before + 1 if isinstance(before, int) and before < OPTIMIZES else 0
        command = "rebuild" if before == OPTIMIZES else "optimize"
        with transaction(self._db, self._path):
            self._db.execute("INSERT INTO words (words) VALUES (?)", (command,))
            note(self._db, "optimizes", count)

    def _check(self) -> None:
        if self._db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
            raise DamagedError(self._path, "it fails SQLite's check")
        self._db.execute("INSERT INTO words (words) VALUES ('integrity-check')")


def _row(row: int, id_: bytes, shown: Shown) -> Row:
    tokens = tokens_of(shown.version)
    return row, id_, shown.namespace, shown.labels, *shown.stamp, tokens, shown.digest


def _texts(shown: Shown) -> list[str]:
    version = shown.version
    return [
        terms.indexed(text) for text in (version.title, version.content, " ".join(version.tags))
    ]
