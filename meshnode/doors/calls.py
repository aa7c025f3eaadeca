"""Checks a call against its row in the table of operations, and runs its service method.

Every door calls through here, so who may do what is decided in this one place.
"""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple, TypeVar, cast

from meshnode.api.operation import OPERATOR, Done, Door, Operation, Slot, Style, Who
from meshnode.api.table import TABLE
from meshnode.features.services import Services
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError, NotFoundError
from meshnode.wire.v1.api_pb2 import Request, Response

Q = TypeVar("Q")
A = TypeVar("A")


class Caller(NamedTuple):
    """Who calls, as a door has authenticated it."""

    agent: str
    """The acting agent, or OPERATOR."""
    is_operator: bool
    """Whether the credential is the operator's. Over HTTP, the operator can act as an agent."""
    door: Door

    @classmethod
    def on_socket(cls, agent: str = OPERATOR) -> "Caller":
        return cls(agent, agent == OPERATOR, Door.SOCKET)


class Calls:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._methods: dict[Operation[Any, Any], tuple[Callable[..., Any], Style]] = {}
        for service in services.all:
            self.add(service)

    def add(self, service: object) -> None:
        """Registers each method of `service` that is marked with `@serves`."""
        for name in dir(type(service)):
            for row, style in getattr(getattr(type(service), name, None), "serves", ()):
                if row in self._methods:
                    raise ValueError(f"two methods serve {row.name}")
                self._methods[row] = getattr(service, name), style

    def row_of(self, request: Request) -> Operation[Any, Any]:
        row = TABLE.find(request)
        if row is None or row not in self._methods:
            raise InvalidError(
                "This node does not know that call. If it is older than its client, restart it."
            )
        return row

    def start(self, caller: Caller, row: Operation[Q, A], request: Request, done: Done[A]) -> bool:
        """Runs the call without a task, if its method takes a callback. Otherwise returns False."""
        method, style = self._methods[row]
        if style != "with_callback" or row.private:
            return False
        check_allowed(caller, row)
        method(caller.agent, _argument_of(row, request), done)
        return True

    async def answer(self, caller: Caller, request: Request, slot: Slot = nullcontext) -> Response:
        row = self.row_of(request)
        check_allowed(caller, row)
        agent = OPERATOR if row.who is Who.OPERATOR else caller.agent
        call = _argument_of(row, request)
        if row.private is None or caller.is_operator:
            return row.respond(await self._run(row, agent, call, slot))
        with suppress(NotFoundError):
            answer = await self._run(row, agent, call, slot)
            if agent in row.private.agents(answer):
                return row.respond(answer)
        raise NotFoundError(row.private.not_found(call, agent))

    async def _run(self, row: Operation[Q, A], agent: str, call: Q, slot: Slot) -> A:
        method, style = self._methods[row]
        if style == "with_slot":
            return cast(A, await method(agent, call, slot))
        if style == "plain":
            async with slot() if row.large else nullcontext():
                return cast(A, await method(agent, call))
        settled: asyncio.Future[A | MeshnodeError] = asyncio.Future()
        method(agent, call, lambda result: None if settled.done() else settled.set_result(result))
        if isinstance(result := await settled, MeshnodeError):
            raise result
        return result


def check_allowed(caller: Caller, row: Operation[Any, Any]) -> None:
    door = caller.door
    if door not in row.doors:
        raise DeniedError(
            f"The API socket does not offer {row.name}."
            if door is Door.SOCKET
            else "No API key can do that. Run the command on the node's host."
        )
    if row.who is Who.AGENT and caller.agent == OPERATOR:
        raise DeniedError(
            "Only an agent can do that. Say which, with --agent-id."
            if door in Door.SOCKET | Door.HTTP_CALL
            else "Only an agent can do that. Name one in the header X-Agent-Id."
        )
    if row.who is Who.OPERATOR and not caller.is_operator:
        raise DeniedError(
            "Only the node's operator can do that, with the node's key."
            if door is Door.SOCKET
            else "Only an operator key can do that. Make one on the node's host with"
            " `meshnode agents token --operator`."
        )


def _argument_of(row: Operation[Any, Any], request: Request) -> Any:
    if row.proto:
        return getattr(request, row.proto)
    # Imported late, so that a node with only protobuf calls and no HTTP door never loads pydantic.
    from meshnode.doors.schemas import from_json

    return from_json(row.request, request.json_call.json)
