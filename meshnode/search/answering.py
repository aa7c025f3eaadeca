"""Answers one query in the index process: waits for the index, then ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from meshnode.model.errors import MeshnodeError
from meshnode.search.fusion import fuse
from meshnode.search.keeper import Keeper
from meshnode.search.matching import Matcher
from meshnode.search.protocol import Answer, Hit, Query

if TYPE_CHECKING:
    from meshnode.search.meaning import Meaning

CATCH_UP_S = 5.0
"""How long a query waits for the writes that came before it."""
QUERY_S = 25.0
"""With all its waits."""
FUSED = 50
"""At least so many of the best by words are judged by their meaning too."""
COMPARISONS = 2


class Answering:
    def __init__(self, words: Path, keeper: Keeper, meaning: "Meaning | None") -> None:
        self._words = words
        self._keeper = keeper
        self._meaning = meaning
        self._idle: list[Matcher] = []
        """The one that was used last has the warmest cache."""
        self._lock = threading.Lock()
        self._comparisons = ThreadPoolExecutor(COMPARISONS)

    def answer(self, query: Query, ticket: int, came_at: float) -> Answer:
        warnings = []
        if not self._keeper.wait_for(ticket, came_at + CATCH_UP_S):
            remedy = self._keeper.trouble or "It is catching up: ask again in a moment."
            warnings.append(f"The search index is behind, so memories may be missing. {remedy}")
        try:
            with self._lock:
                matcher = self._idle.pop() if self._idle else Matcher(self._words)
            matcher.deadline = came_at + QUERY_S
            try:
                return self._rank(query, matcher, warnings)
            finally:
                self._idle.append(matcher)
        except MeshnodeError as fault:
            return Answer(failure=str(fault))

    def _rank(self, query: Query, matcher: Matcher, warnings: list[str]) -> Answer:
        text, select, count = query.text, query.select, query.count
        if not query.recall:
            return Answer(matcher.with_all(text, select, count), False, warnings)
        if meaning := self._meaning:
            is_ready, warning = meaning.wait()
            warnings += filter(None, [warning])
            if is_ready:
                return Answer(self._hybrid(query, matcher, meaning), True, warnings)
        return Answer(matcher.with_any(text, select, count), False, warnings)

    def _hybrid(self, query: Query, matcher: Matcher, meaning: "Meaning") -> list[Hit]:
        """The two rankings are made side by side: neither SQLite nor the model holds the GIL."""
        if not any(map(str.isalnum, query.text)):
            return matcher.with_any(query.text, query.select, query.count)
        cosines = self._comparisons.submit(meaning.compare, query.text)
        by_words = matcher.with_any(query.text, query.select, max(query.count, FUSED))
        return fuse(query, by_words, cosines.result(), matcher)
