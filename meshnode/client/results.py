"""What the SDK returns for mail, agents and wakes, and how that is made from responses."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar

from meshnode.model.mail import ACK_NAMES, POLICY_NAMES, PRIORITY_NAMES
from meshnode.model.names import inbox_of
from meshnode.model.routing import IDLE, OFFLINE
from meshnode.model.times import to_datetime, to_iso
from meshnode.wire.v1.api_pb2 import InboxMessage, Request, Response
from meshnode.wire.v1.hub_pb2 import Hint
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, Mail

T = TypeVar("T")

_JSON_NAMES = {"sender": "from"}


def _to_json_value(value: object) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, tuple):
        return [_to_json_value(each) for each in value]
    return to_iso(value) if isinstance(value, datetime) else value


@dataclass(frozen=True, slots=True)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """The fields as `--json` prints them."""
        renames = {} if isinstance(self, Wake) else _JSON_NAMES
        return {
            renames.get(each.name, each.name): _to_json_value(getattr(self, each.name))
            for each in fields(self)
        }


class Page(Result, Generic[T]):
    """A result that can be used as the sequence in its first field."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]  # the names of the fields

    def __iter__(self) -> Iterator[T]:
        rows: tuple[T, ...] = getattr(self, self.__match_args__[0])
        return iter(rows)

    def __len__(self) -> int:
        return len(getattr(self, self.__match_args__[0]))


@dataclass(frozen=True, slots=True)
class Refusal(Result):
    """A peer whose rules refuse the write. It stores the write, but does not show or count it."""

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

    This and `wake_id` are None for the agent's own sent mail, which `thread` returns.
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


def _draft_of(kind: type[Result]) -> Callable[[], Any]:
    """A class whose instances start empty and can be changed, until `__class__` is set to `kind`.

    A frozen dataclass's `__init__` calls `object.__setattr__` for each field, which takes several
    times as long as an assignment. The results that come by the thousand are built this way.
    """
    plain = {name: getattr(object, name) for name in ("__init__", "__setattr__", "__delattr__")}
    return type(f"{kind.__name__}Draft", (kind,), {"__slots__": (), **plain})


_ReceiptDraft, _MessageDraft, _WakeDraft = map(_draft_of, (Receipt, Message, Wake))


def document(response: Response) -> dict[str, Any]:
    return dict(json.loads(response.document))


def from_json(kind: type[T], values: dict[str, Any]) -> T:
    """The inverse of `to_dict`, for a result with no nested results. It ignores unknown fields."""
    converters: dict[object, Any] = {datetime: datetime.fromisoformat, tuple[str, ...]: tuple}
    types = kind.__annotations__.items()
    return kind(*(converters.get(type_, lambda same: same)(values[name]) for name, type_ in types))


def receipt(sender: str, request: Request, response: Response) -> Receipt:
    wire = response.receipt
    refused_by = wire.refused_by
    refusals = tuple(Refusal(each.node, each.reason) for each in refused_by) if refused_by else ()
    draft = _ReceiptDraft()
    draft.id = wire.id.hex()
    draft.sender = sender
    draft.to = wire.to
    draft.quorum_met = wire.quorum_met
    draft.acks = wire.acks
    draft.needed = wire.needed
    draft.duplicate = wire.duplicate
    draft.dedupe_key = request.notify.mail.dedupe_key
    draft.reason = wire.reason or None
    draft.refused_by = refusals
    draft.__class__ = Receipt
    return draft  # type: ignore[no-any-return]


def inbox(agent_id: str, response: Response) -> Inbox:
    page = response.page
    return Inbox(
        messages=tuple([_message(agent_id, each) for each in page.messages]),
        count=len(page.messages),
        unread_count=page.unread_count,
        next_cursor=page.next_cursor,
        has_more=page.has_more,
        warning=page.warning or None,
    )


def agents(response: Response) -> list[Agent]:
    return [from_json(Agent, each) for each in document(response)["agents"]]


def threads(response: Response) -> Threads:
    page = document(response)
    listed = tuple(from_json(Thread, each) for each in page["threads"])
    return Threads(listed, len(listed), page["next_cursor"], page["has_more"])


def wake(agent_id: str, hub_id: str, hint: Hint) -> Wake:
    draft = _WakeDraft()
    draft.reason = hint.reason
    draft.agent_id = agent_id
    draft.hub_id = hub_id
    draft.inbox_row_id = hint.message_id.hex() or None
    draft.namespace = hint.namespace or inbox_of(agent_id)
    draft.sender = hint.sender or None
    draft.digest = hint.digest.hex() or None
    draft.seq_high_watermark = hint.high_watermark
    draft.inbox_count = hint.unread_count
    draft.wake_id = hint.wake_id.hex() or None
    draft.recipient_state = hint.recipient_state
    draft.decision = hint.decision or None
    draft.memory_id = hint.memory_id.hex() or None
    draft.change = hint.change or None
    draft.__class__ = Wake
    return draft  # type: ignore[no-any-return]


def polled(reason: str, counted: Response, asked: Response) -> Hint:
    """Makes a hint from the two answers to `requests.poll`."""
    # Report idle for offline: without a hub connection, the node may not know the agent is there.
    status = document(asked)
    return Hint(
        reason=reason,
        high_watermark=counted.page.high_watermark,
        unread_count=counted.page.unread_count,
        recipient_state=status["state"].replace(OFFLINE, IDLE),
        decision=status["decision"] if counted.page.unread_count else "",
    )


def _message(agent_id: str, wire: InboxMessage) -> Message:
    mail, id_ = Mail.FromString(wire.mail), wire.id.hex()
    draft = _MessageDraft()
    draft.id = id_
    draft.sender = wire.sender
    draft.to = wire.to or agent_id
    draft.origin = wire.origin
    draft.title = mail.title
    draft.payload = mail.payload
    draft.created_at = to_datetime(wire.clock)
    draft.expires_at = to_datetime(wire.expires_at_ms * 1000) if wire.expires_at_ms else None
    draft.read = wire.status >= ACK_STATUS_READ
    draft.ack_status = ACK_NAMES.get(wire.status)
    draft.priority = PRIORITY_NAMES.get(mail.priority, PRIORITY_NAMES[0])
    draft.interrupt_policy = POLICY_NAMES.get(mail.interrupt_policy, POLICY_NAMES[0])
    draft.conversation_id = mail.conversation_id or id_
    draft.correlation_id = mail.correlation_id or None
    draft.context_refs = tuple(refs) if (refs := mail.context_refs) else ()
    draft.requires_reply = mail.requires_reply
    draft.dedupe_key = mail.dedupe_key
    draft.conflict = wire.conflict
    draft.wake_id = wire.wake_id.hex() or None
    draft.recipient_state = wire.recipient_state or None
    draft.__class__ = Message
    return draft  # type: ignore[no-any-return]
