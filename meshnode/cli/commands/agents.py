"""`agents` and `identity`: registration, states, keys and API keys."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from meshnode.cli.context import CommandContext
from meshnode.cli.lazy import pb, requests, results, table
from meshnode.cli.options import choice, command, duration_option, group
from meshnode.cli.output import echo_err
from meshnode.model.names import check_agent_id
from meshnode.model.routing import STATES
from meshnode.model.times import to_iso

if TYPE_CHECKING:
    from meshnode.api.agents import ChangedAgent, ListedApiKey
    from meshnode.api.mail import AgentStatus


@group
def agents() -> None:
    """Register agents, and see who is where."""


@group
def identity() -> None:
    """Replace an agent's key, or delegate listening for its wakes."""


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
    request = requests.register(context.named_agent(), agent_type, namespaces or None)
    result = context.call(table.REGISTER_AGENT, request.change_agent, even_stopped=True)
    state = "is registered" if result["changed"] else "was already registered"
    allowed = ", ".join(result["namespaces"]) or "none"
    limit = "" if allowed == "**" else f" Its namespaces: {allowed}"
    context.show(result, f"{result['agent_id']} {state} on {result['node']}.{limit}")


@command(agents, "list")
def list_agents(context: CommandContext) -> None:
    """List the agents of the whole mesh."""
    result = context.call(table.LIST_AGENTS, as_operator=True, even_stopped=True)
    rows = []
    for a in result["agents"]:
        state = "key revoked" if a["key_revoked"] else a["state"]
        rows.append((a["agent_id"], a["agent_type"], ",".join(a["nodes"]), state, a["session_id"]))
    empty = f"No agents yet. Add one: {context.node_command('agents register --agent-id ID')}"
    context.show_table(result, ("agent", "type", "nodes", "state", "session"), rows, empty)


@command(agents)
@click.option("--set", "chosen", type=choice(STATES))
@duration_option("--lease", default="5m", help="The state lapses after this long.")
@click.option("--session", metavar="ID", help="The session that is in this state.")
@click.option("--new-session", is_flag=True, help="Treat all unread mail as not yet shown.")
def state(
    context: CommandContext,
    chosen: str | None,
    lease: float,
    session: str | None,
    new_session: bool,
) -> None:
    """Show or set what an agent is doing."""
    request = pb.Request(agent_state=pb.AgentState())
    if chosen:
        request = requests.set_state(chosen, lease, session, new_session)
    elif session or new_session:
        raise click.UsageError("A session goes with a state. Give that with --set.")
    result = cast("AgentStatus", results.document(context.send_as_agent(request)))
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
@duration_option("--ttl", default="1h")
@click.option("--out", metavar="FILE", help="[default: a new file in the home's bundles folder]")
def delegate(context: CommandContext, ttl: float, out: str | None) -> None:
    """Write a short-lived key file (a bundle) that only allows listening for an agent's wakes."""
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


def _change_key(context: CommandContext, action: str) -> "ChangedAgent":
    request = pb.ChangeAgent(action=action, agent_id=context.named_agent())
    return context.call(table.CHANGE_AGENT_KEY, request, even_stopped=True)


@command(agents)
@click.option("--operator", is_flag=True, help="A key that acts as any agent of this node.")
@click.option("--list", "listing", is_flag=True, help="List the keys in force.")
@click.option("--revoke", metavar="ID", help="End a key at once, with its open streams.")
def token(context: CommandContext, operator: bool, listing: bool, revoke: str | None) -> None:
    """Make, list or revoke API keys for HTTP."""
    if listing and revoke is not None:
        raise click.UsageError("Give --list or --revoke, not both.")
    if operator and context.agent_id is not None:
        raise click.UsageError("An operator key has no agent. Give --operator or --agent-id.")
    if revoke is not None:
        request = pb.ChangeToken(id=requests.label("id", revoke))
        old = context.call(table.REVOKE_API_KEY, request, even_stopped=True)
        context.show(old, f"API key {old['id']}, of {_owner(old)}, is revoked.")
    elif listing:
        only = "" if context.agent_id is None else check_agent_id(context.agent_id)
        found = context.call(table.LIST_API_KEYS, pb.ChangeToken(agent_id=only), even_stopped=True)
        keys = [each for each in found["tokens"] if each["operator"] or not operator]
        rows = [(each["id"], _owner(each), each["created_at"]) for each in keys]
        empty = f"No API keys. Make one: {context.home.command('agents token --agent-id ID')}"
        context.show_table({"tokens": keys}, ("id", "acts as", "made"), rows, empty)
    else:
        request = pb.ChangeToken(agent_id="" if operator else context.named_agent())
        new = context.call(table.MAKE_API_KEY, request, even_stopped=True)
        context.show(new, new["token"])
        revocation = context.home.command(f"agents token --revoke {new['id']}")
        echo_err(f"This key acts as {_owner(new)}, and is shown only now. To end it: {revocation}")


def _owner(key: "ListedApiKey") -> str:
    return key["agent_id"] or "the operator"
