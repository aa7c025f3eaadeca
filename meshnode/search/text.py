"""Splits text: into terms and phrases for the word index, and into chunks for the model.

A term is a word without case or accents, a pictograph, or one character of an unspaced script (one
that is written without spaces). A phrase is a sequence of terms. A word in an unspaced script is a
phrase, so it is found wherever it occurs. The only ASCII in a term is letters and digits, so a term
can never be read as FTS5 query syntax.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

Phrase = tuple[str, ...]

PHRASE_TERMS = 16
"""A longer phrase is split, because a search costs the phrase's length times the memory's."""
CHUNK_BYTES = 500
"""About 110 tokens of English or 170 of Chinese, which is what sentence models are trained on."""
CHUNKS = 32
"""If a memory has more chunks, this many are taken, evenly spaced from its start to its end."""

_ENGLISH_STOP_WORDS = """
a about after again all also am an and any anything are aren't as at be because been before being
but by can can't could d did didn didn't do does doesn doesn't doing don don't for from had has have
having he her here him his how i i'd i'll i'm i've if in into is isn isn't it its just ll m me might
must my no not of on or our please re s shall she should so some something such t than that the
their them then there these they this those to too us ve very was wasn wasn't we we'll we're we've
were what when where whether which while who whom whose why will with won't would you you're your
"""
_CHINESE_STOP_WORDS = (
    "的 了 是 在 和 有 我 你 他 她 它 们 們 这 這 那 哪 里 裡 吗 嗎 呢 什 么 麼 怎 不 一 个 個 何"
)
STOP_WORDS = frozenset(f"{_ENGLISH_STOP_WORDS} {_CHINESE_STOP_WORDS}".split())
"""Words that say nothing about the subject of a question. Recall ignores them; search does not."""

_CHUNK_BREAKS = (b"\n", b". ", "\N{IDEOGRAPHIC FULL STOP}".encode(), b" ")
_STEMMER_SCHEMA = """
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', tokenize = 'porter ascii');
CREATE VIRTUAL TABLE stems USING fts5vocab (words, instance)
"""
_STEMMED_CHARS = 64
"""The stemmer leaves a longer word unchanged."""
_SLICE_CHARS = 256
_GAP = "\N{MIDDLE DOT}"
"""Follows each run of an unspaced script, so that no phrase matches across two runs."""
_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED = (
    f"{_HAN}\u3040-\u30ff\u31f0-\u31ff\u3100-\u312f"  # kana and Bopomofo
    "\u1100-\u11ff\uac00-\ud7ff"  # Hangul has spaces, but its particles join the word
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer
)
_IGNORED = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f"  # accents
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"  # Hebrew and Arabic vowels
    "\u00ad\u200c-\u200f\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]"  # joiners and selectors
)
_UNSTROKED = {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
_STROKED = re.compile(f"[{''.join(_UNSTROKED)}]")
_ASCII_TERMS = re.sub(rb"[^a-z0-9]", b" ", bytes(range(256)).lower())
"""A table for `translate`: letters become lower case, and all but letters and digits, spaces."""
_POSSESSIVES = ("'s", "\u2019s")
_JOINER = re.compile(r"_+|::|[.'\u2019-]")
_IS_HAN = re.compile(f"[{_HAN}]").match
_IS_HIRAGANA = re.compile("[\u3040-\u309f]+").fullmatch


class _Patterns(NamedTuple):
    piece: re.Pattern[str]
    """Matches a run of an unspaced script in group 1, or a word or a pictograph in group 2."""
    character: re.Pattern[str]
    """Matches one character of an unspaced script with its combining marks."""
    excess_marks: re.Pattern[str]
    """Matches more combining marks in a row than any script uses. Group 1 is the part to keep."""


def index_terms(text: str) -> str:
    """The text's terms, separated by spaces."""
    if text.isascii():
        return b" ".join(text.encode().translate(_ASCII_TERMS).split()).decode()
    piece, character, _ = _patterns()
    return " ".join(
        word or " ".join([*character.findall(run), _GAP])
        for run, word in piece.findall(_folded(text))
    )


def search_phrases(text: str) -> list[Phrase]:
    """The phrases that a memory must contain to match every word of the text."""
    return list(dict.fromkeys(part for phrase, _ in _phrases(text) for part in _split_long(phrase)))


def recall_phrases(text: str) -> list[list[Phrase]]:
    """Lists of phrases that make a memory relevant to a question. Try each until one has a match.

    The word boundaries in an unspaced script are unknown, so each pair of characters is a phrase.
    """
    words: list[Phrase] = []
    ideographs: list[Phrase] = []
    for phrase, is_run in _phrases(text):
        if is_run and len(phrase) > 1:
            words += pairwise(phrase)
            ideographs += [(each,) for each in phrase if _IS_HAN(each)]
        else:
            words += [*_split_long(phrase), *((each,) for each in phrase)]
    sets = [[each for each in tier if not _is_filler(each)] for tier in (words, ideographs)]
    return [list(dict.fromkeys(each)) for each in (sets if any(sets) else [words]) if each]


def stems_of(terms: Iterable[str]) -> dict[str, str]:
    """Maps each term to its stem, using the same Porter stemmer as the word index.

    Each call opens a database, so pass many terms at once.
    """
    stems = {term: term for term in terms}
    english = [term for term in stems if term.isascii() and len(term) <= _STEMMED_CHARS]
    if english:
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript(_STEMMER_SCHEMA)
            db.execute("INSERT INTO words VALUES (?)", (" ".join(english),))
            rows = db.execute("SELECT offset, term FROM stems")
            stems.update((english[at], stem) for at, stem in rows)
    return stems


def chunks_of(title: str, content: str) -> list[str]:
    """Splits a memory into one or more chunks, since one vector represents a long text poorly."""
    text = f"{title}\n{content}".strip().encode()
    spans = []
    start = 0
    while len(text) - start > CHUNK_BYTES:
        spans.append((start, start := _end_of_chunk(text, start)))
    spans.append((start, len(text)))
    if len(spans) > CHUNKS:
        spans = [spans[n * (len(spans) - 1) // (CHUNKS - 1)] for n in range(CHUNKS)]
    return [text[first:last].decode(errors="ignore") for first, last in spans]


def _end_of_chunk(text: bytes, start: int) -> int:
    for mark in _CHUNK_BREAKS:
        if (at := text.rfind(mark, start + CHUNK_BYTES // 2, start + CHUNK_BYTES)) >= 0:
            return at + len(mark)
    return start + CHUNK_BYTES


def _phrases(text: str) -> Iterator[tuple[Phrase, bool]]:
    """Yields each phrase, and whether it is in an unspaced script. foo_bar is one phrase."""
    piece, character, _ = _patterns()
    text = _folded(text)
    joined: list[str] = []
    end = 0
    for match in piece.finditer(text):
        run, word = match.groups()
        if joined and text[end : match.end()] in _POSSESSIVES:
            continue  # Skipping it leaves a gap, which ends the phrase.
        if joined and (run or not _JOINER.fullmatch(text, end, match.start())):
            yield tuple(joined), False
            joined = []
        if run:
            yield tuple(character.findall(run)), True
        else:
            joined.append(word)
        end = match.end()
    if joined:
        yield tuple(joined), False


def _split_long(phrase: Phrase) -> list[Phrase]:
    return [phrase[at : at + PHRASE_TERMS] for at in range(0, len(phrase), PHRASE_TERMS)]


def _is_filler(phrase: Phrase) -> bool:
    """Whether the phrase is a stop word, or a run of hiragana, which mostly spells grammar."""
    if len(phrase) == 1:
        return phrase[0] in STOP_WORDS
    return "'".join(phrase) in STOP_WORDS or bool(_IS_HIRAGANA("".join(phrase)))


def _folded(text: str) -> str:
    """Removes differences of case, accents and character width."""
    text = text.replace("\N{TRADE MARK SIGN}", " ")  # It would add "tm" to the word before it.
    # Normalizing a run of combining marks takes quadratic time with the GIL held, so use slices.
    slices = (text[at : at + _SLICE_CHARS] for at in range(0, len(text), _SLICE_CHARS))
    text = "".join(unicodedata.normalize("NFKD", each) for each in slices)
    text = _patterns().excess_marks.sub(r"\1", _IGNORED.sub("", text)).casefold()
    return unicodedata.normalize("NFC", _STROKED.sub(lambda match: _UNSTROKED[match[0]], text))


@cache
def _patterns() -> _Patterns:
    """The patterns list the combining marks, because `re` would split Hindi words at them."""
    ranges = {"M": "", "So": ""}
    for kind, codes in groupby(range(0x80, 0x20000), _category):
        if kind in ranges:
            run = list(codes)
            ranges[kind] += f"{chr(run[0])}-{chr(run[-1])}"
    mark, pictograph = f"[{ranges['M']}]", f"[{ranges['So']}]"
    character = rf"(?=\w)[{_UNSPACED}]{mark}*+"
    word = rf"(?:[^\W_{_UNSPACED}]++{mark}*+)++"
    piece = f"((?:{character})++)|({word}|{pictograph})"
    return _Patterns(*map(re.compile, (piece, character, f"({mark}{{16}}){mark}++")))


def _category(code: int) -> str:
    category = unicodedata.category(chr(code))
    return "M" if category[0] == "M" else category
