"""Scores how well a memory fits an interest. docs/relevance-quality.md has the measurements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from meshnode.search.coverage import Passages, Sought, sought
from meshnode.search.pieces import pieces_of
from meshnode.search.subject import keys_of, subject_of

if TYPE_CHECKING:
    from meshnode.search.embedder import Vector

KEYWORD_THRESHOLD = 0.73
HYBRID_THRESHOLD = 0.35
ALL_WORDS = 0.4
"""The least hybrid score with all of a subject's words: a model can miss a name that it lacks."""
CACHED_INTERESTS = 2048

_LAST_LATIN = "\u024f"


@dataclass(frozen=True, slots=True)
class _Subject:
    words: Sought
    vector: "Vector | None"


def has_subject(interest: str) -> bool:
    """False if it has no word that could ever match."""
    return bool(keys_of(subject_of(interest)))


class Judge:
    """For one thread. Without `embed` it goes by keywords, and does not import numpy."""

    def __init__(self, embed: "Callable[[str], Vector] | None") -> None:
        self._embed = embed
        self._subject = lru_cache(CACHED_INTERESTS)(self._read)
        self.threshold = HYBRID_THRESHOLD if embed else KEYWORD_THRESHOLD

    def scores(
        self, interests: Sequence[str], title: str, content: str, tags: Sequence[str]
    ) -> list[float]:
        """From 0 to 1, for each interest. A match is a score of `threshold` or more."""
        subjects = [self._subject(each) for each in interests]
        wanted = {form for each in subjects for forms, _ in each.words.keys for form in forms}
        if not wanted:
            return [0.0] * len(subjects)
        passages = Passages(title, content, tags, wanted)
        if self._embed is None:
            return [passages.coverage(each.words) for each in subjects]
        import numpy as np

        pieces = np.array([self._embed(each) for each in pieces_of(title, content)])
        return [_hybrid(each, passages.coverage(each.words), pieces) for each in subjects]

    def _read(self, interest: str) -> _Subject:
        subject = subject_of(interest)
        keys = keys_of(subject)
        vector = self._embed(subject) if self._embed and keys and _is_latin(subject) else None
        return _Subject(sought(keys), vector if vector is not None and vector.any() else None)


def _hybrid(subject: _Subject, coverage: float, pieces: "Vector") -> float:
    """Without a vector, the same memories match as by keywords."""
    if subject.vector is None:
        return coverage / KEYWORD_THRESHOLD * HYBRID_THRESHOLD
    return min(max(float((pieces @ subject.vector).max()), ALL_WORDS * coverage), 1.0)


def _is_latin(text: str) -> bool:
    """To the default model, unrelated texts in Korean or Russian have a cosine of about 0.6."""
    letters = [each for each in text if each.isalpha()]
    return 2 * sum(each <= _LAST_LATIN for each in letters) >= len(letters)
