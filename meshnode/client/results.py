"""What the SDK returns. `to_dict` gives the fields as `--json` prints them."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Generic, TypeVar

from meshnode.model.times import to_iso

T = TypeVar("T")

_JSON_NAMES = {"sender": "from"}


def _plain(value: object) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    return to_iso(value) if isinstance(value, datetime) else value


@dataclass(frozen=True, slots=True)
class Result:
    def to_dict(self) -> dict[str, Any]:
        renames = {} if isinstance(self, Wake) else _JSON_NAMES
        return {
            renames.get(each.name, each.name): _plain(getattr(self, each.name))
            for each in fields(self)
        }


class Page(Result, Generic[T]):
    """A result that can be used as the sequence in its first field."""

    __slots__ = ()

    def __iter__(self) -> Iterator[T]:
        rows: tuple[T, ...] = getattr(self, fields(self)[0].name)
        return iter(rows)

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))


@dataclass(frozen=True, slots=True)
class Refusal(Result):
    """A peer that holds the write instead of admitting it."""

    node: str
    reason: str


@dataclass(frozen=True, slots=True)
class Receipt(Result):
    """The message is stored on this node and keeps replicating, whether or not quorum was met."""

    id: str
    sender: str
    to: str
    quorum_met: bool
    acks: int
    needed: int
    duplicate: bool
    dedupe_key: str
    reason: str | None
    """Why quorum was missed."""
    refused_by: tuple[Refusal, ...]


@dataclass(frozen=True, slots=True)
class Message(Result):
    id: str
    sender: str
    to: str
    origin: str
    """The node that signed it."""
    title: str
    payload: str
    created_at: datetime
    expires_at: datetime | None
    read: bool
    ack_status: str | None
    priority: str
    interrupt_policy: str
    conversation_id: str
    correlation_id: str | None
    context_refs: tuple[str, ...]
    requires_reply: bool
    dedupe_key: str
    conflict: bool
    """True if another message has this id and other content. One ack covers both."""
    wake_id: str | None
    recipient_state: str | None
    """The recipient's state when the message became readable on this host.

    This and `wake_id` are None for mail that the reader of a thread has sent.
    """


@dataclass(frozen=True, slots=True)
class Inbox(Page[Message]):
    """One page. Iterating over it gives its messages."""

    messages: tuple[Message, ...]
    count: int
    unread_count: int
    next_cursor: str
    has_more: bool
    warning: str | None


@dataclass(frozen=True, slots=True)
class Agent(Result):
    agent_id: str
    agent_type: str
    nodes: tuple[str, ...]
    state: str
    session_id: str | None


@dataclass(frozen=True, slots=True)
class Answer(Result):
    """The question's receipt, and its reply unless the time ran out."""

    receipt: Receipt
    reply: Message | None


@dataclass(frozen=True, slots=True)
class Thread(Result):
    """A summary of the mail that this agent has received in one conversation."""

    conversation_id: str
    received: int
    unread_count: int
    last_id: str
    last_from: str
    last_title: str
    last_at: datetime


@dataclass(frozen=True, slots=True)
class Threads(Page[Thread]):
    """One page, the latest first. Iterating over it gives its threads."""

    threads: tuple[Thread, ...]
    count: int
    next_cursor: str | None
    has_more: bool


@dataclass(frozen=True, slots=True)
class Wake(Result):
    """A hint to read. Fields about one message or memory are None unless `reason` is "wake"."""

    reason: str
    agent_id: str
    hub_id: str
    inbox_row_id: str | None
    """The message's id."""
    namespace: str
    sender: str | None
    digest: str | None
    """SHA-256 of the payload, in hex."""
    seq_high_watermark: int
    inbox_count: int
    wake_id: str | None
    recipient_state: str
    decision: str | None
    memory_id: str | None
    change: str | None
    """What happened to that memory: stored, updated, deleted or withdrawn."""
