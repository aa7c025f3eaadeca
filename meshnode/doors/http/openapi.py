"""The OpenAPI document, derived from the operations and their models."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from meshnode import __version__
from meshnode.doors.http import outputs, replies
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.operations import PREFIX, Operation, Operations
from meshnode.doors.http.replies import JSON, Reply
from meshnode.doors.http.stream import EVENTS
from meshnode.runtime.context import Document

_SUCCESS = {200: "Done.", 201: "Stored.", 202: "Stored and replicating, but quorum was not met."}
_RENAMED = ("Message", "Receipt")
"""Results whose `sender` is `from` in JSON."""
_ABOUT = (
    "Mail, wakes and shared memory for agents. Unknown fields and parameters are ignored, but an"
    " `agent_id` that is not the acting agent is refused unless the operation describes it."
)
_ACTING = "The agent that an operator key acts as. With an agent's key, only that agent."


class Description:
    def __init__(self, described: Sequence[Operation]) -> None:
        self.operations = Operations()
        self.operations.add("GET", "/openapi.json")(self.openapi)
        self._described = [*described, *self.operations]

    async def openapi(self, exchange: Exchange) -> Reply:
        """This document."""
        return self._reply

    @cached_property
    def _reply(self) -> Reply:
        return replies.of(document(self._described))


def document(operations: Sequence[Operation]) -> Document:
    shapes = {shape: None for each in operations for shape in _shapes(each) if shape}
    found, definitions = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in (outputs.Error, *shapes)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {shape: schema for (shape, _), schema in found.items()}
    components: Document = definitions["$defs"]
    for name in _RENAMED:
        _rename(components[name], "sender", "from")
    paths: dict[str, Document] = {}
    for each in operations:
        paths.setdefault(PREFIX + each.path, {})[each.method.lower()] = _operation(each, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "meshnode",
            "version": __version__,
            "description": _ABOUT,
        },
        "security": [{"apiKey": []}, {"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
        },
    }


def _shapes(operation: Operation) -> tuple[Any, ...]:
    return operation.answer, operation.body, operation.raw_body and operation.raw_body[1]


def _rename(schema: Document, old: str, new: str) -> None:
    schema["properties"][new] = {**schema["properties"].pop(old), "title": new.title()}
    schema["required"] = [new if name == old else name for name in schema["required"]]


def _operation(operation: Operation, schemas: dict[Any, Document]) -> Document:
    error = {"content": {JSON: {"schema": schemas[outputs.Error]}}}
    schema = schemas.get(operation.answer, {})
    if operation.media_type == EVENTS:
        data = {"type": "string", "contentMediaType": JSON, "contentSchema": schema}
        schema = {
            "description": "An event.",
            "properties": {"id": {"type": "string"}, "data": data},
        }
    answer = {"content": {operation.media_type: {"schema": schema}}}
    described: Document = {
        "operationId": operation.handler.__name__,
        "description": operation.handler.__doc__,
        "parameters": list(_parameters(operation)),
        "responses": {
            **{str(each): {"description": _SUCCESS[each], **answer} for each in operation.statuses},
            "4XX": {"description": "Refused.", **error},
            "5XX": {"description": "The node cannot do it now.", **error},
        },
    }
    media_type, shape = operation.raw_body or (JSON, operation.body)
    if shape:
        # Any type is taken, and tools that do not know protobuf know plain bytes.
        types = [media_type] if media_type == JSON else [media_type, "application/octet-stream"]
        content = {each: {"schema": schemas[shape]} for each in types}
        described["requestBody"] = {"required": True, "content": content}
    if operation.public:
        described["security"] = []
    return described


def _parameters(operation: Operation) -> Iterator[Document]:
    if "{id}" in operation.path:
        schema = {"type": "string", "pattern": "^[0-9a-fA-F]{40}$"}
        yield {"name": "id", "in": "path", "required": True, "schema": schema}
    query = operation.query.model_json_schema() if operation.query else {}
    for name, schema in query.get("properties", {}).items():
        required = name in query.get("required", ())
        yield {"name": name, "in": "query", "required": required, "schema": _not_null(schema)}
    headers = {} if operation.public else {"X-Agent-Id": _ACTING, **operation.headers}
    for name, about in headers.items():
        yield {"name": name, "in": "header", "description": about, "schema": {"type": "string"}}


def _not_null(schema: Document) -> Document:
    """A query cannot say null."""
    if "anyOf" not in schema:
        return schema
    rest = {key: value for key, value in schema.items() if key not in ("anyOf", "default")}
    return {**schema["anyOf"][0], **rest}
