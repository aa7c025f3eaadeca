"""A route as data. The same record checks its requests and describes it in the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Receive, Scope, Send

from meshnode.doors.http import inputs, replies
from meshnode.doors.http.errors import MethodError
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.replies import JSON, Reply

PREFIX = "/api/v1"

Handler = Callable[..., Awaitable[Reply | None]]
"""Takes the exchange, then the query and the body if it has models for them. None: it has sent."""


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    handler: Handler
    answer: type | None = None
    statuses: Sequence[int] = (200,)
    query: type[inputs.Input] | None = None
    body: type[inputs.Input] | None = None
    raw_body: tuple[str, Any] | None = None
    """The media type and shape of a body that the handler reads itself."""
    media_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those that it reads, with their meanings."""
    public: bool = False
    """It needs no key, and its handler takes nothing."""
    registers: bool = False
    """X-Agent-Id may name an agent that does not exist yet, and the handler checks it."""

    async def run(self, exchange: Exchange) -> Reply | None:
        if not self.registers:
            exchange.check_caller()
        arguments: list[object] = []
        query = exchange.query()
        if "agent_id" in query and not (self.query and "agent_id" in self.query.model_fields):
            for named in query["agent_id"]:
                exchange.check_named(named)
        if self.query:
            arguments.append(inputs.from_query(self.query, query))
        if self.body:
            document = await exchange.document()
            if not self.registers:
                exchange.check_caller()
                if isinstance(document, dict):
                    exchange.check_named(document.get("agent_id"))
            arguments.append(inputs.from_body(self.body, document))
        return await self.handler(exchange, *arguments)


class Operations(list[Operation]):
    def add(self, method: str, path: str, **about: Any) -> Callable[[Handler], Handler]:
        """The handler's name and docstring are the operation's id and description."""

        def keep(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler, **about))
            return handler

        return keep


class Resource:
    """The ASGI app of one path."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._by_method = {each.method: each for each in operations}
        if (get := self._by_method.get("GET")) and get.public:  # elsewhere a read can mark mail
            self._by_method["HEAD"] = get

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        operation = self._by_method.get(scope["method"])
        if operation is None:
            allowed = ", ".join(self._by_method)
            error = MethodError(f"This path does not take {scope['method']}. Use {allowed}.")
            await replies.of_error(error, [(b"allow", allowed.encode())]).send(send)
            return
        scope["operation"] = operation.handler.__name__
        reply = await (
            operation.handler() if operation.public else operation.run(scope["exchange"])
        )
        if reply:
            await reply.send(send)
