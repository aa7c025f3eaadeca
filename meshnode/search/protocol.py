"""The messages between a node and its index process. Each is one line of JSON."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from meshnode.model.interests import StoredInterest
from meshnode.search.source import Filter

BACKLOG_IDS = 50_000
"""If more changed ids than this are waiting, they are dropped and a rescan finds them instead."""

# From the node.
CHANGED = "changed"
"""Ids of memories to read again from the store."""
RESCAN = "rescan"
"""Compare the whole index with the store."""
QUERY = "query"
SUBSCRIBERS = "subscribers"
"""Every agent that has interests. The list replaces the previous one."""
MATCH = "match"
"""Memories to match against the interests, as (id, is_live). Those of a catch-up are not live."""
FINISH = "finish"
"""Erase deleted memories from the files without the usual delay, and exit."""

# From the index process.
ANSWER = "answer"
LOG = "log"
MODEL = "model"
"""Whether the last attempt to load the embedding model succeeded."""


class Query(NamedTuple):
    text: str
    select: Filter
    limit: int
    recall: bool
    """True to rank by any word and by meaning, False to require every word."""


class Hit(NamedTuple):
    id: bytes
    score: float
    tokens: int


class Answer(NamedTuple):
    hits: Sequence[Hit] = ()
    """The best first."""
    is_hybrid: bool = False
    warnings: Sequence[str] = ()
    failure: str = ""

    def to_json(self) -> list[Any]:
        return [[(id_.hex(), score, tokens) for id_, score, tokens in self.hits], *self[1:]]

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        hits, *rest = fields
        return cls([Hit(bytes.fromhex(id_), score, tokens) for id_, score, tokens in hits], *rest)


class Subscriber(NamedTuple):
    """An agent, the namespace patterns that it may read, and its interests."""

    agent: str
    readable: Sequence[str]
    interests: Sequence[StoredInterest]


class Match(NamedTuple):
    memory_id: str
    namespace: str
    agent: str
    interest_id: str
    score: float
    is_hybrid: bool
    is_late: bool
    """Whether the memory arrived by catch-up, or long after it was written."""


def encode(kind: str, *fields: object) -> bytes:
    return json.dumps([kind, *fields]).encode() + b"\n"
