"""The OpenAPI document, made from the routes and their types."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from meshnode import __version__
from meshnode.doors.http import replies
from meshnode.doors.http.replies import EVENTS, JSON, Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.http.routes import PATH_FIELD, PREFIX, Route, Routes
from meshnode.doors.rest import outputs
from meshnode.runtime.context import Document

_SUCCESS = {200: "Done.", 201: "Stored.", 202: "Stored and replicating, but quorum was not met."}
_REFERENCE = "#/components/schemas/{model}"
_RENAMED = ("Message", "Receipt")
"""In the JSON of these results, the field `sender` is named `from`."""
_ABOUT = (
    "Mail, wakes and shared memory for agents. Unknown fields and parameters are ignored, but an"
    " `agent_id` that is not the acting agent is refused unless the operation describes it."
)
_ACTING = "The agent that an operator key acts as. With an agent's key, only that agent."


def with_own_route(described: Sequence[Route]) -> Routes:
    """Adds the route of the document itself, which is made at its first request."""
    routes = Routes(described)
    made = cache(lambda: replies.of(document(routes)))

    @routes.add("GET", "/openapi.json")
    async def openapi(http: HttpRequest) -> Reply:
        """This document."""
        return made()

    return routes


def document(routes: Sequence[Route]) -> Document:
    shapes = {s: None for each in routes for s in (each.answer, each.body, each.raw_body) if s}
    shapes |= {each.query: None for each in routes if each.query and not each.is_handwritten}
    found, definitions = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in (outputs.Error, *shapes)],
        ref_template=_REFERENCE,
    )
    schemas = {shape: schema for (shape, _), schema in found.items()}
    components: Document = definitions["$defs"]
    for name in _RENAMED:
        _rename(components[name], "sender", "from")
    paths: dict[str, Document] = {}
    for each in routes:
        paths.setdefault(PREFIX + each.path, {})[each.method.lower()] = _operation(each, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "meshnode", "version": __version__, "description": _ABOUT},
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


def _rename(schema: Document, old: str, new: str) -> None:
    schema["properties"][new] = {**schema["properties"].pop(old), "title": new.title()}
    schema["required"] = [new if name == old else name for name in schema["required"]]


def _operation(route: Route, schemas: dict[Any, Document]) -> Document:
    error = {"content": {JSON: {"schema": schemas[outputs.Error]}}}
    schema = schemas.get(route.answer, {})
    if route.media_type == EVENTS:
        data = {"type": "string", "contentMediaType": JSON, "contentSchema": schema}
        schema = {
            "description": "An event.",
            "properties": {"id": {"type": "string"}, "data": data},
        }
    answer = {"content": {route.media_type: {"schema": schema}}}
    described: Document = {
        "operationId": route.name,
        "description": route.about,
        "parameters": list(_parameters(route)),
        "responses": {
            **{str(each): {"description": _SUCCESS[each], **answer} for each in route.statuses},
            "4XX": {"description": "Refused.", **error},
            "5XX": {"description": "The node cannot do it now.", **error},
        },
    }
    if shape := route.body or route.raw_body:
        # The node takes any content type, and tools that do not know protobuf know plain bytes.
        types = [route.media_type, "application/octet-stream"] if shape is bytes else [JSON]
        schema = schemas[shape]
        if "{" in route.path and not route.is_handwritten:
            schema = _without_path_fields(shape, route.path)
        described["requestBody"] = {
            "required": True,
            "content": {each: {"schema": schema} for each in types},
        }
    if route.public:
        described["security"] = []
    return described


def _parameters(route: Route) -> Iterator[Document]:
    for name in PATH_FIELD.findall(route.path):
        is_hex = route.row and route.row.proto
        schema = {"type": "string", **({"pattern": "^[0-9a-fA-F]{40}$"} if is_hex else {})}
        yield {"name": name, "in": "path", "required": True, "schema": schema}
    if route.query:
        query = _without_path_fields(route.query, route.path)
        for name, schema in query["properties"].items():
            required = name in query["required"]
            yield {"name": name, "in": "query", "required": required, "schema": _not_null(schema)}
    headers = {} if route.public else {"X-Agent-Id": _ACTING, **route.headers}
    for name, about in headers.items():
        yield {"name": name, "in": "header", "description": about, "schema": {"type": "string"}}


def _without_path_fields(kind: Any, path: str) -> Document:
    whole = TypeAdapter(kind).json_schema(ref_template=_REFERENCE)
    kept = {name: each for name, each in whole["properties"].items() if f"{{{name}}}" not in path}
    required = [name for name in whole.get("required", ()) if name in kept]
    return {"type": "object", "properties": kept, "required": required}


def _not_null(schema: Document) -> Document:
    """The schema without its null alternative, which a query string cannot express."""
    if "anyOf" not in schema:
        return schema
    rest = {key: value for key, value in schema.items() if key not in ("anyOf", "default")}
    return {**schema["anyOf"][0], **rest}
