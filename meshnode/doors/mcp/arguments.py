"""The arguments of the handwritten tools. meshnode's SDK checks most limits, as for every door.

Each word of a schema takes up an agent's context, so aliases and rare (`Unlisted`) arguments are
accepted but left out of it.
"""
# ruff: noqa: RUF012 (`aliases` is declared as a ClassVar in the base class)

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema as Unlisted

from meshnode.doors import schemas
from meshnode.doors.mcp import budget
from meshnode.model import limits, mail
from meshnode.model.errors import InvalidError
from meshnode.model.globs import split_list
from meshnode.model.memories import DEFAULT_NAMESPACE

WAIT_S = 45
"""The default wait. It is short, since many clients give up on a tool after 60 s."""
LONGEST_WAIT_S = 3600

SEE_SCHEMA = "Call again as the tool's schema says."
_EMPTY_IS_NULL = ("to", "reply_to", "dedupe_key", "id", "through", "if_version")
"""For these, "" counts as left out, since models often pass it for an argument they do not need."""


def _about(description: str) -> Any:
    return Field(description=description)


def _one_of(names: Mapping[str, object]) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "enum": list(names)})


def _split(given: object) -> object:
    return list(split_list([given])) if isinstance(given, str) else given


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _within_a_page(rows: int) -> int:
    return min(rows, budget.ROWS)


Words = Annotated[list[str], Field(fail_fast=True), BeforeValidator(_split)]
Texts = Annotated[list[str], Field(fail_fast=True), BeforeValidator(_as_list)]
Rows = Annotated[int, Field(ge=1, le=limits.PAGE_ROWS), AfterValidator(_within_a_page)]
Wait = Annotated[float, Field(ge=0, le=LONGEST_WAIT_S)]
Offset = Annotated[int, Field(ge=0), _about("next_offset, for the rest of a cut text")]
Cursor = Annotated[str, _about("next_cursor of the last page")]
Pattern = Annotated[str, _about("A name, or a pattern: team/**")]
MaxBytes = Annotated[int, Field(ge=budget.LEAST_BYTES, le=budget.MOST_BYTES)]


class Arguments(schemas.Input):
    aliases: ClassVar[Mapping[str, str]] = {}
    """The names that REST, ai-memory or the SDK use, each with the field that it stands for."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {}
        for name, value in given.items():
            known = cls.aliases.get(name, name)
            if values.setdefault(known, value) != value:
                both = [each for each in given if cls.aliases.get(each, each) == known]
                raise InvalidError(f"{' and '.join(both)} mean the same, and differ. Give one.")
        for name in cls.model_fields.keys() & _EMPTY_IS_NULL:
            if values.get(name) == "" and not cls.model_fields[name].is_required():
                del values[name]
        return schemas.from_values(cls, values, "argument", SEE_SCHEMA)


class Write(Arguments):
    quorum: Unlisted[int | None] = None
    timeout_secs: Unlisted[float] = 2.0


class Read(Arguments):
    max_bytes: Unlisted[MaxBytes] = budget.DEFAULT_BYTES


class Page(Read):
    limit: Rows = 20


# Mail

_MAIL_ALIASES = {"target_agent_id": "to", "content": "payload", "ttl_s": "ttl_secs"}
_WAIT_ALIASES = dict.fromkeys(("timeout_s", "timeout", "wait", "wait_s"), "timeout_secs")

Priority = Annotated[schemas.Rank | str, schemas.PRIORITY_BY_NAME, _one_of(mail.PRIORITIES)]


class Notify(Write):
    aliases = {**_MAIL_ALIASES, "timeout_s": "timeout_secs"}

    to: Annotated[str, _about("An agent id. Not needed with reply_to")] | None = None
    payload: str
    title: str = ""
    reply_to: Annotated[str, _about("Id of the message that this answers and acks")] | None = None
    conversation_id: str | None = None
    priority: Priority | None = None
    interrupt_policy: Annotated[str, _one_of(mail.POLICIES)] = "inject_next_turn"
    requires_reply: bool = False
    context_refs: Annotated[Texts, _about("Paths, URLs or memory ids")] = Field([])
    dedupe_key: Annotated[str, _about("Makes a retry safe")] | None = None
    correlation_id: Unlisted[str | None] = None
    ttl_secs: Unlisted[float | None] = None
    allow_unknown: Unlisted[bool] = False


class Ask(Read):
    aliases = {**_MAIL_ALIASES, **_WAIT_ALIASES}

    to: str
    payload: str
    title: str = ""
    timeout_secs: Wait = WAIT_S
    dedupe_key: Annotated[str, _about("Of an earlier ask, to wait again")] | None = None
    conversation_id: str | None = None
    priority: Unlisted[Priority | None] = None
    interrupt_policy: Unlisted[str] = "inject_next_turn"
    context_refs: Unlisted[Texts] = Field([])
    quorum: Unlisted[int | None] = None
    ttl_secs: Unlisted[float | None] = None


class ReadInbox(Page):
    aliases = {"all": "include_acked"}

    after: Cursor | None = None
    id: str | None = None
    offset: Offset = 0
    include_acked: bool = False
    newest: bool = False
    conversation_id: Unlisted[str | None] = None
    unread_only: Unlisted[bool] = True
    peek: Unlisted[bool] = False


class WaitForMail(Page):
    aliases = _WAIT_ALIASES

    timeout_secs: Wait = WAIT_S
    limit: Unlisted[Rows] = 20


class Ack(Arguments):
    aliases = {"id": "ids"}

    ids: Words | None = None
    through: Annotated[str, _about("Instead: a next_cursor")] | None = None
    status: Annotated[str, _one_of(mail.ACK_STATUSES)] = "read"
    all: Unlisted[bool] = False


class ReadThreads(Page):
    conversation_id: str | None = None
    after: Cursor | None = None


class ListAgents(Read):
    prefix: Annotated[str, _about("Of their ids")] = ""
    after: Cursor = ""


# Memories


class MemoryFields(Write):
    aliases = {"ttl_s": "ttl_secs", "timeout_s": "timeout_secs"}

    title: str | None = None
    tags: Words | None = None
    metadata: dict[str, Any] | None = None
    ttl_secs: float | None = None
    tier: Unlisted[str | None] = None
    priority: Unlisted[int | None] = None
    confidence: Unlisted[float | None] = None
    source: Unlisted[str | None] = None


class Store(MemoryFields):
    content: str
    namespace: str = DEFAULT_NAMESPACE
    dedupe_key: Annotated[str, _about("Makes a retry safe")] | None = None


class Update(MemoryFields):
    id: str
    content: str | None = None
    if_version: Annotated[str, _about("Refuse if the version is another")] | None = None
    namespace: Unlisted[str | None] = None


class Delete(Write):
    id: str
    if_version: Unlisted[str | None] = None


class Get(Read):
    id: str
    offset: Offset = 0
    version: Annotated[str, _about("One from its conflicts")] | None = None


class Filters(Read):
    namespace: Pattern | None = None
    tags: Words | None = None
    limit: Rows = 10
    created_by: Unlisted[str | None] = None
    tier: Unlisted[str | None] = None


class ListMemories(Filters):
    after: Cursor | None = None


class Search(Filters):
    aliases = {"context": "query", "q": "query"}

    query: str


class Recall(Search):
    budget_tokens: Unlisted[int | None] = None


# Interests


class AddInterest(Arguments):
    text: Annotated[str, _about("One sentence")]
    namespace: Pattern | None = None
    tags: Words | None = None
    threshold: Unlisted[float | None] = None


class ListInterests(Read):
    after: Cursor = ""


class RemoveInterest(Arguments):
    id: str
