"""A tool as data. The same record checks its calls and describes it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from meshnode.client.aio.client import AsyncClient
from meshnode.doors.mcp import notes
from meshnode.doors.mcp.arguments import SENDER_NAMES, Arguments
from meshnode.doors.mcp.shapes import Shape
from meshnode.model.errors import DeniedError, excerpt

Document = dict[str, Any]
Handler = Callable[[AsyncClient, Any], Awaitable[Document]]
Effect = Literal["reads", "adds", "replaces"]
"""Clients decide by it whether to ask a person first."""

_NAMED_IGNORED = 3


@dataclass(frozen=True, slots=True)
class Tool:
    handler: Handler
    takes: type[Arguments]
    returns: Shape
    effect: Effect

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.handler) or "").split())

    async def run(self, client: AsyncClient, given: Mapping[str, Any]) -> Document:
        _check_sender(client.agent_id, given)
        document = await self.handler(client, self.takes.of(given))
        if ignored := self.takes.ignored(given):
            named = ", ".join(map(excerpt, ignored[:_NAMED_IGNORED]))
            document["note"] = notes.joined(document.get("note"), f"Ignored as unknown: {named}.")
        return self.returns.pick(document)


class Tools(list[Tool]):
    def add(
        self, takes: type[Arguments], returns: Shape, effect: Effect
    ) -> Callable[[Handler], Handler]:
        """The handler's name and docstring are the tool's name and description."""

        def keep(handler: Handler) -> Handler:
            self.append(Tool(handler, takes, returns, effect))
            return handler

        return keep


def _check_sender(acting: str, given: Mapping[str, Any]) -> None:
    for name in SENDER_NAMES:
        if (named := given.get(name)) not in (None, "", acting):
            said = excerpt(named) if isinstance(named, str) else "not text"
            raise DeniedError(
                f"{name} is {said}, but this connection acts only as {acting or 'the operator'}."
                " Leave it out. A recipient goes in `to`, and a memory's creator in `created_by`."
            )
