"""Cuts text into the terms of the word index, and a query into phrases of them.

A term is a folded word, a pictograph, or one character of a script that is written without spaces.
A word in such a script is then a phrase, so it is found wherever it stands, however short it is.
Terms hold no ASCII but letters and digits, so none can mean anything to FTS5's query syntax.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

from meshnode.search.stop_words import STOP_WORDS

Phrase = tuple[str, ...]

PHRASE_TERMS = 16
"""A longer phrase is sought in pieces: its cost is its length times that of the memory."""

_SLICE_CHARS = 256
_GAP = "\N{MIDDLE DOT}"
"""Follows each run of an unspaced script, so that no phrase reaches into the next."""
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
_ASCII_WORD = re.compile("[a-z0-9]+")
_POSSESSIVES = ("'s", "\u2019s")
_JOINT = re.compile(r"_+|::|[.'\u2019-]")
_IS_HAN = re.compile(f"[{_HAN}]").match
_IS_HIRAGANA = re.compile("[\u3040-\u309f]+").fullmatch


class _Patterns(NamedTuple):
    piece: re.Pattern[str]
    """Its groups: a run of an unspaced script, or else a word or a pictograph."""
    character: re.Pattern[str]
    """With its marks."""
    pile: re.Pattern[str]
    """More marks in a row than any script has. Its group is the first few."""


def indexed(text: str) -> str:
    """The terms, with spaces between them."""
    if text.isascii():
        return " ".join(_ASCII_WORD.findall(text.lower()))
    piece, character, _ = _patterns()
    return " ".join(
        word or " ".join([*character.findall(run), _GAP])
        for run, word in piece.findall(_folded(text))
    )


def required(text: str) -> list[Phrase]:
    """What a memory must have, to have all the words of the text."""
    return list(dict.fromkeys(part for phrase, _ in _phrases(text) for part in _cut(phrase)))


def telling(text: str) -> list[list[Phrase]]:
    """What a memory may have, to bear on a question: sets to try in turn, until one finds some.

    Where the words of an unspaced run begin is not known, so each pair of characters counts as one.
    """
    words: list[Phrase] = []
    ideographs: list[Phrase] = []
    for phrase, is_run in _phrases(text):
        if is_run and len(phrase) > 1:
            words += pairwise(phrase)
            ideographs += [(each,) for each in phrase if _IS_HAN(each)]
        else:
            words += [*_cut(phrase), *((each,) for each in phrase)]
    sets = [[each for each in tier if not _is_filler(each)] for tier in (words, ideographs)]
    return [list(dict.fromkeys(each)) for each in (sets if any(sets) else [words]) if each]


def _phrases(text: str) -> Iterator[tuple[Phrase, bool]]:
    """Each with whether it is a run of an unspaced script. The parts of foo_bar are one phrase."""
    piece, character, _ = _patterns()
    text = _folded(text)
    joined: list[str] = []
    end = 0
    for match in piece.finditer(text):
        run, word = match.groups()
        if joined and text[end : match.end()] in _POSSESSIVES:
            continue  # which also ends the phrase
        if joined and (run or not _JOINT.fullmatch(text, end, match.start())):
            yield tuple(joined), False
            joined = []
        if run:
            yield tuple(character.findall(run)), True
        else:
            joined.append(word)
        end = match.end()
    if joined:
        yield tuple(joined), False


def _cut(phrase: Phrase) -> list[Phrase]:
    return [phrase[at : at + PHRASE_TERMS] for at in range(0, len(phrase), PHRASE_TERMS)]


def _is_filler(phrase: Phrase) -> bool:
    """In Japanese, hiragana mostly spells the grammar."""
    if len(phrase) == 1:
        return phrase[0] in STOP_WORDS
    return "'".join(phrase) in STOP_WORDS or bool(_IS_HIRAGANA("".join(phrase)))


def _folded(text: str) -> str:
    text = text.replace("\N{TRADE MARK SIGN}", " ")  # which would join its word, as "tm"
    # Normalizing sorts each run of marks, in quadratic time and with the GIL held.
    slices = (text[at : at + _SLICE_CHARS] for at in range(0, len(text), _SLICE_CHARS))
    text = "".join(unicodedata.normalize("NFKD", each) for each in slices)
    text = _patterns().pile.sub(r"\1", _IGNORED.sub("", text)).casefold()
    return unicodedata.normalize("NFC", _STROKED.sub(lambda match: _UNSTROKED[match[0]], text))


@cache
def _patterns() -> _Patterns:
    """To `re`, a combining mark is no part of a word, and Hindi would fall apart at each vowel."""
    ranges = {"M": "", "So": ""}
    for kind, codes in groupby(range(0x80, 0x20000), _kind):
        if kind in ranges:
            run = list(codes)
            ranges[kind] += f"{chr(run[0])}-{chr(run[-1])}"
    mark, pictograph = f"[{ranges['M']}]", f"[{ranges['So']}]"
    character = rf"(?=\w)[{_UNSPACED}]{mark}*+"
    word = rf"(?:[^\W_{_UNSPACED}]++{mark}*+)++"
    piece = f"((?:{character})++)|({word}|{pictograph})"
    return _Patterns(*map(re.compile, (piece, character, f"({mark}{{16}}){mark}++")))


def _kind(code: int) -> str:
    category = unicodedata.category(chr(code))
    return "M" if category[0] == "M" else category
