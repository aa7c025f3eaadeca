"""A route as data, from which its requests are checked and the OpenAPI document is made."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Receive, Scope, Send

from meshnode.api.operation import Operation
from meshnode.doors import schemas
from meshnode.doors.calls import check_allowed
from meshnode.doors.http import replies
from meshnode.doors.http.replies import JSON, Headers, MethodError, Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.model.errors import NotFoundError, excerpt

PREFIX = "/api/v1"
PATH_FIELD = re.compile(r"\{(\w+)\}")

Handler = Callable[..., Awaitable[Reply | None]]
"""Takes the request, then its `query` and `body` if any. Returns None if it has replied itself."""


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
    """`query` and `body` are each an `Input`, or a row's request (which gets path fields too)."""
    raw_body: Any = None
    """The type of a body that the handler reads itself. Only the OpenAPI document uses it."""
    media_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)
    """The request headers that it reads, with their descriptions."""
    public: bool = False
    """It needs no key, and its handler takes no arguments."""
    checks_caller: bool = True
    """If false, X-Agent-Id may name an agent that is not registered yet."""
    is_handwritten: bool = True

    async def run(self, http: HttpRequest) -> Reply | None:
        if self.checks_caller:
            http.check_caller()
        arguments: list[object] = []
        query = http.query()
        in_path = {} if self.is_handwritten else http.scope["path_params"]
        if "agent_id" in query and not _has_agent_id(self.query):
            for named in query["agent_id"]:
                http.check_named(named)
        if self.query:
            for name, value in in_path.items():
                query[name] = [value]
            arguments.append(schemas.from_query(self.query, query))
        if self.body:
            document = await (http.document() if self.is_handwritten else http.optional_fields())
            if self.checks_caller:
                http.check_caller()  # Its key may have been revoked while the body arrived.
                in_body = document.get("agent_id") if isinstance(document, dict) else None
                if in_body is not None and not _has_agent_id(self.body):
                    http.check_named(in_body)
            arguments.append(
                schemas.from_body(self.body, document | in_path if in_path else document)
            )
        if self.row:
            check_allowed(http.identity, self.row)
        return await self.handler(http, *arguments)


def _has_agent_id(kind: type | None) -> bool:
    return kind is not None and "agent_id" in schemas.fields_of(kind)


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
        """Decorates the handler for the row's `rest` route, in place of a generated handler."""
        method, path = row.rest.split()
        return self.add(method, path, **{"row": row, "answer": row.answer, **more})


def route_of(row: Operation[Any, Any]) -> Route:
    """Generates a route that reads the row's request from the URL or body, and sends its answer."""
    method, path = row.rest.split()
    has_quorum = "quorum_met" in row.answer.__annotations__

    async def handle(http: HttpRequest, call: object = None) -> Reply:
        answer = await http.ask(row, row.request() if row.proto else call)
        return replies.of_write(answer, 200) if has_quorum else replies.of(answer)

    more: dict[str, Any] = {"statuses": (200, 202) if has_quorum else (200,)}
    if not row.proto:
        more["query" if method in ("GET", "DELETE") else "body"] = row.request
    return Route(
        method, path, handle, row.name, row.about, row, row.answer, is_handwritten=False, **more
    )


class Router:
    """The ASGI app that picks a route by the path and the method. It is a `Mount`."""

    headers: Headers = ()
    refusal = staticmethod(replies.of_error)

    def __init__(self, by_prefix: Mapping[str, Sequence[Route]]) -> None:
        self._exact: dict[str, dict[str, Route]] = {}
        self._patterns: dict[str, dict[str, Route]] = {}
        for prefix, routes in by_prefix.items():
            for route in routes:
                pattern = PATH_FIELD.sub(r"(?P<\1>[^/]+)", route.path)
                paths = self._exact if pattern == route.path else self._patterns
                by_method = paths.setdefault(prefix + pattern, {})
                by_method[route.method] = route
                if route.public:  # Other routes take no HEAD, since reading can mark mail as shown.
                    by_method["HEAD"] = route
        self._public = {
            path
            for path, by_method in self._exact.items()
            if all(each.public for each in by_method.values())
        }

    def is_public(self, path: str) -> bool:
        return path in self._public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        by_method, scope["path_params"] = self._find(scope["path"])
        if (route := by_method.get(scope["method"])) is None:
            allowed = ", ".join(by_method)
            error = MethodError(f"This path does not take {scope['method']}. Use {allowed}.")
            await replies.of_error(error, [(b"allow", allowed.encode())]).send(send)
            return
        scope["operation"] = route.name
        if reply := await (route.handler() if route.public else route.run(scope["http"])):
            await reply.send(send)

    def _find(self, path: str) -> tuple[dict[str, Route], dict[str, str]]:
        if path in self._exact:
            return self._exact[path], {}
        for pattern, by_method in self._patterns.items():
            if match := re.fullmatch(pattern, path):
                return by_method, match.groupdict()
        raise NotFoundError(f"There is no route {excerpt(path)}. {PREFIX}/openapi.json lists them.")
