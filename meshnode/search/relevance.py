"""Scores how well a memory fits an interest."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from meshnode.search import terms
from meshnode.search.chunks import chunks_of
from meshnode.search.stems import stems_of
from meshnode.search.stop_words import STOP_WORDS

if TYPE_CHECKING:
    from meshnode.search.embedder import Vector

_PHRASING = frozenset({"tell", "care", "know", "notify", "interested", "want"})


def has_subject(interest: str) -> bool:
    return bool(_words(interest))


class Judge:
    """For one thread."""

    def __init__(self, embed: "Callable[[str], Vector] | None") -> None:
        self._embed = embed
        self._vector = lru_cache(2048)(embed) if embed else None
        self.threshold = 0.4 if embed else 0.6

    def scores(
        self, interests: Sequence[str], title: str, content: str, tags: Sequence[str]
    ) -> list[float]:
        chunks = chunks_of(title, content)
        held = [set(stems_of(_words(" ".join([each, *tags]))).values()) for each in chunks]
        vectors = [self._embed(each) for each in chunks] if self._embed else []
        scores = []
        for interest in interests:
            keys = set(stems_of(_words(interest)).values())
            score = max(len(keys & each) for each in held) / max(len(keys), 1)
            if self._vector:
                cosine = max(float(self._vector(interest) @ each) for each in vectors)
                score = min(max(0.6 * score, cosine), 1.0)
            scores.append(score)
        return scores


def _words(text: str) -> set[str]:
    return set(terms.indexed(text).split()) - STOP_WORDS - _PHRASING
