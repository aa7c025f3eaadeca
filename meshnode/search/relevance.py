"""Scores how well a memory fits an interest. docs/relevance-quality.md has the measurements.

The interest is reduced to its subject, and the subject to weighted keywords. The keyword score, or
coverage, is the share of their weight that is found in one passage of the memory. With an embedding
model, the score is the subject's similarity to the nearest chunk or sentence.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import sqrt
from typing import TYPE_CHECKING

from meshnode.search.text import (
    STOP_WORDS,
    Phrase,
    chunks_of,
    index_terms,
    recall_phrases,
    stems_of,
)

if TYPE_CHECKING:
    from meshnode.search.embedder import Vector

KEYWORD_THRESHOLD = 0.73
HYBRID_THRESHOLD = 0.35
COVERAGE_WEIGHT = 0.4
"""A hybrid score is at least this times the coverage, because the model may not know a keyword."""
CACHED_INTERESTS = 2048
SENTENCES = 32
"""With more sentences than this, only chunks are compared: each comparison risks a false match."""
SENTENCE_CHARS = 26
"""A shorter sentence has too little meaning to be compared by itself."""
STRIDE = 20
"""A passage begins after every `STRIDE` terms, and is twice that long."""
FULL_WEIGHT = 12
"""The weight of four ordinary keywords. A longer subject need not be found in full."""

_VAGUE_WEIGHT, _ORDINARY_WEIGHT = 1, 3
_VAGUE = """
affect affects bad bug bugs cause caused causes change changed changes error errors especially fail
failed fails failure failures get gets getting go goes going happen happens include includes
including issue issues let lets like make makes new news often one only other out problem problems
really result results run running see stuff thing things topic topics trouble up update updates use
used uses using way ways work works
"""
_VAGUE_WORDS = frozenset(_VAGUE.split())
"""These fit any subject, so they weigh less. There is no corpus from which to learn weights."""
_BE = r"(?:'m|'re| am| are)"
_REQUEST_WORDS = re.compile(
    r"\b(?:"
    r"(?:tell|notify|alert|inform|ping|warn|wake|update|show|send|give) (?:me|us)(?: up)?"
    r"|let (?:me|us) know|keep (?:me|us) (?:posted|informed|updated|up to date|in the loop)"
    r"|(?:(?:i|we)(?:'d| would)? )?(?:want|need|like|love) to"
    r" (?:know|hear|learn|see|be (?:told|notified|informed|alerted))"
    r"|(?:i|we) (?:really |mostly |only |also )?"
    r"(?:care|own|handle|maintain|follow|track|want|need|look after|work on)"
    rf"|(?:i|we){_BE} (?:responsible|in charge|working|looking|watching|tracking|curious)"
    r"|interested in|(?:watch(?: out)?|look(?:ing)? out) for|keep an eye on"
    r"|(?:any|all) (?:news|updates?|info|information|notes|memories|mentions?)(?= (?:on|about|of))"
    r"|^(?:news|updates|info|information|notes|memories)(?= (?:on|about))"
    r"|(?:anything|everything)(?: new)?(?: that)?(?: to do with| mentions| mentioning)?"
    r"|(?:related|relating|relevant) to|regarding|concerning|involving|whenever|please"
    r")\b(?: (?:about|on|of|for|when|whenever|if|with)\b)?"
    "|请?(?:告诉|告訴|通知)我|我想(?:知道|了解)|我?[关關](?:心|注)|有[关關]|[关關][于於]"
    "|について|に関する|教えて",
    re.IGNORECASE,
)
"""Matches words that only ask to be notified, such as "tell me about"."""
_CONJUNCTIONS = frozenset({"or", "and", "and/or"})
_PREFIX_LETTERS = 6
_SUFFIX_LETTERS = 4
"""A stem also matches one that is up to this much longer or shorter: postgr and postgresql."""
_CASE_CHANGE = re.compile("(?<=[a-z0-9])(?=[A-Z])")
_CAMEL_CASE = re.compile(r"\b[a-z][a-z0-9]*+[A-Z]\w*+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_LAST_LATIN = "\u024f"

_Keyword = tuple[Phrase, ...]
"""A word of a subject, or alternatives as in "Redis or Memcached". Each has one or two terms."""


@dataclass(frozen=True, slots=True)
class _Subject:
    keywords: tuple[tuple[frozenset[str], int], ...]
    """For each keyword, the stemmed forms that match it, and its weight."""
    full_weight: float
    """The weight that gives a coverage of 1."""
    vector: "Vector | None"


def has_subject(interest: str) -> bool:
    """False if the interest has no word that a memory could match."""
    return bool(_keywords_of(_subject_of(interest)))


class RelevanceScorer:
    """Use it from one thread only. Without `embed` it scores by keywords, and needs no numpy."""

    def __init__(self, embed: "Callable[[str], Vector] | None") -> None:
        self._embed = embed
        self._subject = lru_cache(CACHED_INTERESTS)(self._parse)
        self.threshold = HYBRID_THRESHOLD if embed else KEYWORD_THRESHOLD

    def scores(
        self, interests: Sequence[str], title: str, content: str, tags: Sequence[str]
    ) -> list[float]:
        """A score from 0 to 1 for each interest. A score of `threshold` or more is a match."""
        subjects = [self._subject(each) for each in interests]
        wanted = {form for each in subjects for forms, _ in each.keywords for form in forms}
        if not wanted:
            return [0.0] * len(subjects)
        passages = _Passages(title, content, tags, wanted)
        if self._embed is None:
            return [passages.coverage(each) for each in subjects]
        import numpy as np

        vectors = np.array([self._embed(each) for each in _texts_to_embed(title, content)])
        return [_hybrid_score(each, passages.coverage(each), vectors) for each in subjects]

    def _parse(self, interest: str) -> _Subject:
        subject = _subject_of(interest)
        keywords = _keywords_of(subject)
        vector = self._embed(subject) if self._embed and keywords and _is_latin(subject) else None
        if vector is not None and not vector.any():
            vector = None
        weighted = _weighted_forms(keywords)
        total = sum(weighted.values())
        return _Subject(tuple(weighted.items()), min(total, sqrt(total * FULL_WEIGHT)), vector)


def _hybrid_score(subject: _Subject, coverage: float, vectors: "Vector") -> float:
    """Without a subject vector, the coverage is scaled so that it matches as in keyword mode."""
    if subject.vector is None:
        return coverage / KEYWORD_THRESHOLD * HYBRID_THRESHOLD
    return min(max(float((vectors @ subject.vector).max()), COVERAGE_WEIGHT * coverage), 1.0)


def _is_latin(text: str) -> bool:
    """Other scripts mislead the default model: unrelated Korean or Russian texts score near 0.6."""
    letters = [each for each in text if each.isalpha()]
    return 2 * sum(each <= _LAST_LATIN for each in letters) >= len(letters)


def _texts_to_embed(title: str, content: str) -> list[str]:
    """The chunks, and each sentence too, because a chunk's vector reflects only its main topic."""
    chunks = chunks_of(title, content)
    sentences = [
        s for chunk in chunks for s in _SENTENCE_END.split(chunk) if len(s) >= SENTENCE_CHARS
    ]
    return list(dict.fromkeys(chunks + sentences if len(sentences) <= SENTENCES else chunks))


def _subject_of(interest: str) -> str:
    """The subject of "Tell me about slow queries" is "slow queries"."""
    plain = " ".join(interest.replace("\u2019", "'").split())
    return " ".join(_REQUEST_WORDS.sub(" ", plain).split()).strip(",.:;!? ")


def _keywords_of(subject: str) -> list[_Keyword]:
    """Splits the subject into keywords. Words joined by "or", "and" or commas form one keyword."""
    groups: list[list[Phrase]] = []
    is_listing = may_list = False
    for token in subject.split():
        if token.lower() in _CONJUNCTIONS:
            is_listing = may_list
            continue
        phrases = _phrases(token)
        may_list = len(phrases) == 1
        if is_listing and may_list:
            groups[-1] += phrases
        else:
            groups += [[each] for each in phrases]
        is_listing = may_list and token.endswith(",")
    return list(dict.fromkeys(map(tuple, groups)))


def _phrases(token: str) -> list[Phrase]:
    """foo_bar gives foo, bar and (foo, bar), so a memory with only one part scores lower."""
    for tier in recall_phrases(token):
        whole = (each for each in tier if "'".join(each) not in STOP_WORDS)
        short = (part for each in whole for part in (pairwise(each) if each[1:] else [each]))
        if phrases := [each for each in short if not _has_chinese_stop_word(each)]:
            return phrases
    return []


def _has_chinese_stop_word(phrase: Phrase) -> bool:
    """English stop words do not count, because they can be part of a name such as `is_on`."""
    return any(term in STOP_WORDS and not term.isascii() for term in phrase)


def _weighted_forms(keywords: Sequence[_Keyword]) -> dict[frozenset[str], int]:
    stems = stems_of(term for keyword in keywords for phrase in keyword for term in phrase)
    forms = [{form for phrase in each for form in _forms(phrase, stems)} for each in keywords]
    for at, (left, right) in enumerate(pairwise(keywords)):
        # "rate limit" also matches ratelimit, and foo_bar matches foobar.
        joined = left[-1][-1] + stems[right[0][0]]
        forms[at].add(joined)
        forms[at + 1].add(joined)
    return {frozenset(each): _weight(key) for each, key in zip(forms, keywords, strict=True)}


def _weight(keyword: _Keyword) -> int:
    is_vague = any(" ".join(phrase) in _VAGUE_WORDS for phrase in keyword)
    return _VAGUE_WEIGHT if is_vague else _ORDINARY_WEIGHT


class _Passages:
    """The passages of one memory. The title and the tags count as a part of each passage.

    A set of passages is stored as the bits of an integer, so a keyword is counted in all at once.
    """

    def __init__(self, title: str, content: str, tags: Sequence[str], wanted: set[str]) -> None:
        labels = [_terms(each) for each in (title, *tags)]
        body = _terms(content)
        stems = stems_of(term for each in (*labels, body) for term in each)
        places: dict[str, set[int]] = defaultdict(set)
        for at, form in _find_forms(body, stems, wanted):
            places[form].add(at // STRIDE)
        self._all = (1 << (len(body) // STRIDE + 1)) - 1
        self._having = {form: _passages_with(strides) for form, strides in places.items()}
        for each in labels:
            self._having.update((form, self._all) for _, form in _find_forms(each, stems, wanted))

    def coverage(self, subject: _Subject) -> float:
        """The share of the subject's weight that the best passage has, from 0 to 1."""
        digits: list[int] = []  # Bit p of digits[n] is bit n of the weight found in passage p.
        for forms, weight in subject.keywords:
            having = 0
            for form in forms:
                having |= self._having.get(form, 0)
            for _ in range(weight if having else 0):
                _add_one(digits, having)
        best, leaders = 0, self._all
        for digit in reversed(digits):
            best = 2 * best + bool(leaders & digit)
            leaders = leaders & digit or leaders
        return min(best / subject.full_weight, 1.0) if best else 0.0


def _terms(text: str) -> list[str]:
    """Splits userId into user and id. JavaScript stays whole, so that it does not match Java."""
    return index_terms(_CAMEL_CASE.sub(lambda name: _CASE_CHANGE.sub("_", name[0]), text)).split()


def _forms(phrase: Phrase, stems: dict[str, str]) -> list[str]:
    """The strings that match the phrase: its stem, and for one word, longer and shorter stems."""
    stem = "".join(phrase[:-1]) + stems[phrase[-1]]
    return [stem, f"{stem}*", *_prefixes(stem)] if len(phrase) == 1 else [stem]


def _find_forms(
    text: list[str], stems: dict[str, str], wanted: set[str]
) -> Iterator[tuple[int, str]]:
    """Yields the position of each wanted form. A form that ends in * matches a longer stem."""
    alone = {
        term: wanted.intersection([stems[term], *(f"{each}*" for each in _prefixes(stems[term]))])
        for term in set(text)
    }
    before = ""
    for at, term in enumerate(text):
        for form in alone[term]:
            yield at, form
        if before and (pair := before + stems[term]) in wanted:
            yield at, pair
        before = term


def _prefixes(stem: str) -> list[str]:
    shortest = max(_PREFIX_LETTERS, len(stem) - _SUFFIX_LETTERS)
    return [stem[:end] for end in range(shortest, len(stem))] if stem.isalpha() else []


def _passages_with(strides: set[int]) -> int:
    """The passages that contain these strides, as bits. Passage n is strides n and n + 1."""
    bits = bytearray(max(strides) // 8 + 1)
    for at in strides:
        bits[at // 8] |= 1 << at % 8
    own = int.from_bytes(bits, "little")
    return own | own >> 1


def _add_one(digits: list[int], carry: int) -> None:
    """Adds 1 to the weight of each passage whose bit is set in `carry`."""
    for at, digit in enumerate(digits):
        digits[at], carry = digit ^ carry, digit & carry
        if not carry:
            return
    digits.append(carry)
