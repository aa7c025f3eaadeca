"""How much of a language model's context a memory takes, and which memories fit a budget."""

from collections.abc import Iterable
from typing import TypeVar

from meshnode.wire.v1.log_pb2 import MemoryVersion

T = TypeVar("T")


def tokens_of(version: MemoryVersion) -> int:
    return estimate(version.title) + estimate(version.content)


def estimate(text: str) -> int:
    """A token for 4 characters of ASCII, and for 3 bytes of other UTF-8: one for each of CJK."""
    plain = len(text.encode("ascii", "ignore"))
    return -(-(3 * plain + 4 * (len(text.encode()) - plain)) // 12)


def fitting(sized: Iterable[tuple[T, int]], budget: int, limit: int) -> list[tuple[T, int]]:
    """In order. One that is too large is passed over for those after it. A budget of 0 is none."""
    kept: list[tuple[T, int]] = []
    total = 0
    for item, tokens in sized:
        if len(kept) < limit and (not budget or total + tokens <= budget):
            kept.append((item, tokens))
            total += tokens
    return kept
