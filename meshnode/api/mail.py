"""The JSON answers about mail and turns. Times are ISO 8601 text, and message ids are hex."""

from typing_extensions import TypedDict


class Acked(TypedDict):
    """`count` is the number of messages whose ack status this call advanced."""

    count: int
    status: str
    unread_count: int


class ThreadSummary(TypedDict):
    conversation_id: str
    received: int
    unread_count: int
    last_id: str
    last_from: str
    last_title: str
    last_at: str


class ThreadList(TypedDict):
    threads: list[ThreadSummary]
    next_cursor: str | None
    has_more: bool


class NodeTrace(TypedDict):
    """What one node has of a message. The last three fields come from the recipient's hosts."""

    name: str
    custody: str
    """One of stored, erased, held, header_only, absent and unreachable."""
    reason: str | None
    """Why the message is held there: stored, but hidden because a rule refuses it."""
    recipient_host: bool
    shown: bool
    recipient_state: str | None
    no_turn: str | None
    """Why the message starts no turn."""
    failure: str | None
    """What a worker reported when it deferred the message."""


MessageTrace = TypedDict(
    "MessageTrace",
    {
        "id": str,
        "from": str,
        "to": str,
        "origin": str,
        "created_at": str,
        "expires_at": str | None,
        "state": str,
        "acked": bool | None,
        "expired": bool,
        "shown": bool | None,
        "delivered": bool | None,
        "held": bool,
        "wake_id": str,
        "recipient_state": str | None,
        "ack_status": str | None,
        "stored_on": list[str],
        "erased_on": list[str],
        "nodes": list[NodeTrace],
        "advice": list[str],
    },
)
"""`acked`, `shown` and `delivered` are None if they depend on a host that did not answer."""


class AgentStatus(TypedDict):
    agent_id: str
    state: str
    session_id: str | None


class DueMail(TypedDict):
    """Whether an agent must be told of its mail now. The client's `Notice` explains the fields."""

    due: bool
    unshown_count: int
    unread_count: int
    senders: list[str]
    urgent: bool
    session_over: bool
    paused: bool
    held: str | None
    unanswered: bool


class Attention(DueMail, AgentStatus):
    decision: str
    catching_up: str | None


class Pauses(TypedDict):
    host_paused: bool
    paused_agents: list[str]


class Paused(Pauses):
    """`agent_id` is None if the call was about the whole host."""

    agent_id: str | None
    paused: bool
