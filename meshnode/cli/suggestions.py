"""What a shell offers for a value, beyond the choices that click knows."""

import os
import signal
from collections.abc import Callable, Collection
from typing import NoReturn

import click
from click.shell_completion import CompletionItem

from meshnode.cli.invocation import Document, Invocation
from meshnode.model.home import Home

ANSWER_S = 1.0
"""A frozen node must not freeze the shell."""

Suggest = Callable[[click.Context, str], list[CompletionItem]]


def equip(command: click.Command, words: Collection[str]) -> None:
    """Only the commands that the words name are loaded."""
    for parameter in command.params:
        if suggest := _suggester(command, parameter):
            parameter.shell_complete = suggest  # type: ignore[method-assign,assignment]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if name in words and (inner := command.get_command(context, name)):
                equip(inner, words)


def _suggester(command: click.Command, parameter: click.Parameter) -> Suggest | None:
    is_argument = isinstance(parameter, click.Argument)
    if parameter.metavar == "DIR":
        return lambda _, begun: [CompletionItem(begun, "dir")]
    if parameter.metavar in ("FILE", "-- COMMAND...") or (
        is_argument and parameter.name in ("file", "card", "token")
    ):
        return lambda _, begun: [CompletionItem(begun, "file")]
    if is_argument and parameter.name == "name" and command.name in ("allow", "remove", "revoke"):
        return _peers
    return {"to": _agents, "agent_id": _own_agents, "agent": _own_agents}.get(parameter.name or "")


def _peers(context: click.Context, begun: str) -> list[CompletionItem]:
    names = (peer["name"] for peer in _report(context.obj, "peers"))
    return [CompletionItem(name) for name in names if name.startswith(begun)]


def _agents(context: click.Context, begun: str) -> list[CompletionItem]:
    ids = (a["agent_id"] for a in _report(context.obj, "agents") if a["agent_type"] != "doctor")
    return [CompletionItem(agent) for agent in ids if agent.startswith(begun)]


def _own_agents(context: click.Context, begun: str) -> list[CompletionItem]:
    home = Home.locate(context.obj.folder)
    return [item for item in _agents(context, begun) if home.agent_key(item.value).exists()]


def _report(invocation: Invocation, topic: str) -> list[Document]:
    """From the running local node only: a Tab neither opens a store nor uses the network."""
    from meshnode.client.connection import call_once
    from meshnode.client.identity import Identity
    from meshnode.client.responses import document
    from meshnode.wire.v1.api_pb2 import Report, Request

    if os.environ.get("MESHNODE_URL", "").strip() and not invocation.folder:
        return []
    request = Request(report=Report(topic=f"TOPIC_{topic.upper()}"))
    signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, ANSWER_S)
    try:
        return list(document(call_once(Identity(Home.locate(invocation.folder)), request))[topic])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _give_up(*_: object) -> NoReturn:
    raise TimeoutError
