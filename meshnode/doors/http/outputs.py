"""The shapes of answers, for the OpenAPI document. Most are the SDK's own results."""

from dataclasses import dataclass, field
from typing import Literal

from meshnode.client.memory_results import Match, Memory, MemoryReceipt
from meshnode.client.results import Agent, Refusal


@dataclass(frozen=True)
class Error:
    """`code` is stable. With `outcome_unknown`, a retry with `dedupe_key` is safe."""

    error: str
    code: str
    dedupe_key: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Quorum:
    quorum_met: bool
    acks: int
    needed: int
    reason: str | None
    refused_by: list[Refusal]


@dataclass(frozen=True)
class Acked:
    """`count` is the number of messages whose status rose."""

    count: int
    status: str
    unread_count: int


@dataclass(frozen=True)
class Found:
    memory: Memory
    conflicts: list[Memory]


@dataclass(frozen=True)
class Edited(Quorum, Memory):
    """The memory as it is now, and how the edit fared with its quorum."""


@dataclass(frozen=True)
class Deleted(MemoryReceipt):
    deleted: Literal[True]


@dataclass(frozen=True)
class ItemError(Error):
    """`index` counts from 0."""

    index: int


@dataclass(frozen=True)
class Stored(Quorum):
    """`ids` are in the order sent, without the refused. The quorum is that of the worst write."""

    created: int
    duplicates: int
    ids: list[str]
    errors: list[ItemError]


@dataclass(frozen=True)
class Listing:
    memories: list[Memory]
    count: int
    next_cursor: str | None
    has_more: bool


@dataclass(frozen=True)
class Ranking:
    count: int
    mode: str
    tokens: int
    warning: str | None


@dataclass(frozen=True)
class Recalled(Ranking):
    memories: list[Match]


@dataclass(frozen=True)
class Searched(Ranking):
    results: list[Match]


@dataclass(frozen=True)
class Namespace:
    namespace: str
    count: int


@dataclass(frozen=True)
class Namespaces:
    namespaces: list[Namespace]
    has_more: bool


@dataclass(frozen=True)
class KnownAgent(Agent):
    namespaces: list[str]
    key_revoked: bool


@dataclass(frozen=True)
class Agents:
    agents: list[KnownAgent]


@dataclass(frozen=True)
class Registered:
    registered: Literal[True]
    agent_id: str
    agent_type: str
    namespaces: list[str]
    node: str
    key: str | None
    changed: bool
    warnings: list[str]


@dataclass(frozen=True)
class Capabilities:
    """`agent_id` is the acting agent: null for an operator key that names none."""

    version: str
    features: list[str]
    name: str
    hub_id: str
    agent_id: str | None
    operator: bool


@dataclass(frozen=True)
class Health:
    status: Literal["ok"]
