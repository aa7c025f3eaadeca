"""How much of a subject's words one passage of a memory has."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt

from meshnode.search import terms
from meshnode.search.stems import stems_of
from meshnode.search.subject import Key

STRIDE = 20
"""A passage is twice so many terms, and overlaps the next by half."""
FULL_WEIGHT = 12
"""Four plain words. No passage has all of a much longer subject, so less of that is enough."""

_PREFIX_LETTERS = 6
_SUFFIX_LETTERS = 4
"""A stem is found with so many letters more or less, as postgr is in postgresql."""
_HUMP = re.compile("(?<=[a-z0-9])(?=[A-Z])")
_CAMEL_CASE = re.compile(r"\b[a-z][a-z0-9]*+[A-Z]\w*+")


@dataclass(frozen=True, slots=True)
class Sought:
    """A subject's keys, in the form in which a memory is searched for them."""

    keys: tuple[tuple[frozenset[str], int], ...]
    """For each: the forms of which any will do, and its weight."""
    enough: float
    """The weight that makes a coverage of 1."""


def sought(keys: Sequence[Key]) -> Sought:
    stems = stems_of(term for key in keys for phrase in key.phrases for term in phrase)
    forms = [{form for phrase in key.phrases for form in _forms(phrase, stems)} for key in keys]
    for at, (left, right) in enumerate(pairwise(keys)):
        # "rate limit" is in ratelimit, and foo_bar in foobar.
        joined = left.phrases[-1][-1] + stems[right.phrases[0][0]]
        forms[at].add(joined)
        forms[at + 1].add(joined)
    weighted = {frozenset(each): key.weight for each, key in zip(forms, keys, strict=True)}
    total = sum(weighted.values())
    return Sought(tuple(weighted.items()), min(total, sqrt(total * FULL_WEIGHT)))


class Passages:
    """Of one memory. The title and the tags count as a part of each.

    A set of passages is the bits of an integer, so a key is counted in all of them at once.
    """

    def __init__(self, title: str, content: str, tags: Sequence[str], wanted: set[str]) -> None:
        head = [_terms(each) for each in (title, *tags)]
        body = _terms(content)
        stems = stems_of(term for each in (*head, body) for term in each)
        places: dict[str, set[int]] = defaultdict(set)
        for at, form in _found(body, stems, wanted):
            places[form].add(at // STRIDE)
        self._all = (1 << (len(body) // STRIDE + 1)) - 1
        self._having = {form: _passages(strides) for form, strides in places.items()}
        for each in head:
            self._having.update((form, self._all) for _, form in _found(each, stems, wanted))

    def coverage(self, subject: Sought) -> float:
        """From 0 to 1, in the best passage."""
        digits: list[int] = []  # of each passage's sum in binary, the lowest first
        for forms, weight in subject.keys:
            having = 0
            for form in forms:
                having |= self._having.get(form, 0)
            for _ in range(weight if having else 0):
                _add_one(digits, having)
        best, leaders = 0, self._all
        for digit in reversed(digits):
            best = 2 * best + bool(leaders & digit)
            leaders = leaders & digit or leaders
        return min(best / subject.enough, 1.0) if best else 0.0


def _terms(text: str) -> list[str]:
    """userId is user and id. JavaScript stays whole, or it would be about Java."""
    return terms.indexed(_CAMEL_CASE.sub(lambda name: _HUMP.sub("_", name[0]), text)).split()


def _forms(phrase: terms.Phrase, stems: dict[str, str]) -> list[str]:
    stem = "".join(phrase[:-1]) + stems[phrase[-1]]
    return [stem, f"{stem}*", *_prefixes(stem)] if len(phrase) == 1 else [stem]


def _found(text: list[str], stems: dict[str, str], wanted: set[str]) -> Iterator[tuple[int, str]]:
    """Each wanted form, with its place. One that ends in * is the start of a longer stem."""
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


def _passages(strides: set[int]) -> int:
    bits = bytearray(max(strides) // 8 + 1)
    for at in strides:
        bits[at // 8] |= 1 << at % 8
    own = int.from_bytes(bits, "little")
    return own | own >> 1


def _add_one(digits: list[int], carry: int) -> None:
    for at, digit in enumerate(digits):
        digits[at], carry = digit ^ carry, digit & carry
        if not carry:
            return
    digits.append(carry)
