"""The bodies and queries of the handwritten routes, for validation and the OpenAPI document.

Most limits are only described here. `client/requests.py` checks them, for every door alike.
The docstring of a model is published with it.
"""

from typing import Annotated, Any

from pydantic import Field

from meshnode.client.requests import ACK_IDS
from meshnode.doors.schemas import PRIORITY_BY_NAME, Input, Rank
from meshnode.model import limits, mail
from meshnode.model.memories import DEFAULT_NAMESPACE
from meshnode.runtime.quorum import DEFAULT_TIMEOUT_S


def _about(description: str | None = None, **schema: Any) -> Any:
    return Field(description=description, json_schema_extra=schema)


def _list(description: str | None = None, **schema: Any) -> Any:
    """Stops at the first wrong item, since an error for each of many would take seconds."""
    return Field(description=description, json_schema_extra=schema, fail_fast=True)


Text = Annotated[str, _about("Up to 1 MiB in UTF-8.")]
Title = Annotated[str, _about(maxLength=limits.TITLE_CHARS)]
Label = Annotated[str, _about(maxLength=limits.LABEL_CHARS)]
AgentId = Annotated[str, _about(pattern="^[A-Za-z0-9_:@./-]{1,128}$", examples=["ai:alice"])]
Id = Annotated[str, _about("40 hex digits.", examples=["0" * 40])]
Cursor = Annotated[str, _about("The `next_cursor` of an earlier page.")]
DedupeKey = Annotated[
    str, _about("A retry with the same key stores nothing new.", maxLength=limits.LABEL_CHARS)
]
Rows = Annotated[int, Field(ge=1, le=limits.PAGE_ROWS)]
Priority = Annotated[Rank | Annotated[str, _about(enum=list(mail.PRIORITIES))], PRIORITY_BY_NAME]
Patterns = Annotated[list[str], _list("Namespaces, or patterns such as team/**.")]


class Waiting(Input):
    quorum: Annotated[int, Field(ge=1, le=limits.QUORUM)] | None = Field(
        None, description="Nodes that must have the write on disk. Default: the node's setting."
    )
    timeout_secs: Annotated[float, Field(gt=0, le=limits.QUORUM_TIMEOUT_S)] | None = Field(
        None, description=f"How long to wait for them. Default: {DEFAULT_TIMEOUT_S:g}."
    )


def waiting(*given: Waiting) -> tuple[int | None, float]:
    """Returns the highest quorum and the longest timeout that any of them asks for."""
    quorum, timeout_s = 0, 0.0
    for each in given:
        quorum, timeout_s = max(quorum, each.quorum or 0), max(timeout_s, each.timeout_secs or 0)
    return quorum or None, timeout_s or DEFAULT_TIMEOUT_S


# Bodies


class Notify(Waiting):
    """Give one of `content` and `payload`, and a recipient or `reply_to`."""

    target_agent_id: AgentId | None = None
    to: AgentId | None = Field(None, description="The same as `target_agent_id`.")
    title: Title | None = None
    content: Text | None = None
    payload: Text | None = None
    priority: Priority | None = Field(
        None, description="A name, or a number: 7 and 8 are high, 9 and 10 urgent."
    )
    interrupt_policy: Annotated[str, _about(enum=list(mail.POLICIES))] | None = None
    dedupe_key: DedupeKey | None = None
    reply_to: Id | None = None
    conversation_id: Label | None = None
    correlation_id: Label | None = None
    context_refs: Annotated[list[str], _list(maxItems=limits.CONTEXT_REFS)] | None = None
    requires_reply: bool | None = None
    ttl_secs: Annotated[float, Field(gt=0, le=limits.TTL_S)] | None = None
    allow_unknown: bool | None = None


class Ack(Input):
    """Give one of `ids`, `through` and `all`."""

    ids: Annotated[list[Id], _list(maxItems=ACK_IDS)] | None = None
    through: Cursor | None = None
    all: bool | None = None
    status: Annotated[str, _about(enum=list(mail.ACK_STATUSES))] | None = None


class MemoryEdit(Waiting):
    """A field that is left out, or null, is kept."""

    title: Title | None = None
    content: Text | None = None
    namespace: str | None = Field(None, description="It cannot change.")
    tags: Annotated[list[Label], _list(maxItems=limits.TAGS)] | None = None
    tier: Label | None = None
    priority: Rank | None = None
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    source: Label | None = None
    metadata: dict[str, Any] | None = Field(None, description="Its `agent_id` is overwritten.")
    ttl_secs: Annotated[float, Field(ge=0, le=limits.TTL_S)] | None = Field(
        None, description="0 for never."
    )


class NewMemory(MemoryEdit):
    """A field that is left out, or null, gets its default."""

    content: Text
    namespace: str | None = Field(None, examples=[DEFAULT_NAMESPACE, "team/notes"])
    dedupe_key: DedupeKey | None = None


class NewInterest(Input):
    """`namespace` is a pattern, and a memory must have all the `tags`."""

    text: str
    namespace: str | None = None
    tags: Annotated[list[str], Field(fail_fast=True)] | None = None
    threshold: float | None = None


class NewAgent(Input):
    agent_id: AgentId
    agent_type: Label | None = None
    namespaces: Patterns | None = None
    capabilities: Annotated[list[str], _list("Accepted, and not stored.")] | None = None


# Queries


class ReadInbox(Input):
    unread_only: bool = True
    all: bool = Field(False, description="The same as `unread_only=false`.")
    include_acked: bool = Field(False, description="The same as `unread_only=false`.")
    limit: Rows = 50
    after: Cursor | None = None
    id: Id | None = None
    conversation_id: Label | None = None
    newest: bool = False
    peek: bool = Field(False, description="Mark nothing as shown.")
    wait: float = Field(
        0, ge=0, description=f"Seconds to wait for unshown mail. More counts as {limits.WAIT_S}."
    )


class Stream(Input):
    namespace: Patterns = Field(default_factory=list)
    poll_secs: float = Field(
        30, ge=0, le=limits.POLL_S, description="Repeat a wake while mail is unread. 0: never."
    )


class Page(Input):
    limit: Rows = 50
    after: Cursor | None = None


class Filters(Input):
    namespace: str | None = Field(None, description="A name, or a pattern such as team/**.")
    tags: list[str] = Field(default_factory=list, description="A memory must have them all.")
    tier: Label | None = None


class ListMemories(Filters, Page):
    agent_id: AgentId | None = Field(None, description="Here a filter: the creator.")


class Search(Filters):
    q: str
    limit: Rows = 20
    created_by: AgentId | None = None


class Recall(Filters):
    context: str | None = None
    q: str | None = Field(None, description="The same as `context`.")
    limit: Rows = 10
    created_by: AgentId | None = None
    budget_tokens: Annotated[int, Field(ge=1, lt=2**31)] | None = None
