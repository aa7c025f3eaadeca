"""What every command shares: the options that work anywhere, the way to the node, and output."""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.model.text import safe_block

if TYPE_CHECKING:
    from meshnode.client.identity import Identity
    from meshnode.client.sync import Client
    from meshnode.wire.v1.api_pb2 import Request

F = TypeVar("F", bound=Callable[..., Any])
Document = dict[str, Any]

HOME_BUSY_S = 15.0
"""How long a command waits for a node that is starting or stopping, or for another command."""


@dataclass(slots=True)
class Invocation:
    folder: str | None = None
    agent_id: str | None = None
    json: bool = False

    @property
    def home(self) -> Home:
        return Home.locate(self.folder)

    def agent(self) -> "Identity":
        from meshnode.client.identity import Identity

        if self.agent_id is None and not os.environ.get("MESHNODE_AGENT"):
            raise click.UsageError("Say which agent acts, with --agent-id ID or MESHNODE_AGENT.")
        return Identity.of_agent(self.agent_id, self.folder)

    def client(self) -> "Client":
        from meshnode.client.sync import Client

        return Client(self.agent().agent_id, home=self.folder)

    def call(self, request: "Request", identity: "Identity | None" = None) -> Document:
        """Ask the running node, as its operator unless told otherwise."""
        from meshnode.client.connection import call_once
        from meshnode.client.identity import Identity
        from meshnode.client.responses import document

        return document(call_once(identity or Identity(self.home), request))

    def call_running_or_not(self, request: "Request") -> Document:
        """Ask the node or, if it is stopped, open its home here."""
        from meshnode.client.connection import answers
        from meshnode.client.responses import document
        from meshnode.node.homes import HomeBusyError

        deadline = time.monotonic() + HOME_BUSY_S
        while not answers(self.home):
            from meshnode.node.process import answer_offline

            try:
                return document(answer_offline(self.home, request))
            except HomeBusyError:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.05)
        return self.call(request)

    def show(self, result: Document, text: str | Callable[[], None]) -> None:
        """Print the result for a program or for a person. Warnings go to stderr either way."""
        if self.json:
            print(json.dumps(result), flush=True)
        elif callable(text):
            text()
        else:
            say(text)
        for warning in result.get("warnings", ()):
            warn(warning)

    def fail(self, error: MeshnodeError) -> NoReturn:
        if self.json:
            key = getattr(error, "dedupe_key", None)
            extra = {"dedupe_key": key} if key else {}
            print(json.dumps({"error": str(error), "code": error.code, **extra}), flush=True)
        tell(f"error: {error}")
        sys.exit(1)


def say(text: str) -> None:
    print(safe_block(text), flush=True)


def tell(text: str) -> None:
    """For the person, even when stdout is for a program."""
    print(safe_block(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def common_options(function: F) -> F:
    """They work before and after a command's name."""

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        if value is not None and value is not False:
            setattr(context.obj, str(option.name), value)

    shared: dict[str, Any] = {"callback": keep, "expose_value": False, "is_eager": True}
    for option in (
        click.option("--json", is_flag=True, help="Print JSON, and only that.", **shared),
        click.option("--agent-id", metavar="ID", help="Who acts. [MESHNODE_AGENT]", **shared),
        click.option(
            "--home", "folder", metavar="DIR", help="The node's folder. [MESHNODE_HOME]", **shared
        ),
    ):
        function = option(function)
    return function


def command(
    group: click.Group | None = None, name: str | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """A command whose function takes the Invocation first."""

    def decorate(function: Callable[..., None]) -> click.Command:
        made = common_options(click.command(name)(click.pass_obj(function)))
        if group:
            group.add_command(made)
        return made

    return decorate
