"""An operation from outside the package: its types, its row, its service method and its command."""

from dataclasses import dataclass
from typing import Annotated

import click
from typing_extensions import TypedDict

from meshnode.api.fields import About
from meshnode.api.operation import Door, Effect, Operation, Repeat, Who, serves
from meshnode.cli.context import CommandContext
from meshnode.cli.options import command
from meshnode.runtime.service import Service


@dataclass(frozen=True)
class Shout:
    text: Annotated[str, About("What to shout.", max_length=20)]
    times: Annotated[int, About(ge=1, le=3)] = 1


class Shouted(TypedDict):
    agent: str
    text: str


SHOUT = Operation(
    "shout",
    Shout,
    Shouted,
    who=Who.AGENT,
    effect=Effect.READS,
    repeat=Repeat.SAFE,
    doors=Door.SOCKET | Door.HTTP_CALL,
    rest="POST /shout",
    mcp="memory_shout",
    about="Repeat a text in capitals.",
)


class ShoutService(Service):
    @serves(SHOUT)
    async def shout(self, caller: str, call: Shout) -> Shouted:
        return {"agent": caller, "text": call.text.upper() * call.times}


@command()
@click.argument("text")
def shout(context: CommandContext, text: str) -> None:
    """Repeat a text in capitals."""
    answer = context.call(SHOUT, Shout(text))
    context.show(answer, answer["text"])
