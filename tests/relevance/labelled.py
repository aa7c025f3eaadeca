"""The model-labelled pairs of an interest and a memory, and their split into two parts."""

import hashlib
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TUNING, HELD_OUT = PARTS = ("tuning", "held-out")
MATCHING = ("direct", "reworded", "paraphrase")
KINDS = (*MATCHING, "same-words", "neighbour", "unrelated")


@dataclass(frozen=True, slots=True)
class Pair:
    area: str
    interest: str
    kind: str
    match: bool
    content: str
    title: str = ""


def part_of(interest):
    """About 40% are held out. A memory is written for one interest, and goes where that does."""
    digest = hashlib.sha256(interest.encode()).digest()
    return HELD_OUT if int.from_bytes(digest) % 5 < 2 else TUNING


@cache
def pairs_of(part):
    return tuple(
        Pair(path.stem, interest["text"], **memory)
        for path in sorted(Path(__file__).with_name("pairs").glob("*.toml"))
        for interest in tomllib.loads(path.read_text("utf-8"))["interest"]
        if part_of(interest["text"]) == part
        for memory in interest["memory"]
    )
