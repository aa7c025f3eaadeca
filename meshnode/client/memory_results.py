"""What the calls for memories and interests return, and how it is made from their responses."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from meshnode.client.outcomes import outcome_unknown
from meshnode.client.results import Page, Refusal, Result
from meshnode.model.errors import MeshnodeError, OutcomeUnknownError, error_for
from meshnode.model.times import to_datetime
from meshnode.wire.v1 import api_pb2
from meshnode.wire.v1.api_pb2 import Request, Response
from meshnode.wire.v1.log_pb2 import MemoryVersion
from meshnode.wire.v1.memory_pb2 import StoredMemory


@dataclass(frozen=True, slots=True)
class Memory(Result):
    """One version of a memory: the current one on this node, unless it comes from `history`."""

    id: str
    namespace: str
    title: str
    content: str
    tags: tuple[str, ...]
    metadata: dict[str, Any]
    """Its `agent_id` is always the creator."""
    tier: str
    priority: int
    confidence: float
    source: str
    agent_id: str
    """The agent that created the memory."""
    updated_by: str
    origin: str
    """The node that signed this version."""
    version: str
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    conflicts: tuple["Memory", ...]
    """Concurrent versions that lost to this one. The next edit replaces them too."""


@dataclass(frozen=True, slots=True)
class Match(Memory):
    score: float
    """Higher is better. Scores of different queries cannot be compared."""


@dataclass(frozen=True, slots=True)
class Memories(Page[Memory]):
    """One page. Iterating over it gives its memories."""

    memories: tuple[Memory, ...]
    count: int
    next_cursor: str | None
    has_more: bool


@dataclass(frozen=True, slots=True)
class Matches(Page[Match]):
    """Search results, the best first. Iterating over it gives its memories."""

    memories: tuple[Match, ...]
    count: int
    mode: str
    """Either keyword or hybrid."""
    tokens: int
    """An estimate of the tokens in the titles and contents."""
    warning: str | None


@dataclass(frozen=True, slots=True)
class MemoryReceipt(Result):
    """The write is stored on this node and keeps replicating, whether or not quorum was met."""

    id: str
    namespace: str
    title: str
    agent_id: str
    """The memory's creator."""
    version: str | None
    """It is None for a delete."""
    quorum_met: bool
    acks: int
    needed: int
    duplicate: bool
    reason: str | None
    refused_by: tuple[Refusal, ...]


@dataclass(frozen=True, slots=True)
class Interest(Result):
    """A saved query. For each memory that matches it, the agent gets a message with its id."""

    id: str
    agent_id: str
    text: str
    namespace: str
    tags: tuple[str, ...]
    threshold: float | None
    """None for the node's default."""
    created_at: datetime


def memory(wire: StoredMemory) -> Memory:
    return Memory(*_fields(wire))


def memories(response: Response) -> Memories:
    page = response.memory_page
    listed = tuple(map(memory, page.memories))
    return Memories(listed, len(listed), page.next_cursor or None, page.has_more)


def matches(response: Response) -> Matches:
    page = response.memory_page
    listed = tuple(Match(*_fields(each), each.score) for each in page.memories)  # type: ignore[call-arg]
    return Matches(listed, len(listed), page.mode, page.tokens, page.warning or None)


def receipts(request: Request, response: Response) -> list[MemoryReceipt | MeshnodeError]:
    keys = [each.dedupe_key for each in request.store_memories.memories] or [""]
    return [
        _error(each.failure, key) if each.HasField("failure") else _receipt(each)
        for each, key in zip(response.memory_receipts.receipts, keys, strict=False)
    ]


def receipt(request: Request, response: Response) -> MemoryReceipt:
    [result] = receipts(request, response)
    if isinstance(result, MeshnodeError):
        raise result
    return result


def _error(failure: api_pb2.Failure, dedupe_key: str) -> MeshnodeError:
    error = error_for(failure.code, failure.message)
    return outcome_unknown(dedupe_key, error) if isinstance(error, OutcomeUnknownError) else error


def _receipt(wire: api_pb2.MemoryReceipt) -> MemoryReceipt:
    quorum, written = wire.receipt, wire.memory
    return MemoryReceipt(
        id=written.id.hex(),
        namespace=written.namespace,
        title=wire.title,
        agent_id=written.creator,
        version=written.version.hex() or None,
        quorum_met=quorum.quorum_met,
        acks=quorum.acks,
        needed=quorum.needed,
        duplicate=quorum.duplicate,
        reason=quorum.reason or None,
        refused_by=tuple(Refusal(each.node, each.reason) for each in quorum.refused_by),
    )


def _fields(wire: StoredMemory) -> tuple[Any, ...]:
    version = MemoryVersion.FromString(wire.content)
    return (
        wire.id.hex(),
        wire.namespace,
        version.title,
        version.content,
        tuple(version.tags),
        {**json.loads(version.metadata or "{}"), "agent_id": wire.creator},
        version.tier,
        version.priority,
        version.confidence,
        version.source,
        wire.creator,
        wire.sender,
        wire.origin,
        wire.version.hex(),
        to_datetime(version.created_at_us),
        to_datetime(wire.clock),
        to_datetime(wire.expires_at_ms * 1000) if wire.expires_at_ms else None,
        tuple(map(memory, wire.conflicts)),
    )
