"""The results of the handwritten tools. A shape is both a JSON Schema and a filter of fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
COUNT: Schema = {"type": "integer"}
FLAG: Schema = {"type": "boolean"}
_NUMBER: Schema = {"type": "number"}
_OBJECT: Schema = {"type": "object"}


def many(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def or_null(schema: Schema) -> Schema:
    return {**schema, "type": [schema["type"], "null"]}


@dataclass(frozen=True, slots=True)
class Shape:
    always: Mapping[str, Schema]
    if_set: Mapping[str, Schema] = field(default_factory=dict)
    """These fields are left out of a result when they are empty, false or null."""

    @property
    def schema(self) -> Schema:
        return {"type": "object", "properties": {**self.always, **self.if_set}}

    def pick(self, document: Mapping[str, Any]) -> dict[str, Any]:
        picked = {name: document[name] for name in self.always}
        return picked | {name: document[name] for name in self.if_set if document.get(name)}


def _texts(*names: str) -> dict[str, Schema]:
    return dict.fromkeys(names, TEXT)


_NOTE = _texts("note")
_CUT = {"next_offset": COUNT, "total_chars": COUNT, "omitted": many(TEXT)}
_QUORUM = {"quorum_met": FLAG, "acks": COUNT, "needed": COUNT, "duplicate": FLAG}
_MISS = {"reason": TEXT, "refused_by": many(_OBJECT)}
PAGE = {"count": COUNT, "next_cursor": or_null(TEXT), "has_more": FLAG}

RECEIPT = Shape({**_texts("id", "from", "to"), **_QUORUM, "dedupe_key": TEXT}, _MISS | _NOTE)
MESSAGE = Shape(
    {
        **_texts("id", "from", "to", "origin", "title", "payload", "created_at"),
        "read": FLAG,
        **_texts("priority", "interrupt_policy", "conversation_id"),
        "correlation_id": or_null(TEXT),
        "context_refs": many(TEXT),
        "requires_reply": FLAG,
        "dedupe_key": TEXT,
    },
    {**_texts("wake_id", "recipient_state", "ack_status", "expires_at"), "conflict": FLAG, **_CUT},
)
_A_MESSAGE = Shape(_texts("id", "from", "title", "payload")).schema
"""To keep the schemas short, only the inbox's lists all the fields of a message."""

INBOX = Shape({"messages": many(MESSAGE.schema), "unread_count": COUNT, **PAGE}, _NOTE)
WAITED = Shape(
    {"messages": many(_A_MESSAGE), "unread_count": COUNT, **PAGE, "timed_out": FLAG},
    _texts("held", "note"),
)
ANSWER = Shape({**RECEIPT.always, "reply": or_null(_A_MESSAGE)}, RECEIPT.if_set)
ACKED = Shape({"count": COUNT, "status": TEXT, "unread_count": COUNT}, _NOTE)
THREADS = Shape(PAGE, {"threads": many(_OBJECT), "messages": many(_A_MESSAGE), **_NOTE})
AGENT = Shape({**_texts("agent_id", "agent_type", "state"), "nodes": many(TEXT)})
AGENTS = Shape({"you": or_null(TEXT), "agents": many(AGENT.schema), **PAGE}, _NOTE)

WRITTEN = Shape(
    {**_texts("id", "namespace", "title", "agent_id"), **_QUORUM},
    {"version": TEXT, **_MISS, **_NOTE},
)
DELETED = Shape({"id": TEXT, "deleted": FLAG, **_QUORUM}, _MISS | _NOTE)
MEMORY = Shape(
    {
        **_texts("id", "namespace", "title", "content"),
        "tags": many(TEXT),
        "metadata": _OBJECT,
        **_texts("agent_id", "version", "created_at", "updated_at"),
    },
    {"expires_at": TEXT, "score": _NUMBER, "conflicts": many(_OBJECT), **_CUT},
)
WHOLE_MEMORY = Shape(
    {
        **MEMORY.always,
        **_texts("updated_by", "origin", "tier", "source"),
        "priority": COUNT,
        "confidence": _NUMBER,
    },
    MEMORY.if_set,
)
_A_MEMORY = Shape(_texts("id", "namespace", "title", "content")).schema

FOUND = Shape({"memory": WHOLE_MEMORY.schema}, _NOTE)
LISTING = Shape({"memories": many(_A_MEMORY), **PAGE}, _NOTE)
MATCHES = Shape({"memories": many(_A_MEMORY), "count": COUNT, "mode": TEXT}, _NOTE)

INTEREST = Shape(
    _texts("id", "text", "namespace"), {"tags": many(TEXT), "threshold": _NUMBER, **_NOTE}
)
INTERESTS = Shape({"interests": many(_OBJECT), **PAGE}, _NOTE)
