"""The node's skills. Each takes the fields of the REST route that does the same."""

from typing import Any

from a2a.types import Message
from a2a.utils.errors import ContentTypeNotSupportedError

from meshnode.client import memory_requests, memory_results
from meshnode.doors import schemas
from meshnode.doors.a2a import parsing
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.rest import inputs, memories
from meshnode.model.errors import InvalidError, excerpt
from meshnode.runtime.context import Document
from meshnode.wire.v1.memory_pb2 import StoreMemories

READS, WRITES = ("recall", "query"), ("remember", "share")


class _Query(inputs.Filters):
    q: str | None = None
    limit: inputs.Rows = 20
    after: inputs.Cursor | None = None
    created_by: inputs.AgentId | None = None


def chosen(message: Message) -> tuple[str, dict[str, Any]]:
    """The skill and its fields. Text stands in for the main field, if that is left out."""
    if any(part.HasField("url") for part in message.parts):
        raise ContentTypeNotSupportedError(
            "The node's skills fetch no files. Send the text itself, in a text or a data part."
        )
    text = "\n\n".join(part.text for part in message.parts if part.HasField("text"))
    data = [parsing.plain(part.data) for part in message.parts if part.HasField("data")]
    if not data:
        return "recall", {"context": text}
    skill = data[0].get("skill") if isinstance(data[0], dict) else None
    if len(data) > 1 or skill not in (*READS, *WRITES):
        said = f"There is no skill {excerpt(skill)}. " if isinstance(skill, str) else ""
        raise InvalidError(
            f'{said if len(data) == 1 else ""}Send one data part, such as {{"skill": "recall",'
            ' "context": "deploys"}. The skills are remember, recall, query and share.'
        )
    fields = {name: value for name, value in data[0].items() if value is not None}
    if text:
        fields.setdefault("content" if skill in WRITES else "q", text)
    return skill, fields


def to_write(message: Message, fields: dict[str, Any]) -> StoreMemories:
    body = schemas.from_body(
        inputs.NewMemory, {"dedupe_key": f"a2a:{message.message_id}", **fields}
    )
    return memory_requests.store([memories.new_of(body)], *inputs.waiting(body)).store_memories


async def read(http: HttpRequest, skill: str, fields: dict[str, Any]) -> Document:
    if skill == "recall":
        asked = schemas.from_body(inputs.Recall, fields)
        if asked.context is None and asked.q is None:
            raise InvalidError("Say what to recall, in the field context or q, or in a text part.")
        filters = schemas.memory_filters(asked)
        text = asked.context or asked.q or ""
        request = memory_requests.find(text, filters, asked.limit, True, asked.budget_tokens)
        return memory_results.matches(await http.call(request)).to_dict()
    query = schemas.from_body(_Query, {"q": fields.get("context"), **fields})
    filters = schemas.memory_filters(query)
    if query.q:
        request = memory_requests.find(query.q, filters, query.limit, False, None)
        return memory_results.matches(await http.call(request)).to_dict()
    request = memory_requests.page(filters, query.limit, query.after)
    return memory_results.memories(await http.call(request)).to_dict()
