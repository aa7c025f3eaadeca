"""The answers of handwritten routes that are neither a row's answer nor a result of the SDK."""

from dataclasses import dataclass, field
from typing import Literal

from typing_extensions import TypedDict

from meshnode.api.agents import ChangedAgent
from meshnode.client.memory_results import Match, Memory, MemoryReceipt
from meshnode.client.results import Refusal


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


class Registered(ChangedAgent):
    registered: Literal[True]


class Capabilities(TypedDict):
    """`agent_id` is the acting agent: null for an operator key that names none."""

    version: str
    features: list[str]
    name: str
    hub_id: str
    agent_id: str | None
    operator: bool


class Health(TypedDict):
    status: Literal["ok"]
