"""The results of the handwritten tools: which fields of the SDK's results an agent gets."""

from collections.abc import Mapping
from datetime import datetime
from types import UnionType
from typing import Any, get_args, get_origin

from meshnode.api.mail import Acked
from meshnode.api.memory import Interests
from meshnode.client.memory_results import Interest, Match, Matches, MemoryReceipt
from meshnode.client.results import Agent, Inbox, Message, Receipt, Threads
from meshnode.doors.schemas import fields_of

Schema = dict[str, Any]

_JSON_TYPES = {str: "string", datetime: "string", int: "integer", float: "number", bool: "boolean"}
_ADDED_BY_TOOLS = {
    **dict.fromkeys(("from", "note", "held", "you", "next_cursor"), str),
    **dict.fromkeys(("count", "next_offset", "total_chars"), int),
    **dict.fromkeys(("has_more", "timed_out", "deleted"), bool),
    "omitted": tuple[str, ...],
}
_NULLABLE = ("next_cursor", "correlation_id", "reply", "you")


class Shape:
    """Both a JSON Schema and a filter of fields. `always` and `if_set` are names, space-separated.

    Those in `if_set` are left out of a result when they are empty, false or null. A field has the
    type that it has in `source`, unless `inner` gives its schema.
    """

    def __init__(self, source: type, always: str, if_set: str = "note", **inner: Schema) -> None:
        self._always, self._if_set = always.split(), if_set.split()
        types, properties = _ADDED_BY_TOOLS | fields_of(source), {}
        for name in (*self._always, *self._if_set):
            each = inner.get(name) or _schema_of(types[name])
            properties[name] = (
                {**each, "type": [each["type"], "null"]} if name in _NULLABLE else each
            )
        self.schema: Schema = {"type": "object", "properties": properties}
        self.as_list: Schema = {"type": "array", "items": self.schema}

    def pick(self, document: Mapping[str, Any]) -> dict[str, Any]:
        picked = {name: document[name] for name in self._always}
        return picked | {name: document[name] for name in self._if_set if document.get(name)}


def _schema_of(kind: Any) -> Schema:
    if get_origin(kind) is UnionType:
        return _schema_of(get_args(kind)[0])
    if get_origin(kind) in (tuple, list):
        return {"type": "array", "items": _schema_of(get_args(kind)[0])}
    return {"type": _JSON_TYPES.get(kind, "object")}


_CUT = "next_offset total_chars omitted"
_QUORUM = "quorum_met acks needed duplicate"
_MISS = "reason refused_by note"
_PAGE = "count next_cursor has_more"

MESSAGE = Shape(
    Message,
    "id from to origin title payload created_at read priority interrupt_policy conversation_id"
    " correlation_id context_refs requires_reply dedupe_key",
    f"wake_id recipient_state ack_status expires_at conflict {_CUT}",
)
_BRIEF_MESSAGE = Shape(Message, "id from title payload", "")
"""To keep the schemas short, all but the schema of memory_inbox name only these fields."""

RECEIPT = Shape(Receipt, f"id from to {_QUORUM} dedupe_key", _MISS)
ANSWER = Shape(
    Receipt, f"id from to {_QUORUM} dedupe_key reply", _MISS, reply=_BRIEF_MESSAGE.schema
)
INBOX = Shape(Inbox, f"messages unread_count {_PAGE}", messages=MESSAGE.as_list)
WAITED = Shape(
    Inbox, f"messages unread_count {_PAGE} timed_out", "held note", messages=_BRIEF_MESSAGE.as_list
)
ACKED = Shape(Acked, "count status unread_count")
THREADS = Shape(Threads, _PAGE, "threads messages note", messages=_BRIEF_MESSAGE.as_list)
AGENT = Shape(Agent, "agent_id agent_type state nodes", "")
AGENTS = Shape(Agent, f"you agents {_PAGE}", agents=AGENT.as_list)

_MEMORY = "id namespace title content tags metadata agent_id version created_at updated_at"
_MEMORY_IF_SET = f"expires_at score conflicts {_CUT}"
_BRIEF_MEMORY = Shape(Match, "id namespace title content", "")

MEMORY = Shape(Match, _MEMORY, _MEMORY_IF_SET)
WHOLE_MEMORY = Shape(
    Match, f"{_MEMORY} updated_by origin tier source priority confidence", _MEMORY_IF_SET
)
WRITTEN = Shape(MemoryReceipt, f"id namespace title agent_id {_QUORUM}", f"version {_MISS}")
DELETED = Shape(MemoryReceipt, f"id deleted {_QUORUM}", _MISS)
FOUND = Shape(Match, "memory", memory=WHOLE_MEMORY.schema)
LISTING = Shape(Matches, f"memories {_PAGE}", memories=_BRIEF_MEMORY.as_list)
MATCHES = Shape(Matches, "memories count mode", memories=_BRIEF_MEMORY.as_list)

INTEREST = Shape(Interest, "id text namespace", "tags threshold note")
INTERESTS = Shape(Interests, f"interests {_PAGE}")
