"""What every command is given: the common options, the ways to call the node, and output."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from meshnode.cli.lazy import identity, pb
from meshnode.cli.output import echo, echo_err, print_table, warn
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.model.text import counted, safe_line

if TYPE_CHECKING:
    from meshnode.api.operation import Operation
    from meshnode.client.memory_results import MemoryReceipt
    from meshnode.client.results import Receipt
    from meshnode.client.sync.client import Client
    from meshnode.client.sync.memory import MemoryClient
    from meshnode.client.sync.transport import Transport

Q = TypeVar("Q")
A = TypeVar("A")
Document = dict[str, Any]

QUORUM_MISSED = 3
"""The exit status of a write that is stored here, but whose quorum was not met."""
HOME_BUSY_S = 15.0
"""How long a command waits for a node that is starting or stopping, or for another command."""


@dataclass(slots=True)
class CommandContext:
    """The values of --home, --agent-id and --json, and the calls and output that depend on them."""

    folder: str | None = None
    agent_id: str | None = None
    json: bool = False
    _transports: "dict[str, Transport]" = field(default_factory=dict)
    _warned: bool = False

    @property
    def is_remote(self) -> bool:
        """Whether to use MESHNODE_URL. A --home that holds a node of this user takes priority."""
        if not has_url():
            return False
        if self.folder:
            home = Home.locate(self.folder)
            if os.path.exists(home.node_key):  # noqa: PTH110 (Path.exists can raise)
                return False
            self._warn_once(f"You have no node in {home.path}, so this goes to MESHNODE_URL.")
        return True

    @property
    def home(self) -> Home:
        """The local home. It warns if MESHNODE_URL is set, as the user may have meant that node."""
        home = Home.locate(self.folder)
        if has_url() and not self.folder:
            self._warn_once(
                f"This command does not work over HTTP. It acts on the local home, {home.path},"
                " and not on MESHNODE_URL."
            )
        return home

    def node_command(self, words: str) -> str:
        """A command line to suggest to the user. For a remote node, it adds "(on its host)"."""
        return f"meshnode {words} (on its host)" if self.is_remote else self.home.command(words)

    def named_agent(self) -> str:
        if not (agent_id := identity.named_agent(self.agent_id)):
            raise click.UsageError("Say which agent acts, with --agent-id ID or MESHNODE_AGENT.")
        return agent_id

    def client_arguments(self) -> dict[str, Any]:
        """The arguments that make a Client or a WakeListener act as this command's agent."""
        if self.is_remote:
            return {"agent_id": self.agent_id}
        return {"agent_id": self.named_agent(), "home": self.home.path}

    def client(self) -> "Client":
        from meshnode.client.sync.client import Client

        return Client(**self.client_arguments())

    def send_as_agent(self, request: "pb.Request") -> "pb.Response":
        """Sends a request as the acting agent, over a connection that stays open for the next."""
        agent_id = identity.named_agent(self.agent_id) if self.is_remote else self.named_agent()
        return self._transport(agent_id).call(request)

    def memory_reader(self) -> "MemoryClient":
        """Reads as the agent if one is named, else as the operator or the API key's owner."""
        from meshnode.client.sync.memory import MemoryClient

        return MemoryClient(self._transport(identity.named_agent(self.agent_id)).call, None)

    def call(
        self,
        row: "Operation[Q, A]",
        request: Q | None = None,
        *,
        as_operator: bool = False,
        even_stopped: bool = False,
    ) -> A:
        """Calls the operation `row`, at MESHNODE_URL if that is set and HTTP offers the operation.

        If both agents and the operator may call it, a named agent does, unless `as_operator` is
        set. Without a request, an empty one is sent. `even_stopped` is as for `call_local`.
        """
        from meshnode.api.operation import OPERATOR, Door, Who
        from meshnode.client.identity import named_agent

        request = row.request() if request is None else request
        prefers_agent = row.who is Who.BOTH and not as_operator and named_agent(self.agent_id)
        if row.who is Who.AGENT or prefers_agent:
            return row.decode(self.send_as_agent(row.encode(request)))
        if Door.HTTP_CALL in row.doors and self.is_remote:
            return row.decode(self._transport(OPERATOR).call(row.encode(request)))
        return row.decode(self.call_local(row.encode(request), even_stopped=even_stopped))

    def call_local(self, request: "pb.Request", *, even_stopped: bool = False) -> "pb.Response":
        """Calls the local node as its operator.

        With `even_stopped`, this process opens the home itself if the node is not running.
        """
        from meshnode.client.connection import answers, call_once

        deadline = time.monotonic() + HOME_BUSY_S
        while even_stopped and not answers(self.home):
            from meshnode.node.home_lock import HomeBusyError
            from meshnode.node.process import answer_offline

            try:
                return answer_offline(self.home, request)
            except HomeBusyError:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.05)
        return call_once(identity.Identity(self.home), request)

    def show(self, result: Mapping[str, Any], text: str | Callable[[], None]) -> None:
        """Prints `result` with --json, and else `text`. Its warnings go to stderr either way."""
        if self.json:
            print(json.dumps(result), flush=True)
        elif callable(text):
            text()
        else:
            echo(text)
        for warning in result.get("warnings", ()):
            warn(warning)

    def show_table(
        self, result: Mapping[str, Any], headings: Sequence[str], rows: Sequence[Any], empty: str
    ) -> None:
        self.show(result, (lambda: print_table(headings, rows)) if rows else empty)

    def fail(self, error: MeshnodeError) -> NoReturn:
        if self.json:
            key = getattr(error, "dedupe_key", None)
            extra = {"dedupe_key": key} if key else {}
            print(json.dumps({"error": str(error), "code": error.code, **extra}), flush=True)
        echo_err(f"error: {error}")
        sys.exit(1)

    def _transport(self, agent_id: str) -> "Transport":
        from meshnode.client.sync.transport import transport_to

        if agent_id in self._transports:
            return self._transports[agent_id]
        if self.is_remote:
            from meshnode.client.endpoint import Endpoint

            transport = transport_to(Endpoint.of(os.environ["MESHNODE_URL"], None, agent_id))
        else:
            transport = transport_to(identity.Identity(self.home, agent_id))
        return self._transports.setdefault(agent_id, transport)

    def _warn_once(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            warn(text)


def has_url() -> bool:
    return bool(os.environ.get("MESHNODE_URL", "").strip())


def show_receipt(
    context: CommandContext,
    receipt: "Receipt | MemoryReceipt",
    subject: str,
    kind: str,
    **more: object,
) -> None:
    """Prints the receipt of a write, and exits with QUORUM_MISSED if the quorum was not met."""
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
