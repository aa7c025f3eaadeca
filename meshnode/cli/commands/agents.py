"""`agents` and `identity`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from meshnode.cli.context import CommandContext, Document
from meshnode.cli.options import command, common_options, duration
from meshnode.cli.output import echo, echo_err, print_table
from meshnode.model.routing import STATES
from meshnode.model.times import to_iso


@click.group()
@common_options
def agents() -> None:
    """Register agents, and see who is where."""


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
def register(context: CommandContext, agent_type: str | None, namespaces: Sequence[str]) -> None:
    """Give an agent a key on this node, and tell the mesh. Safe to repeat."""
    from meshnode.client import requests

    result = context.operate(
        requests.register(context.named_agent(), agent_type, namespaces or None),
        even_stopped=True,
    )
    state = "is registered" if result["changed"] else "was already registered"
    allowed = ", ".join(result["namespaces"]) or "none"
    limit = "" if allowed == "**" else f" Its namespaces: {allowed}"
    context.show(result, f"{result['agent_id']} {state} on {result['node']}.{limit}")


@command(agents, "list")
def list_agents(context: CommandContext) -> None:
    """List the agents of the whole mesh."""
    from meshnode.client.requests import report
    from meshnode.wire.v1.api_pb2 import Report

    result = context.operate(report(Report.TOPIC_AGENTS), even_stopped=True)

    def text() -> None:
        if not result["agents"]:
            register = context.node_command("agents register --agent-id ID")
            echo(f"No agents yet. Add one: {register}")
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

    context.show(result, text)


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
    context: CommandContext,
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
    result = document(context.ask(request))
    context.show(result, result["state"])


@command(agents)
def revoke_key(context: CommandContext) -> None:
    """End an agent's key, with its sessions and delegations. Its mail stays."""
    result = _change_key(context, "ACTION_REVOKE_KEY")
    again = context.home.command(f"agents register --agent-id {result['agent_id']}")
    context.show(result, f"The key of {result['agent_id']} is revoked. For a new one: {again}")


@command(identity)
def succeed(context: CommandContext) -> None:
    """Replace an agent's key. The old one's sessions and delegations end."""
    result = _change_key(context, "ACTION_SUCCEED")
    context.show(result, f"{result['agent_id']} has a new key, fingerprint {result['key']}.")


@command(identity)
@click.option("--ttl", type=duration, default="1h", show_default=True, metavar="TIME")
@click.option("--out", metavar="FILE", help="[default: a new file in the home's bundles folder]")
def delegate(context: CommandContext, ttl: float, out: str | None) -> None:
    """Write a bundle that can hear an agent's wakes on this node, and do nothing else."""
    bundle = context.client().delegate(ttl)
    if out is None:
        folder = context.home.path / "bundles"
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
    context.show(result, path)
    echo_err(f"It is good until {expires_at}, with: meshnode wake-listen --bundle FILE")


def _change_key(context: CommandContext, action: str) -> Document:
    from meshnode.wire.v1.api_pb2 import ChangeAgent, Request

    call = ChangeAgent(action=action, agent_id=context.agent().agent_id)
    return context.call_local_even_stopped(Request(change_agent=call))


@command(agents)
@click.option("--operator", is_flag=True, help="A key that acts as any agent of this node.")
@click.option("--list", "listing", is_flag=True, help="List the keys in force.")
@click.option("--revoke", metavar="ID", help="End a key at once, with its open streams.")
def token(context: CommandContext, operator: bool, listing: bool, revoke: str | None) -> None:
    """Make, list or revoke API keys for HTTP."""
    from meshnode.client.requests import label
    from meshnode.model.names import check_agent_id
    from meshnode.wire.v1.api_pb2 import ChangeToken, Request

    def call(action: str, **fields: str) -> Document:
        change = ChangeToken(action=action, **fields)
        return context.call_local_even_stopped(Request(change_token=change))

    if listing and revoke is not None:
        raise click.UsageError("Give --list or --revoke, not both.")
    if operator and context.agent_id is not None:
        raise click.UsageError("An operator key has no agent. Give --operator or --agent-id.")
    if revoke is not None:
        result = call("ACTION_REVOKE", id=label("id", revoke))
        context.show(result, f"API key {result['id']}, of {_owner(result)}, is revoked.")
    elif listing:
        only = context.agent_id
        found = call("ACTION_LIST", agent_id="" if only is None else check_agent_id(only))
        tokens = [each for each in found["tokens"] if each["operator"] or not operator]
        context.show({"tokens": tokens}, lambda: _print_tokens(context, tokens))
    else:
        result = call("ACTION_MAKE", agent_id="" if operator else context.agent().agent_id)
        context.show(result, result["token"])
        revocation = context.home.command(f"agents token --revoke {result['id']}")
        echo_err(
            f"This key acts as {_owner(result)}, and is shown only now. To end it: {revocation}"
        )


def _owner(token: Document) -> str:
    return str(token["agent_id"] or "the operator")


def _print_tokens(context: CommandContext, tokens: list[Document]) -> None:

    if tokens:
        rows = ((each["id"], _owner(each), each["created_at"]) for each in tokens)
        print_table(("id", "acts as", "made"), rows)
    else:
        echo(f"No API keys. Make one: {context.home.command('agents token --agent-id ID')}")
