"""Answers a search or a recall in the index process, combining scores by word and by meaning."""

import threading
from concurrent.futures import ThreadPoolExecutor
from heapq import nlargest
from pathlib import Path
from typing import TYPE_CHECKING

from meshnode.model.errors import MeshnodeError
from meshnode.search.protocol import Answer, Hit, Query
from meshnode.search.vector_indexer import VectorIndexer
from meshnode.search.word_index import WordSearcher
from meshnode.search.word_indexer import WordIndexer

if TYPE_CHECKING:
    from meshnode.search.vectors import Cosines

INDEX_WAIT_S = 5.0
"""How long a query waits until the writes that came before it are indexed."""
QUERY_S = 25.0
"""The time limit of a query, including all its waits."""
WORD_CANDIDATES = 50
"""At least this many of the best matches by word are also scored by meaning."""
MIN_COSINE = 0.25
"""A memory with a lower similarity is not found by meaning alone. A paraphrase can score 0.3."""
COSINE_WEIGHT = 0.6
"""The similarity's share of a score. Scores are mixed, not ranks, or one stray word could win."""
NEAREST_CHUNKS = 256
"""The filter is first applied to this many nearest chunks, and to all memories if too few pass."""
COMPARISON_THREADS = 2


class Ranker:
    def __init__(self, words: Path, indexer: WordIndexer, vectors: VectorIndexer | None) -> None:
        self._words = words
        self._indexer = indexer
        self._vectors = vectors
        self._idle: list[WordSearcher] = []
        """Searchers that are not in use. The last one is taken first, as its cache is warmest."""
        self._lock = threading.Lock()
        self._comparisons = ThreadPoolExecutor(COMPARISON_THREADS)

    def answer(self, query: Query, request: int, received_at: float) -> Answer:
        """`request` is the value of `WordIndexer.requested` when the query was received."""
        warnings = []
        if not self._indexer.wait_for(request, received_at + INDEX_WAIT_S):
            remedy = self._indexer.error or "It is catching up: ask again in a moment."
            warnings.append(f"The search index is behind, so memories may be missing. {remedy}")
        try:
            with self._lock:
                searcher = self._idle.pop() if self._idle else WordSearcher(self._words)
            searcher.deadline = received_at + QUERY_S
            try:
                return self._rank(query, searcher, warnings)
            finally:
                self._idle.append(searcher)
        except MeshnodeError as fault:
            return Answer(failure=str(fault))

    def _rank(self, query: Query, searcher: WordSearcher, warnings: list[str]) -> Answer:
        text, select, count = query.text, query.select, query.limit
        if not query.recall:
            return Answer(searcher.with_all(text, select, count), False, warnings)
        if vectors := self._vectors:
            is_ready, warning = vectors.wait_until_ready()
            warnings += filter(None, [warning])
            if is_ready:
                return Answer(self._hybrid(query, searcher, vectors), True, warnings)
        return Answer(searcher.with_any(text, select, count), False, warnings)

    def _hybrid(self, query: Query, searcher: WordSearcher, vectors: VectorIndexer) -> list[Hit]:
        """The two rankings run in parallel, since neither SQLite nor the model holds the GIL."""
        if not any(map(str.isalnum, query.text)):
            return searcher.with_any(query.text, query.select, query.limit)
        cosines = self._comparisons.submit(vectors.compare, query.text)
        by_words = searcher.with_any(query.text, query.select, max(query.limit, WORD_CANDIDATES))
        return fuse(query, by_words, cosines.result(), searcher)


def fuse(
    query: Query, by_words: list[Hit], cosines: "Cosines", searcher: WordSearcher
) -> list[Hit]:
    """Ranks the best matches by word and the nearest by meaning with one combined score."""
    nearest = _nearest_passing(query, cosines, searcher)
    candidates = {id_: Hit(id_, 0.0, tokens) for id_, tokens in nearest}
    candidates.update((hit.id, hit) for hit in by_words)
    scored = []
    for id_, word_score, tokens in candidates.values():
        cosine = min(max(cosines.of(id_), 0.0), 1.0)
        scored.append(Hit(id_, COSINE_WEIGHT * cosine + (1 - COSINE_WEIGHT) * word_score, tokens))
    return nlargest(query.limit, scored, key=lambda hit: (hit.score, hit.id))


def _nearest_passing(
    query: Query, cosines: "Cosines", searcher: WordSearcher
) -> list[tuple[bytes, int]]:
    """Ids and token counts of the nearest memories that pass the filter, maybe above the limit."""
    ids, is_all = cosines.nearest(max(NEAREST_CHUNKS, 4 * query.limit), MIN_COSINE)
    passing = searcher.passing(query.select, ids)
    if is_all or len(passing) >= query.limit:
        return list(passing.items())
    passing = searcher.passing(query.select)
    nearest = nlargest(query.limit, passing, key=cosines.of)
    return [(id_, passing[id_]) for id_ in nearest if cosines.of(id_) >= MIN_COSINE]
