"""What every command shares: the options that work anywhere, the way to the node, and output."""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import click

from meshnode.cli.output import echo, echo_err, warn
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.model.text import counted, safe_line

if TYPE_CHECKING:
    from meshnode.client.identity import Identity
    from meshnode.client.memory_results import MemoryReceipt
    from meshnode.client.results import Receipt
    from meshnode.client.sync.client import Client
    from meshnode.client.sync.memory import MemoryClient
    from meshnode.client.sync.transport import Transport
    from meshnode.wire.v1.api_pb2 import Request, Response

Document = dict[str, Any]

QUORUM_MISSED = 3
HOME_BUSY_S = 15.0
"""How long a command waits for a node that is starting or stopping, or for another command."""


@dataclass(slots=True)
class CommandContext:
    """`client`, `ask`, `memory_reader` and `operate` follow MESHNODE_URL. The rest is local."""

    folder: str | None = None
    agent_id: str | None = None
    json: bool = False
    _kept: "dict[str, Transport]" = field(default_factory=dict)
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
        from meshnode.client.sync.client import Client

        return Client(**self.acting())

    def ask(self, request: "Request") -> "Response":
        """As the acting agent, over a connection that is kept."""
        from meshnode.client.identity import named_agent

        agent_id = named_agent(self.agent_id) if self.is_remote else self.named_agent()
        return self._calls(agent_id).call(request)

    def memory_reader(self) -> "MemoryClient":
        """As the agent if one is named, else as the operator or the API key's owner."""
        from meshnode.client.identity import named_agent
        from meshnode.client.sync.memory import MemoryClient

        return MemoryClient(self._calls(named_agent(self.agent_id)).call, None)

    def operate(self, request: "Request", *, even_stopped: bool = False) -> Document:
        """As the local operator or the API key's owner, whichever agent is named."""
        from meshnode.client.responses import document

        if self.is_remote:
            return document(self._calls("").call(request))
        return self.call_local_even_stopped(request) if even_stopped else self.call(request)

    def call(self, request: "Request", identity: "Identity | None" = None) -> Document:
        """Ask the running local node, as its operator unless told otherwise."""
        from meshnode.client.connection import call_once
        from meshnode.client.identity import Identity
        from meshnode.client.responses import document

        return document(call_once(identity or Identity(self.home), request))

    def call_local_even_stopped(self, request: "Request") -> Document:
        """Ask the node or, if it is stopped, open its home here."""
        from meshnode.client.connection import answers
        from meshnode.client.responses import document
        from meshnode.node.home_lock import HomeBusyError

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
            echo(text)
        for warning in result.get("warnings", ()):
            warn(warning)

    def fail(self, error: MeshnodeError) -> NoReturn:
        if self.json:
            key = getattr(error, "dedupe_key", None)
            extra = {"dedupe_key": key} if key else {}
            print(json.dumps({"error": str(error), "code": error.code, **extra}), flush=True)
        echo_err(f"error: {error}")
        sys.exit(1)

    def _calls(self, agent_id: str) -> "Transport":
        from meshnode.client.identity import Identity
        from meshnode.client.sync.transport import transport_to

        if agent_id in self._kept:
            return self._kept[agent_id]
        if self.is_remote:
            from meshnode.client.endpoint import Endpoint

            calls = transport_to(Endpoint.of(os.environ["MESHNODE_URL"], None, agent_id))
        else:
            calls = transport_to(Identity(self.home, agent_id))
        return self._kept.setdefault(agent_id, calls)

    def _warn_once(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            warn(text)


def _has_url() -> bool:
    return bool(os.environ.get("MESHNODE_URL", "").strip())


def show_receipt(
    context: CommandContext,
    receipt: "Receipt | MemoryReceipt",
    subject: str,
    kind: str,
    **more: object,
) -> None:
    """Exits if the quorum was missed."""
    nodes = f"{receipt.acks} of the {receipt.needed} nodes needed"
    if receipt.quorum_met:
        nodes = counted(receipt.acks, "node")
    again = ", not for the first time" if receipt.duplicate else ""
    context.show({**receipt.to_dict(), **more}, f"{subject} is stored on {nodes}{again}.")
    if not receipt.quorum_met:
        echo_err(
            f"Quorum was not met: {safe_line(receipt.reason or '')}\n"
            f"The {kind} is stored here and goes on replicating. Do not resend it."
        )
        sys.exit(QUORUM_MISSED)
    for refusal in receipt.refused_by:
        warn(f"{refusal.node} holds it: {safe_line(refusal.reason)}")
