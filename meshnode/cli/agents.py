"""`agents` and `identity`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from meshnode.cli.arguments import duration
from meshnode.cli.invocation import Document, Invocation, command, common_options, say, tell
from meshnode.cli.tokens import token
from meshnode.model.routing import STATES
from meshnode.model.times import to_iso


@click.group()
@common_options
def agents() -> None:
    """Register agents, and see who is where."""


agents.add_command(token)


@click.group()
@common_options
def identity() -> None:
    """Replace an agent's key, or lend out its wakes."""


@command(agents)
@click.option("--agent-type", metavar="TYPE", help="A label, such as claude or ci.")
@click.option(
    "--namespaces",
    metavar="GLOBS",
    multiple=True,
    help="The memories that it may read and write.  [default: as before, or **]",
)
def register(invocation: Invocation, agent_type: str | None, namespaces: Sequence[str]) -> None:
    """Give an agent a key on this node, and tell the mesh. Safe to repeat."""
    from meshnode.client import requests

    result = invocation.operate(
        requests.register(invocation.named_agent(), agent_type, namespaces or None),
        even_stopped=True,
    )
    state = "is registered" if result["changed"] else "was already registered"
    allowed = ", ".join(result["namespaces"]) or "none"
    limit = "" if allowed == "**" else f" Its namespaces: {allowed}"
    invocation.show(result, f"{result['agent_id']} {state} on {result['node']}.{limit}")


@command(agents, "list")
def list_agents(invocation: Invocation) -> None:
    """List the agents of the whole mesh."""
    from meshnode.cli.tables import print_table
    from meshnode.client.requests import report
    from meshnode.wire.v1.api_pb2 import Report

    result = invocation.operate(report(Report.TOPIC_AGENTS), even_stopped=True)

    def text() -> None:
        if not result["agents"]:
            register = invocation.node_command("agents register --agent-id ID")
            say(f"No agents yet. Add one: {register}")
            return
        print_table(
            ("agent", "type", "nodes", "state", "session"),
            (
                (
                    a["agent_id"],
                    a["agent_type"],
                    ",".join(a["nodes"]),
                    "key revoked" if a["key_revoked"] else a["state"],
                    a["session_id"] or "",
                )
                for a in result["agents"]
            ),
        )

    invocation.show(result, text)


@command(agents)
@click.option("--set", "new_state", type=click.Choice(STATES, case_sensitive=False))
@click.option(
    "--lease",
    type=duration,
    default="5m",
    show_default=True,
    metavar="TIME",
    help="The state lapses after this long.",
)
@click.option("--session", metavar="ID", help="The session that is in this state.")
@click.option("--new-session", is_flag=True, help="It has been shown no mail yet.")
def state(
    invocation: Invocation,
    new_state: str | None,
    lease: float,
    session: str | None,
    new_session: bool,
) -> None:
    """Show or set what an agent is doing."""
    from meshnode.client.requests import set_state
    from meshnode.client.responses import document
    from meshnode.wire.v1.api_pb2 import AgentState, Request

    request = Request(agent_state=AgentState())
    if new_state:
        request = set_state(new_state, lease, session, new_session)
    elif session or new_session:
        raise click.UsageError("A session goes with a state. Give that with --set.")
    result = document(invocation.ask(request))
    invocation.show(result, result["state"])


@command(agents)
def revoke_key(invocation: Invocation) -> None:
    """End an agent's key, with its sessions and delegations. Its mail stays."""
    result = _change(invocation, "ACTION_REVOKE_KEY")
    again = invocation.home.command(f"agents register --agent-id {result['agent_id']}")
    invocation.show(result, f"The key of {result['agent_id']} is revoked. For a new one: {again}")


@command(identity)
def succeed(invocation: Invocation) -> None:
    """Replace an agent's key. The old one's sessions and delegations end."""
    result = _change(invocation, "ACTION_SUCCEED")
    invocation.show(result, f"{result['agent_id']} has a new key, fingerprint {result['key']}.")


@command(identity)
@click.option("--ttl", type=duration, default="1h", show_default=True, metavar="TIME")
@click.option("--out", metavar="FILE", help="[default: a new file in the home's bundles folder]")
def delegate(invocation: Invocation, ttl: float, out: str | None) -> None:
    """Write a bundle that can hear an agent's wakes on this node, and do nothing else."""
    bundle = invocation.client().delegate(ttl)
    if out is None:
        folder = invocation.home.path / "bundles"
        folder.mkdir(0o700, exist_ok=True)
        out = str(folder / f"{os.urandom(8).hex()}.json")
    bundle.save(out)
    path, expires_at = str(Path(out).absolute()), to_iso(bundle.expires_at)
    result = {
        "path": path,
        "agent_id": bundle.agent_id,
        "hub_id": bundle.hub_id,
        "expires_at": expires_at,
    }
    invocation.show(result, path)
    tell(f"It is good until {expires_at}, with: meshnode wake-listen --bundle FILE")


def _change(invocation: Invocation, action: str) -> Document:
    from meshnode.wire.v1.api_pb2 import ChangeAgent, Request

    call = ChangeAgent(action=action, agent_id=invocation.agent().agent_id)
    return invocation.call_running_or_not(Request(change_agent=call))
