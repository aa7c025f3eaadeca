"""One ranking out of two: by words, and by meaning."""

from heapq import nlargest
from typing import TYPE_CHECKING

from meshnode.search.matching import Matcher
from meshnode.search.protocol import Hit, Query

if TYPE_CHECKING:
    from meshnode.search.vectors import Cosines

FLOOR = 0.25
"""The cosine below which meaning alone finds nothing. A paraphrase can score as little as 0.3."""
MEANING = 0.6
"""The cosine's share of a score. Fusing ranks instead would let one chance word outvote it."""
NEAREST_CHUNKS = 256
"""So many are tried against the filter, before every memory that passes it is listed instead."""


def fuse(query: Query, by_words: list[Hit], cosines: "Cosines", matcher: Matcher) -> list[Hit]:
    candidates = {id_: Hit(id_, 0.0, tokens) for id_, tokens in _near(query, cosines, matcher)}
    candidates.update((hit.id, hit) for hit in by_words)
    scored = (
        Hit(id_, MEANING * min(max(cosines.of(id_), 0.0), 1.0) + (1 - MEANING) * score, tokens)
        for id_, score, tokens in candidates.values()
    )
    return nlargest(query.count, scored, key=lambda hit: (hit.score, hit.id))


def _near(query: Query, cosines: "Cosines", matcher: Matcher) -> list[tuple[bytes, int]]:
    """Ids and tokens of memories that pass the filter, among them the nearest that do."""
    ids, is_all = cosines.nearest(max(NEAREST_CHUNKS, 4 * query.count), FLOOR)
    passing = matcher.passing(query.select, ids)
    if is_all or len(passing) >= query.count:
        return list(passing.items())
    passing = matcher.passing(query.select)
    nearest = nlargest(query.count, passing, key=cosines.of)
    return [(id_, passing[id_]) for id_ in nearest if cosines.of(id_) >= FLOOR]
