"""The full-text index of memories, in SQLite's FTS5: its writer and its reader."""

import time
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from meshnode.model import limits
from meshnode.model.errors import StorageError, UnavailableError
from meshnode.model.memories import tokens_of
from meshnode.record.sqlite.database import Row, in_lists, insert, truncate_wal
from meshnode.search.files import DamagedError, IndexFile
from meshnode.search.protocol import Hit
from meshnode.search.source import Filter, SourceMemory, Stamp
from meshnode.search.text import Phrase, index_terms, recall_phrases, search_phrases

_FORMAT = f"words 1, Unicode {unicodedata.unidata_version}"
"""Change this whenever the schema changes, or the way in which text is split into terms."""

_SCHEMA = """
-- The columns that `Filter` uses have the same names as in the store's table.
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
-- Its rowid is `memories.row`. The text is already split into terms, which `ascii` does not change.
CREATE VIRTUAL TABLE words USING fts5 (title, content, tags, tokenize = 'porter ascii')
"""

_CHECKED_BYTES = 16 * limits.MIB
"""A larger file is not checked at each start, so its damage is found only when it is read."""
OPTIMIZES = 500
"""The index is rebuilt after this many runs of FTS5's `optimize`.

In SQLite 3.40 each run adds two levels to the index, and one with 2,000 levels counts as corrupt.
"""
RECALL_PHRASES = 48
"""If a question has more phrases, recall uses only the rarest."""
RARE_MATCHES = 2000
"""Recall first uses only its rarest words, up to this many matches in all: scoring is costly."""

_BM25 = "bm25(words, 4.0, 1.0, 2.0)"  # the weights of title, content and tags


class WordIndex(IndexFile):
    """Writes the index. Use it from one thread only."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.prepare(_FORMAT, _SCHEMA)
        with self.errors():
            self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216")
            self.needs_scrub = bool(self.get_meta("remains"))
            """Whether the files may still contain words of a memory that was removed."""
            self._is_compact = False
            # An interrupted transaction leaves words in the WAL that belong to no row.
            self.needs_scrub |= not truncate_wal(self.db)
            if path.stat().st_size <= _CHECKED_BYTES:
                self._check()

    def stamps(self) -> dict[bytes, Stamp]:
        with self.errors():
            sql = "SELECT CAST(id AS BLOB), version, creator, expires_at_ms FROM memories"
            return {row[0]: row[1:] for row in self.db.execute(sql)}

    def digests(self) -> dict[bytes, bytes]:
        """The digest of each memory's text, in the order in which they were indexed."""
        with self.errors():
            sql = "SELECT CAST(id AS BLOB), CAST(digest AS BLOB) FROM memories ORDER BY row"
            return dict(self.db.execute(sql))

    def apply(self, memories: Mapping[bytes, SourceMemory | None]) -> None:
        """Adds or replaces each memory, and removes those that are given as None."""
        db = self.db
        if not self.path.exists():
            raise DamagedError(self.path, "it was removed")
        with self.transaction():
            before: dict[bytes, int] = {}
            for marks, chunk in in_lists(list(memories)):
                selected = f"FROM memories WHERE id IN ({marks})"
                if found := db.execute(f"SELECT id, row {selected}", chunk).fetchall():
                    before.update(found)
                    db.execute(f"DELETE {selected}", chunk)
            db.executemany("DELETE FROM words WHERE rowid = ?", zip(sorted(before.values())))
            if any(memories[id_] is None for id_ in before):
                self.set_meta("remains", True)
                self.needs_scrub, self._is_compact = True, False
            (last,) = db.execute("SELECT coalesce(max(row), 0) FROM memories").fetchone()
            rows, texts = [], []
            added = ((id_, memory) for id_, memory in memories.items() if memory)
            for row, (id_, memory) in enumerate(added, last + 1):
                namespace, labels, stamp, version, *_ = memory
                rows.append(
                    (row, id_, namespace, labels, *stamp, tokens_of(version), memory.digest)
                )
                fields = (version.title, version.content, " ".join(version.tags))
                texts.append((row, *map(index_terms, fields)))
            insert(db, "memories", rows)
            sql = "INSERT INTO words (rowid, title, content, tags) VALUES (?, ?, ?, ?)"
            db.executemany(sql, texts)

    def scrub(self) -> None:
        """Erases removed memories from the files. A long query can leave `needs_scrub` set."""
        with self.errors():
            try:
                if not self._is_compact:
                    self._drop_deleted_terms()
                    self.db.execute("VACUUM")  # `secure_delete` misses old copies of moved rows
                    self._is_compact = True
            finally:  # If the VACUUM has filled the disk, the store needs that space back.
                is_truncated = truncate_wal(self.db)
            if is_truncated:
                self.set_meta("remains", False)
                self.needs_scrub = False

    def _drop_deleted_terms(self) -> None:
        """FTS5 records a delete by writing its terms again. Only a merge drops both copies."""
        before = self.get_meta("optimizes")
        count = before + 1 if isinstance(before, int) and before < OPTIMIZES else 0
        command = "rebuild" if before == OPTIMIZES else "optimize"
        with self.transaction():
            self.db.execute("INSERT INTO words (words) VALUES (?)", (command,))
            self.set_meta("optimizes", count)

    def _check(self) -> None:
        if self.db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
            raise DamagedError(self.path, "it fails SQLite's check")
        self.db.execute("INSERT INTO words (words) VALUES ('integrity-check')")


class WordSearcher(IndexFile):
    """Reads the index. Use it from one thread at a time. Scores are between 0 and 1."""

    def __init__(self, path: Path) -> None:
        self.deadline = float("inf")
        """A read that is not finished at this monotonic time raises UnavailableError."""
        super().__init__(path)
        with self.errors():
            self.db.executescript("PRAGMA query_only = ON; PRAGMA cache_size = -32768")
        self.db.set_progress_handler(self._is_overdue, 20_000)

    def with_all(self, text: str, select: Filter, count: int) -> list[Hit]:
        """The best memories that contain every word of the text."""
        phrases = search_phrases(text)
        return _scaled(self._best(_joined("AND", phrases), select, count), 1.0) if phrases else []

    def with_any(self, text: str, select: Filter, count: int) -> list[Hit]:
        """The best memories that contain any word of the text.

        The top score is the share of the text's words found in the best memory, so a match on one
        incidental word scores low.
        """
        for phrases in recall_phrases(text):
            counted = sorted((self._frequency(each), each) for each in phrases)
            known = [pair for pair in counted if pair[0]][:RECALL_PHRASES]
            if known and (hits := self._best_of_any(known, select, count)):
                shared = sum(self._has(hits[0].id, phrase) for _, phrase in known)
                return _scaled(hits, max(shared, 1) / min(len(phrases), RECALL_PHRASES))
        return []

    def passing(self, select: Filter, ids: Sequence[bytes] | None = None) -> dict[bytes, int]:
        """The token count of each memory that passes the filter, among `ids` or else among all."""
        where, parameters = select.sql()
        sql = f"SELECT id, tokens FROM memories WHERE {where}"
        if ids is None:
            return dict(self._query(sql, parameters))
        found: dict[bytes, int] = {}
        for marks, chunk in in_lists(ids):
            found.update(self._query(f"{sql} AND id IN ({marks})", [*parameters, *chunk]))
        return found

    def _best_of_any(
        self, known: list[tuple[int, Phrase]], select: Filter, count: int
    ) -> list[Hit]:
        """`known` pairs each phrase with its frequency, rarest first.

        A memory with only common phrases is returned only if the rare ones do not fill the page.
        """
        phrases = [phrase for _, phrase in known]
        totals = accumulate(frequency for frequency, _ in known)
        split = max(1, sum(total <= RARE_MATCHES for total in totals))
        rare, common = _joined("OR", phrases[:split]), _joined("OR", phrases[split:])
        hits = self._best(rare, select, count)
        if not common:
            return hits
        if len(hits) < count:
            return self._best(_joined("OR", phrases), select, count)
        both = self._best(f"({rare}) AND ({common})", select, count)
        merged = {hit.id: hit for hit in hits + both}
        return sorted(merged.values(), key=lambda hit: -hit.score)[:count]

    def _best(self, expression: str, select: Filter, count: int) -> list[Hit]:
        """Of two memories with equal scores, the one that was indexed later comes first."""
        where, parameters = select.sql()
        sql = f"""SELECT id, -{_BM25} AS score, tokens
                  FROM words CROSS JOIN memories ON row = words.rowid
                  WHERE words MATCH ? AND {where} ORDER BY score DESC, row DESC LIMIT ?"""
        return list(map(Hit._make, self._query(sql, [expression, *parameters, count])))

    def _frequency(self, phrase: Phrase) -> int:
        sql = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return int(self._query(sql, [_quoted(phrase), 4 * RARE_MATCHES])[0][0])

    def _has(self, id_: bytes, phrase: Phrase) -> bool:
        sql = """SELECT 1 FROM words
                 WHERE words MATCH ? AND rowid = (SELECT row FROM memories WHERE id = ?)"""
        return bool(self._query(sql, [_quoted(phrase), id_]))

    def _query(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        try:
            if not self._is_overdue():
                with self.errors():
                    return self.db.execute(sql, parameters).fetchall()
        except StorageError:
            if not self._is_overdue():
                raise
        raise UnavailableError(
            "The query took too long, and was stopped. Use fewer or rarer words, or try again when"
            " the node's host is less busy."
        )

    def _is_overdue(self) -> bool:
        return time.monotonic() > self.deadline


def _quoted(phrase: Phrase) -> str:
    return f'"{" ".join(phrase)}"'


def _joined(operator: str, phrases: Iterable[Phrase]) -> str:
    return f" {operator} ".join(map(_quoted, phrases))


def _scaled(hits: list[Hit], best: float) -> list[Hit]:
    """Scales the top score to `best`. Raw BM25 scores are all near 0 in a very small store."""
    return [hit._replace(score=best * hit.score / hits[0].score) for hit in hits]
