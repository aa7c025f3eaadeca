"""What every command shares: the options that work anywhere, the way to the node, and output."""

import copy
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.model.text import safe_block

if TYPE_CHECKING:
    from meshnode.client.connection import SocketCalls
    from meshnode.client.identity import Identity
    from meshnode.client.memory import MemoryClient
    from meshnode.client.remote.blocking import HttpCalls
    from meshnode.client.sync import Client
    from meshnode.wire.v1.api_pb2 import Request, Response

F = TypeVar("F", bound=Callable[..., Any])
Document = dict[str, Any]

HOME_BUSY_S = 15.0
"""How long a command waits for a node that is starting or stopping, or for another command."""


@dataclass(slots=True)
class Invocation:
    """`client`, `ask`, `memory_reader` and `operate` follow MESHNODE_URL. The rest is local."""

    folder: str | None = None
    agent_id: str | None = None
    json: bool = False
    _kept: "dict[str, SocketCalls | HttpCalls]" = field(default_factory=dict)
    _warned: bool = False

    @property
    def is_remote(self) -> bool:
        """--home outranks MESHNODE_URL, if it names a node that this user can open."""
        if not _has_url():
            return False
        if self.folder:
            home = Home.locate(self.folder)
            if os.path.exists(home.node_key):  # noqa: PTH110 (Path raises for another user's)
                return False
            self._warn_once(f"You have no node in {home.path}, so this goes to MESHNODE_URL.")
        return True

    @property
    def home(self) -> Home:
        """For what works only on this host. If a remote node may be meant, it says so."""
        home = Home.locate(self.folder)
        if _has_url() and not self.folder:
            self._warn_once(
                f"This command does not work over HTTP. It acts on the local home, {home.path},"
                " and not on MESHNODE_URL."
            )
        return home

    def node_command(self, words: str) -> str:
        """A command to paste on the host of the node that was asked."""
        return f"meshnode {words} (on its host)" if self.is_remote else self.home.command(words)

    def named_agent(self) -> str:
        from meshnode.client.identity import named_agent

        if not (agent_id := named_agent(self.agent_id)):
            raise click.UsageError("Say which agent acts, with --agent-id ID or MESHNODE_AGENT.")
        return agent_id

    def agent(self) -> "Identity":
        """In the local home."""
        from meshnode.client.identity import Identity

        return Identity(self.home, self.named_agent())

    def acting(self) -> dict[str, Any]:
        """The arguments that make a client or a listener act for this command."""
        if self.is_remote:
            return {"agent_id": self.agent_id}
        return {"agent_id": self.named_agent(), "home": self.home.path}

    def client(self) -> "Client":
        from meshnode.client.sync import Client

        return Client(**self.acting())

    def ask(self, request: "Request") -> "Response":
        """As the acting agent, over a connection that is kept."""
        from meshnode.client.identity import named_agent

        agent_id = named_agent(self.agent_id) if self.is_remote else self.named_agent()
        return self._calls(agent_id).call(request)

    def memory_reader(self) -> "MemoryClient":
        """As the agent if one is named, else as the operator or the API key's owner."""
        from meshnode.client.identity import named_agent
        from meshnode.client.memory import MemoryClient

        return MemoryClient(self._calls(named_agent(self.agent_id)).call, None)

    def operate(self, request: "Request", *, even_stopped: bool = False) -> Document:
        """As the local operator or the API key's owner, whichever agent is named."""
        from meshnode.client.responses import document

        if self.is_remote:
            return document(self._calls("").call(request))
        return self.call_running_or_not(request) if even_stopped else self.call(request)

    def call(self, request: "Request", identity: "Identity | None" = None) -> Document:
        """Ask the running local node, as its operator unless told otherwise."""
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

    def _calls(self, agent_id: str) -> "SocketCalls | HttpCalls":
        from meshnode.client.identity import Identity
        from meshnode.client.sync import calls_to

        if agent_id in self._kept:
            return self._kept[agent_id]
        if self.is_remote:
            from meshnode.client.remote.endpoint import Endpoint

            calls = calls_to(Endpoint.of(os.environ["MESHNODE_URL"], None, agent_id))
        else:
            calls = calls_to(Identity(self.home, agent_id))
        return self._kept.setdefault(agent_id, calls)

    def _warn_once(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            warn(text)


def _has_url() -> bool:
    return bool(os.environ.get("MESHNODE_URL", "").strip())


def say(text: str) -> None:
    print(safe_block(text), flush=True)


def tell(text: str) -> None:
    """For the person, even when stdout is for a program."""
    print(safe_block(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def common_options(function: F) -> F:
    """They work before and after a command's name."""

    def keep(context: click.Context, option: click.Parameter, values: tuple[object, ...]) -> None:
        for value in values:
            if getattr(context.obj, str(option.name)) not in (None, False, value):
                raise _repeated(context, option)
            setattr(context.obj, str(option.name), value)

    shared: dict[str, Any] = {
        "callback": keep,
        "expose_value": False,
        "is_eager": True,
        "multiple": True,
    }
    for option in (
        click.option("--json", is_flag=True, help="Print JSON, and only that.", **shared),
        click.option("--agent-id", metavar="ID", help="Who acts. [MESHNODE_AGENT]", **shared),
        click.option(
            "--home", "folder", metavar="DIR", help="The node's folder. [MESHNODE_HOME]", **shared
        ),
    ):
        function = option(function)
    return function


class _Command(click.Command):
    """Refuses a flag that takes one value and is given several. Click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        rest = super().parse_args(ctx, args)
        parameters = [copy.copy(each) for each in self.get_params(ctx)]
        single = [p for p in parameters if isinstance(p, click.Option) and not p.multiple]
        for option in single:
            option.multiple = True
        collector = click.Command(self.name, params=parameters, add_help_option=False)
        given, _, _ = collector.make_parser(ctx).parse_args(words)
        for option in single:
            if len(set(given.get(str(option.name), ()))) > 1 and not ctx.resilient_parsing:
                raise _repeated(ctx, option)
        return rest


def _repeated(context: click.Context, option: click.Parameter) -> click.UsageError:
    """It quotes no value, since one may be a secret."""
    flags = "/".join((*option.opts, *option.secondary_opts))
    return click.UsageError(
        f"{flags} was given different values, and takes only one. Nothing was done. Give it once.",
        context,
    )


def command(
    group: click.Group | None = None, name: str | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """A command whose function takes the Invocation first."""

    def decorate(function: Callable[..., None]) -> click.Command:
        made = common_options(click.command(name, _Command)(click.pass_obj(function)))
        if group:
            group.add_command(made)
        return made

    return decorate
