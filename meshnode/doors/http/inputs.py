"""What requests may hold. These models check types, and describe them in the OpenAPI document.

Limits are only described here: the SDK's builders check them, in the same words for every door.
"""

from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from meshnode.client.requests import ACK_IDS
from meshnode.model import limits, mail
from meshnode.model.errors import InvalidError
from meshnode.model.globs import split_list
from meshnode.model.memories import DEFAULT_NAMESPACE
from meshnode.runtime.receipts import DEFAULT_TIMEOUT_S

M = TypeVar("M", bound=BaseModel)


def _about(description: str | None = None, **schema: Any) -> Any:
    return Field(description=description, json_schema_extra=schema)


def _list(description: str | None = None, **schema: Any) -> Any:
    """An error for each of many wrong items would take seconds to make."""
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
Rank = Annotated[int, Field(ge=1, le=10)]
Patterns = Annotated[list[str], _list("Namespaces, or patterns such as team/**.")]


class Input(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, frozen=True)


class Waiting(Input):
    quorum: Annotated[int, Field(ge=1, le=limits.QUORUM)] | None = Field(
        None, description="Nodes that must have the write on disk. Default: the node's setting."
    )
    timeout_secs: Annotated[float, Field(gt=0, le=limits.QUORUM_TIMEOUT_S)] | None = Field(
        None, description=f"How long to wait for them. Default: {DEFAULT_TIMEOUT_S:g}."
    )


def waiting(*given: Waiting) -> tuple[int | None, float]:
    """The highest quorum and the longest timeout that were asked for."""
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
    priority: Rank | Annotated[str, _about(enum=list(mail.PRIORITIES))] | None = Field(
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


_TEXTS = ("q", "context")


def from_body(model: type[M], document: object) -> M:
    if not isinstance(document, dict):
        raise InvalidError("This should be a JSON object. See /api/v1/openapi.json for its fields.")
    return _validated(model, document, "field")


def from_query(model: type[M], query: dict[str, list[str]]) -> M:
    """An empty value is no value. A list may be repeated, or have commas."""
    if not query:
        return cast(M, _defaults_of(model))
    values: dict[str, object] = {}
    for name, given in query.items():
        if name in _lists_of(model):
            values[name] = list(split_list(given))
        elif len(set(given)) > 1 and name in model.model_fields:
            raise InvalidError(f"The parameter {name} has several values. Give one.")
        elif given[0] or name in _TEXTS:
            values[name] = given[0]
    return _validated(model, values, "parameter")


@cache
def _defaults_of(model: type[BaseModel]) -> BaseModel:
    return _validated(model, {}, "parameter")


@cache
def _lists_of(model: type[BaseModel]) -> set[str]:
    return {
        name for name, each in model.model_fields.items() if get_origin(each.annotation) is list
    }


def _validated(model: type[M], values: dict[str, Any], kind: Literal["field", "parameter"]) -> M:
    try:
        return model.model_validate(values, strict=kind == "field")
    except ValidationError as fault:
        first = fault.errors(include_url=False, include_context=False, include_input=False)[0]
    name = first["loc"][0] if first["loc"] else "name"
    problem = "is missing" if first["type"] == "missing" else f"is wrong. {first['msg']}"
    raise InvalidError(f"The {kind} {name} {problem}. See /api/v1/openapi.json.")
