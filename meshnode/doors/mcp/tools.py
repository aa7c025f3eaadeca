"""A tool as data, from which its calls are checked and its schemas are listed."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from meshnode.api.operation import Effect, Operation
from meshnode.client.aio.client import AsyncClient
from meshnode.client.results import Result
from meshnode.doors import schemas
from meshnode.doors.mcp.arguments import SEE_SCHEMA, Arguments, Read
from meshnode.doors.mcp.budget import cut_to_fit
from meshnode.doors.mcp.outputs import Schema, Shape
from meshnode.model.errors import DeniedError, excerpt

Document = dict[str, Any]
Handler = Callable[[AsyncClient, Any], Awaitable[Document | Result]]

_SENDER_NAMES = ("agent_id", "from", "sender")
"""A model may pass these to say who it is. They must agree with the credential."""
_NAMED_IGNORED = 3
_SCHEMA_KEYWORDS = ("type", "enum", "items", "$ref", "description", "default")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    effect: Effect
    input_schema: Schema
    output_schema: Schema
    fields: Collection[str]
    """The names of all its arguments, including those that the schema leaves out."""
    handler: Callable[[AsyncClient, Mapping[str, Any]], Awaitable[Document]]
    """It is given the raw arguments, and validates them itself."""
    waits: bool
    """It can wait for long, so it is cancelled when its client is gone."""
    aliases: Collection[str] = ()

    async def run(self, client: AsyncClient, given: Mapping[str, Any]) -> Document:
        """A null counts as an argument that was left out."""
        given = {name: value for name, value in given.items() if value is not None}
        unknown = [name for name in given if name not in self.fields and name not in self.aliases]
        for name in unknown:
            if name in _SENDER_NAMES and given[name] not in ("", client.agent_id):
                said = excerpt(given[name]) if isinstance(given[name], str) else "not text"
                raise DeniedError(
                    f"{name} is {said}, but this connection acts only as"
                    f" {client.agent_id or 'the operator'}. Leave it out. A recipient goes in `to`,"
                    " and a memory's creator in `created_by`."
                )
        document = await self.handler(client, given)
        if ignored := [name for name in unknown if name not in _SENDER_NAMES]:
            named = ", ".join(map(excerpt, ignored[:_NAMED_IGNORED]))
            document["note"] = joined(document.get("note"), f"Ignored as unknown: {named}.")
        return document


class Tools(list[Tool]):
    """Handwritten tools.

    A handler's name and docstring are the tool's name and description. The annotation of its
    parameter `given` is the model that checks the arguments.
    """

    def of(
        self, row: Operation[Any, Any], returns: Shape, *, waits: bool = False
    ) -> Callable[[Handler], Handler]:
        """`row` is the main operation that the tool calls."""

        def keep(handler: Handler) -> Handler:
            takes: type[Arguments] = handler.__annotations__["given"]

            async def handle(client: AsyncClient, given: Mapping[str, Any]) -> Document:
                result = await handler(client, takes.of(given))
                document = result.to_dict() if isinstance(result, Result) else result
                return returns.pick({"note": note_on_quorum(document), **document})

            about = " ".join((handler.__doc__ or "").split())
            both = _simplified(takes.model_json_schema()), returns.schema
            name, fields = handler.__name__, takes.model_fields
            self.append(Tool(name, about, row.effect, *both, fields, handle, waits, takes.aliases))
            return handler

        return keep


def tool_of(row: Operation[Any, Any]) -> Tool:
    """Generates a tool that takes the row's request, and returns its answer cut to `max_bytes`."""

    async def handle(client: AsyncClient, given: Mapping[str, Any]) -> Document:
        max_bytes = Read.of(given).max_bytes
        call = schemas.from_values(row.request, given, "argument", SEE_SCHEMA)
        send = client._transport.wait if row.waits else client._call
        answer = cut_to_fit(row.decode(await send(row.encode(call))), max_bytes)
        note = joined(note_on_quorum(answer), answer.get("note"))
        return {**answer, "note": note} if note else answer

    takes = _simplified(TypeAdapter(row.request).json_schema())
    returns = TypeAdapter(row.answer).json_schema()
    returns["properties"].setdefault("note", {"type": "string"})
    fields = (*row.request.__dataclass_fields__, *Read.model_fields)
    return Tool(row.mcp, row.about, row.effect, takes, returns, fields, handle, row.waits)


def joined(*notes: str | None) -> str:
    """Joins the sentences of a result's `note`, which explains what a model might misread."""
    return " ".join(filter(None, notes))


def note_on_quorum(result: Mapping[str, Any]) -> str | None:
    if result.get("quorum_met", True):
        return None
    return "Quorum was missed, but it is stored, do not resend. It goes on replicating."


def _simplified(schema: Schema) -> Schema:
    """An input schema without unions, which the APIs of some models refuse."""
    properties = {}
    for name, field in schema["properties"].items():
        merged = {**field.get("anyOf", [{}])[0], **field}
        properties[name] = {word: merged[word] for word in _SCHEMA_KEYWORDS if merged.get(word)}
    rest: Schema = {word: schema[word] for word in ("required", "$defs") if word in schema}
    return {"type": "object", "properties": properties, **rest}
