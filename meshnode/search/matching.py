"""Reads the word index: which memories pass a filter, and how well their words match."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from meshnode.features.memory.queries import Filter
from meshnode.model.errors import StorageError, UnavailableError
from meshnode.record.sqlite.database import Row, in_lists
from meshnode.search import terms
from meshnode.search.files import connect, guarded
from meshnode.search.protocol import Hit
from meshnode.search.terms import Phrase

RECALL_PHRASES = 48
"""Of a longer question, the rarest words count."""
RARE_MATCHES = 2000
"""Scoring is most of a query's cost, so recall first scores only so many: those with rare words."""

_BM25 = "bm25(words, 4.0, 1.0, 2.0)"  # title, content, tags


class Matcher:
    """For one thread. Scores run from 0 to 1."""

    def __init__(self, path: Path) -> None:
        self.deadline = float("inf")
        """On the monotonic clock. A read that passes it raises UnavailableError."""
        self._path = path
        with guarded(path):
            self._db: sqlite3.Connection = connect(path)
            self._db.executescript("PRAGMA query_only = ON; PRAGMA cache_size = -32768")
        self._db.set_progress_handler(self._is_late, 20_000)

    def with_all(self, text: str, select: Filter, count: int) -> list[Hit]:
        phrases = terms.required(text)
        return _scaled(self._best(_joined("AND", phrases), select, count), 1.0) if phrases else []

    def with_any(self, text: str, select: Filter, count: int) -> list[Hit]:
        """The best scores the share of the words that it has, so a chance word counts little."""
        for phrases in terms.telling(text):
            counted = sorted((self._frequency(each), each) for each in phrases)
            known = [pair for pair in counted if pair[0]][:RECALL_PHRASES]
            if known and (hits := self._best_of_any(known, select, count)):
                shared = sum(self._has(hits[0].id, phrase) for _, phrase in known)
                return _scaled(hits, max(shared, 1) / min(len(phrases), RECALL_PHRASES))
        return []

    def passing(self, select: Filter, ids: Sequence[bytes] | None = None) -> dict[bytes, int]:
        """Of these memories, or of all: those that pass the filter, with their tokens."""
        where, parameters = select.sql()
        sql = f"SELECT id, tokens FROM memories WHERE {where}"
        if ids is None:
            return dict(self._all(sql, parameters))
        found: dict[bytes, int] = {}
        for marks, chunk in in_lists(ids):
            found.update(self._all(f"{sql} AND id IN ({marks})", [*parameters, *chunk]))
        return found

    def _best_of_any(
        self, known: list[tuple[int, Phrase]], select: Filter, count: int
    ) -> list[Hit]:
        """`known` has the rarest first. Common words alone count only if the page is not full."""
        phrases = [phrase for _, phrase in known]
        totals = accumulate(frequency for frequency, _ in known)
        cut = max(1, sum(total <= RARE_MATCHES for total in totals))
        rare, common = _joined("OR", phrases[:cut]), _joined("OR", phrases[cut:])
        hits = self._best(rare, select, count)
        if not common:
            return hits
        if len(hits) < count:
            return self._best(_joined("OR", phrases), select, count)
        both = self._best(f"({rare}) AND ({common})", select, count)
        merged = {hit.id: hit for hit in hits + both}
        return sorted(merged.values(), key=lambda hit: -hit.score)[:count]

    def _best(self, expression: str, select: Filter, count: int) -> list[Hit]:
        """Among equals, the one that was indexed last comes first."""
        where, parameters = select.sql()
        sql = f"""SELECT id, -{_BM25} AS score, tokens
                  FROM words CROSS JOIN memories ON row = words.rowid
                  WHERE words MATCH ? AND {where} ORDER BY score DESC, row DESC LIMIT ?"""
        return list(map(Hit._make, self._all(sql, [expression, *parameters, count])))

    def _frequency(self, phrase: Phrase) -> int:
        sql = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return int(self._all(sql, [_quoted(phrase), 4 * RARE_MATCHES])[0][0])

    def _has(self, id_: bytes, phrase: Phrase) -> bool:
        sql = """SELECT 1 FROM words
                 WHERE words MATCH ? AND rowid = (SELECT row FROM memories WHERE id = ?)"""
        return bool(self._all(sql, [_quoted(phrase), id_]))

    def _all(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        try:
            if not self._is_late():
                with guarded(self._path):
                    return self._db.execute(sql, parameters).fetchall()
        except StorageError:
            if not self._is_late():
                raise
        raise UnavailableError(
            "The query took too long, and was stopped. Use fewer or rarer words, or try again when"
            " the node's host is less busy."
        )

    def _is_late(self) -> bool:
        return time.monotonic() > self.deadline


def _quoted(phrase: Phrase) -> str:
    return f'"{" ".join(phrase)}"'


def _joined(operator: str, phrases: Iterable[Phrase]) -> str:
    return f" {operator} ".join(map(_quoted, phrases))


def _scaled(hits: list[Hit], best: float) -> list[Hit]:
    """BM25 has no scale of its own: in a store of two memories, every score is near 0."""
    return [hit._replace(score=best * hit.score / hits[0].score) for hit in hits]
