"""A route as data, from which its requests are checked and the OpenAPI document is made."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Receive, Scope, Send

from meshnode.api.operation import Operation
from meshnode.doors import schemas
from meshnode.doors.calls import check_allowed
from meshnode.doors.http import replies
from meshnode.doors.http.errors import MethodError
from meshnode.doors.http.replies import JSON, Reply
from meshnode.doors.http.request import HttpRequest

PREFIX = "/api/v1"

Handler = Callable[..., Awaitable[Reply | None]]
"""Takes the request, then its `query` and `body` if any. It returns None if it has sent a reply."""


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    handler: Handler
    name: str
    about: str | None
    row: Operation[Any, Any] | None = None
    answer: type | None = None
    statuses: Sequence[int] = (200,)
    query: Any = None
    body: Any = None
    raw_query: Any = None
    raw_body: Any = None
    """These two only describe what the handler reads itself."""
    media_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)
    """The request headers that it reads, with their descriptions."""
    public: bool = False
    """It needs no key, and its handler takes no arguments."""
    checks_caller: bool = True
    """If false, X-Agent-Id may name an agent that is not registered yet."""

    async def run(self, http: HttpRequest) -> Reply | None:
        if self.checks_caller:
            http.check_caller()
        arguments: list[object] = []
        query = http.query()
        kind = self.query or self.raw_query
        if "agent_id" in query and not (kind and "agent_id" in schemas.fields_of(kind)):
            for named in query["agent_id"]:
                http.check_named(named)
        if self.query:
            arguments.append(schemas.from_query(self.query, query))
        if self.body:
            document = await http.document()
            if self.checks_caller:
                http.check_caller()  # Its key may have been revoked while the body arrived.
                if isinstance(document, dict):
                    http.check_named(document.get("agent_id"))
            arguments.append(schemas.from_body(self.body, document))
        if self.row:
            check_allowed(http.identity, self.row)
        return await self.handler(http, *arguments)


class Routes(list[Route]):
    """Handwritten routes.

    A handler's name and docstring are the route's id and description in the OpenAPI document. The
    annotations of its parameters `query` and `body` are the models that check them.
    """

    def add(self, method: str, path: str, **more: Any) -> Callable[[Handler], Handler]:
        def keep(handler: Handler) -> Handler:
            models = {part: handler.__annotations__.get(part) for part in ("query", "body")}
            named = handler.__name__, handler.__doc__
            self.append(Route(method, path, handler, *named, **{**models, **more}))
            return handler

        return keep

    def of(self, row: Operation[Any, Any], **more: Any) -> Callable[[Handler], Handler]:
        """For the route that the row names, in place of the generated one."""
        method, path = row.rest.split()
        return self.add(method, path, **{"row": row, "answer": row.answer, **more})


def route_of(row: Operation[Any, Any]) -> Route:
    """Takes the row's request from the path and the query or body, and sends its answer as is."""
    method, path = row.rest.split()
    has_body = method not in ("GET", "DELETE")
    has_quorum = "quorum_met" in row.answer.__annotations__

    async def handle(http: HttpRequest) -> Reply:
        call = row.request() if row.proto else await _parse(http, row.request, has_body)
        answer = await http.ask(row, call)
        return replies.of_write(answer, 200) if has_quorum else replies.of(answer)

    takes: dict[str, Any] = (
        {} if row.proto else {"raw_body" if has_body else "raw_query": row.request}
    )
    statuses = (200, 202) if has_quorum else (200,)
    return Route(method, path, handle, row.name, row.about, row, row.answer, statuses, **takes)


async def _parse(http: HttpRequest, kind: type, has_body: bool) -> object:
    if has_body:
        values = await http.optional_fields()
        if "agent_id" not in schemas.fields_of(kind):
            http.check_named(values.get("agent_id"))
    else:
        values = schemas.query_values(kind, http.query())
    text = json.dumps(values | http.scope["path_params"])
    noun = "field" if has_body else "parameter"
    return schemas.from_json(kind, text, noun, schemas.SEE_OPENAPI, strict=has_body)


class Resource:
    """The ASGI app of one path, which picks the route by the method."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._by_method = {each.method: each for each in routes}
        # Other routes take no HEAD, since reading can mark mail as shown.
        if (get := self._by_method.get("GET")) and get.public:
            self._by_method["HEAD"] = get

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._by_method.get(scope["method"])
        if route is None:
            allowed = ", ".join(self._by_method)
            error = MethodError(f"This path does not take {scope['method']}. Use {allowed}.")
            await replies.of_error(error, [(b"allow", allowed.encode())]).send(send)
            return
        scope["operation"] = route.name
        if reply := await (route.handler() if route.public else route.run(scope["http"])):
            await reply.send(send)
