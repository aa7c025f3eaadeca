"""What a node and its index process say to each other: a line of JSON for each message."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

from meshnode.features.memory.queries import Filter
from meshnode.model.interests import StoredInterest

BACKLOG_IDS = 50_000
"""With more changes than this waiting, either side drops them and asks for a review."""

# From the node.
CHANGED = "changed"
"""Ids of memories to read again from the store."""
REVIEW = "review"
"""Compare the whole index with the store."""
QUERY = "query"
SEEKERS = "seekers"
"""All the interests, in place of those that the process had."""
MATCH = "match"
"""Ids of memories to match against them, each with whether it came live."""
FINISH = "finish"
"""Erase what is due, without the usual delay, and end."""

# From the index process.
ANSWER = "answer"
LOG = "log"
MODEL = "model"
"""Whether the last attempt to load it worked."""


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    select: Filter
    count: int
    recall: bool

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "select": Filter(**fields["select"])})


class Hit(NamedTuple):
    id: bytes
    score: float
    tokens: int


@dataclass(frozen=True, slots=True)
class Answer:
    hits: list[Hit] = field(default_factory=list)
    """The best first."""
    is_hybrid: bool = False
    warnings: list[str] = field(default_factory=list)
    failure: str = ""

    def to_json(self) -> list[Any]:
        hits = [(id_.hex(), score, tokens) for id_, score, tokens in self.hits]
        return [hits, self.is_hybrid, self.warnings, self.failure]

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        hits, *rest = fields
        return cls([Hit(bytes.fromhex(id_), score, tokens) for id_, score, tokens in hits], *rest)


class Seeker(NamedTuple):
    agent: str
    readable: Sequence[str]
    interests: Sequence[StoredInterest]

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        agent, readable, interests = fields
        return cls(agent, readable, list(map(StoredInterest._make, interests)))


class Match(NamedTuple):
    memory_id: str
    namespace: str
    agent: str
    interest_id: str
    score: float
    is_hybrid: bool
    is_late: bool
    """It came by catch-up, or long after it was written."""


def line(kind: str, *fields: object) -> bytes:
    return json.dumps([kind, *fields]).encode() + b"\n"
