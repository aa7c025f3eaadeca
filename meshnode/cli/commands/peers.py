"""`peer`, `join` and `quorum`: which nodes this one trusts, and how many must store a write."""

import math
import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.commands.status import print_peers
from meshnode.cli.context import CommandContext
from meshnode.cli.lazy import homes, pb, table
from meshnode.cli.options import (
    F,
    combined,
    command,
    duration,
    duration_option,
    group,
    mark_invalid_utf8,
    stdin,
)
from meshnode.cli.output import echo, echo_err, print_table
from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.globs import split_list
from meshnode.model.names import fingerprint
from meshnode.model.text import counted, safe_line
from meshnode.model.times import rough_duration

if TYPE_CHECKING:
    from meshnode.api.mesh import ChangedPeer, Joined, NewInvite, Peer

_SCOPE = {
    "senders": "Agents that it may speak for: ai:alice,ci:*",
    "namespaces": "Namespaces that it may write: ** or team/**",
    "mail_to": "Agents that it may send mail to.",
    "read": "Namespaces that it may store and read; ** includes all inboxes.",
}
_PASTED_BYTES = 128 * 1024
_LOOKS_LIKE_PATH = r".{0,200}[./].{1,60}"  # a card or a token has neither a dot nor a slash
_scope_lists = itemgetter(*_SCOPE)
_local_option = click.option(
    "--local", is_flag=True, help="On an admin: change only this node's view."
)


def _scope_options(required: Sequence[str] = ()) -> Callable[[F], F]:
    option = partial(click.option, multiple=True, metavar="GLOBS")
    return combined(
        *(option(_flag(key), required=key in required, help=text) for key, text in _SCOPE.items())
    )


def _flag(list_name: str) -> str:
    return "--" + list_name.replace("_", "-")


@group
def peer() -> None:
    """Add, list, limit and remove other nodes."""


@command(peer)
def card(context: CommandContext) -> None:
    """Print this node's public card, for `peer enroll` on another."""
    own = homes.card_of(context.home)
    result = {
        "card": own.to_text(),
        "name": own.name,
        "fingerprint": fingerprint(own.key),
        "addresses": list(map(str, own.addresses)),
    }
    context.show(result, own.to_text())


@command(peer)
@click.argument("card", nargs=-1, required=True)
@_scope_options(required=("senders", "namespaces"))
@click.option("--address", metavar="H:P", multiple=True, help="Dial this before those on the card.")
@click.option("--admin", is_flag=True, help="Make it a root: trust the members it admits too.")
def enroll(
    context: CommandContext,
    card: Sequence[str],
    address: Sequence[str],
    admin: bool,
    **lists: Sequence[str],
) -> None:
    """Trust a node, one way. CARD is the text, a file or -.

    --mail-to defaults to * and --read to --namespaces, so --namespaces '**' makes a full replica.
    """
    pasted, scope = _read_pasted("card", card), _scope_change(lists)
    addresses = split_list(map(mark_invalid_utf8, address))
    result = _change_peer(
        context, "ACTION_ENROLL", pasted, scope=scope, admin=admin, addresses=addresses
    )
    namespaces = shlex.quote(",".join(result["namespaces"]))
    own = homes.card_of(context.home).to_text()
    other = f"meshnode peer enroll {own} --senders '*' --namespaces {namespaces}"
    text = (
        f"Enrolled {result['name']}, fingerprint {result['fingerprint']}.\n{_role_text(result)}\n"
    )
    if result["connected"]:
        text += "It trusts this node too, and the link is up. To change that, run there:\n"
    else:
        text += (
            f"Trust is one way. On {result['name']}, run this, with the senders that you mean:\n"
        )
    context.show({**result, "other_side": other}, f"{text}  {other}")


@command(peer, "list")
def list_peers(context: CommandContext) -> None:
    """List the peers, their links and their scopes."""
    result = context.call(table.LIST_PEERS, even_stopped=True)
    warnings = list(_scope_warnings(context, result["peers"]))

    def text() -> None:
        print_peers(context, result["peers"])
        rows = [
            [p["name"], p["fingerprint"], *map(",".join, (*_scope_lists(p), p["addresses"]))]
            for p in result["peers"]
        ]
        if rows:
            echo("")
            lists = ("senders", "namespaces", "mail to", "read", "addresses")
            print_table(("peer", "fingerprint", *lists), rows)
        for role in ("revoked", "removed"):
            if names := [each["name"] for each in result["former"] if each["role"] == role]:
                more = f" and {len(names) - 20} more" if len(names) > 20 else ""
                echo(f"{role.capitalize()}: {', '.join(names[:20])}{more}")

    context.show({**result, "warnings": warnings}, text)


@command(peer)
@click.argument("name")
@_scope_options()
@click.option(
    "--admin/--no-admin",
    default=None,
    help="Whether it may invite and revoke members. With --local, or if enrolled, as a root.",
)
@_local_option
def allow(
    context: CommandContext, name: str, admin: bool | None, local: bool, **lists: Sequence[str]
) -> None:
    """Replace the given lists of a peer's scope.

    Held entries that are now allowed are released. Entries already here keep the scope they had.
    """
    if admin is None and not any(lists.values()):
        raise click.UsageError("Give a list to replace, such as --senders, or --admin.")
    scope = _scope_change(lists)
    result = _change_peer(context, "ACTION_ALLOW", name, scope=scope, admin=admin, local=local)
    context.show(
        result, f"Changed {result['name']} {_where_applied(result)}.\n{_role_text(result)}"
    )


@command(peer)
@click.argument("name")
@_local_option
def remove(context: CommandContext, name: str, local: bool) -> None:
    """Stop trusting a peer. Its mail so far stays, and it can be added again."""
    result = _change_peer(context, "ACTION_REMOVE", name, local=local)
    context.show(
        result, f"Removed {result['name']} {_where_applied(result)}. Its mail so far stays."
    )


@command(peer)
@click.argument("name")
def revoke(context: CommandContext, name: str) -> None:
    """Shut a node out of the whole mesh, for good."""
    result = _change_peer(context, "ACTION_REVOKE", name)
    context.show(
        result,
        f"Revoked {result['name']}, for good. Its mail so far stays. Members that are away shut it"
        " out as soon as they hear from another.",
    )


@command(peer)
def held(context: CommandContext) -> None:
    """List entries that are stored but not shown, and why."""
    result = context.call(table.LIST_HELD, even_stopped=True)

    def text() -> None:
        entries = result["held"]
        if not entries:
            echo("Nothing is held.")
        for reason in dict.fromkeys(entry["reason"] for entry in entries):
            echo(f"Held because {safe_line(str(reason))}")
            columns = ("id", "kind", "origin", "sender", "namespace")
            rows = (itemgetter(*columns)(each) for each in entries if each["reason"] == reason)
            print_table(columns, rows)
            echo("")
        if result["count"] > len(entries):
            echo(f"These are the first {len(entries):,} of {result['count']:,}.")

    context.show(result, text)


@command(peer)
@duration_option("--ttl", default="15m")
@click.option("--uses", type=click.IntRange(1, limits.INVITE_USES), default=1, show_default=True)
@_scope_options()
@click.option("--address", metavar="H:P", multiple=True, help="Where the newcomer dials this node.")
@click.option("--admin", is_flag=True, help="The newcomer may invite and revoke members.")
@click.option(
    "--ephemeral",
    type=duration,
    is_flag=False,
    flag_value="1h",
    metavar="[TIME]",
    help="The newcomer is removed after this long an absence.  [1h if no time is given]",
)
def invite(
    context: CommandContext,
    ttl: float,
    uses: int,
    address: Sequence[str],
    admin: bool,
    ephemeral: float | None,
    **lists: Sequence[str],
) -> None:
    """Print a token that lets a host join. Without scope flags it grants everything."""
    if not all(0 < each <= limits.INVITE_S for each in (ttl, ephemeral) if each is not None):
        raise InvalidError("--ttl and --ephemeral should be above 0 and at most a year.")
    request = pb.MakeInvite(
        scope=_scope_change(lists),
        ttl_ms=math.ceil(ttl * 1000),
        uses=uses,
        admin=admin,
        ephemeral_s=math.ceil(ephemeral or 0),
        addresses=split_list(map(mark_invalid_utf8, address)),
    )
    result = context.call(table.INVITE, request, even_stopped=True)
    context.show(result, result["token"])
    granted = _grant_text(result, result["ephemeral_s"])
    echo_err(
        f"This token is a secret. It admits {counted(uses, 'node')} until {result['expires_at']}.\n"
        f"The newcomer dials {', '.join(result['addresses'])}.\n{granted}\n"
        "On the new host, run: meshnode join TOKEN"
    )


@command()
@click.argument("token", nargs=-1, required=True)
def join(context: CommandContext, token: Sequence[str]) -> None:
    """Join the mesh that made a token. TOKEN is the text, a file or -."""
    from meshnode.cli.commands.node import ensure_home
    from meshnode.trust.invites import Invite

    text = Invite.from_text(_read_pasted("invite", token)).to_text()
    home = ensure_home(context)
    result = context.call(table.JOIN, pb.UseInvite(token=text), even_stopped=True)
    next_step = (
        f"See: {home.command('status')}" if result["running"] else f"Start it: {home.command('up')}"
    )
    joined = f"{result['name']} has joined, invited by {result['inviter']}."
    advice = result.get("advice", ())  # an older node gives no advice
    context.show(result, "\n".join((joined, _grant_text(result), *advice, next_step)))


@command(peer)
@duration_option("--timeout", default="2s", help="How long to wait if none is known yet.")
def discover(context: CommandContext, timeout: float) -> None:
    """List the nodes that mDNS finds on the LAN. This trusts none of them."""
    deadline = time.monotonic() + timeout
    while not (result := context.call(table.LIST_DISCOVERED))["nodes"]:
        if time.monotonic() >= deadline:
            context.show(result, "No other node on this LAN has discovery on.")
            return
        time.sleep(0.1)

    def text() -> None:
        rows = []
        for node in result["nodes"]:
            is_peer = "yes" if node["enrolled"] else "no"
            rows.append((node["name"], node["fingerprint"], ",".join(node["addresses"]), is_peer))
        print_table(("name", "fingerprint", "addresses", "peer"), rows)
        echo("Any host can claim these. To add one, give it an invite or enrol its card.")

    context.show(result, text)


@command()
@click.argument("nodes", metavar="W|default")
def quorum(context: CommandContext, nodes: str) -> None:
    """Set how many nodes must store this node's writes, at once and in config.toml.

    With two hosts of which one sleeps, run `meshnode quorum 1` on both. A receipt then means one
    disk. `default` is 2, or 1 while the node has no peer.
    """
    choices = {"default": 0} | {str(number): number for number in range(1, limits.QUORUM + 1)}
    if (chosen := choices.get(nodes.strip().lower())) is None:
        raise click.UsageError(
            f"{excerpt(nodes)} is not a quorum. Give a number of nodes from 1 to {limits.QUORUM},"
            " or default."
        )
    result = context.call(table.SET_QUORUM, pb.SetQuorum(quorum=chosen), even_stopped=True)
    text = f"A write on this node now needs {counted(result['quorum'], 'node')}, this one included."
    if chosen == 1:
        undo = context.home.command("quorum default")
        text += (
            "\nA receipt means one disk. Peers still get every write as soon as they are linked,"
            " but if this disk is lost before that, so is the write."
            f"\nThis holds for this host only. To go back: {undo}"
        )
    context.show(result, text)


def _change_peer(context: CommandContext, action: str, peer: str, **fields: Any) -> "ChangedPeer":
    request = pb.ChangePeer(action=action, peer=mark_invalid_utf8(peer), **fields)
    return context.call(table.CHANGE_PEER, request, even_stopped=True)


def _scope_change(lists: dict[str, Sequence[str]]) -> "pb.ScopeChange":
    """Each flag that is given replaces its list, even with an empty one.

    Patterns with wildcards are checked here too, since the node may run an older version. Plain
    names are left to the node, which accepts an otherwise invalid one that is already in use.
    """
    from meshnode.trust.scope import check_given_list

    given = {
        name: split_list(map(mark_invalid_utf8, items)) for name, items in lists.items() if items
    }
    for name, globs in given.items():
        check_given_list(name, [glob for glob in globs if "*" in glob])
    return pb.ScopeChange(**{name: pb.Globs(globs=globs) for name, globs in given.items()})


def _read_pasted(kind: str, words: Sequence[str]) -> str:
    """Reads a card or a token from the arguments, from the file that they name, or from stdin."""
    from meshnode.trust.text_encoding import clean_pasted, prefix

    text = " ".join(words)
    if text == "-":
        source, data = "Standard input", stdin().read(_PASTED_BYTES)
    elif not clean_pasted(text).startswith(prefix(kind)) and _is_file(text):
        with Path(text).expanduser().open("rb") as file:
            source, data = text, file.read(_PASTED_BYTES)
    elif (
        prefix(kind) not in clean_pasted(text)
        and len(words) == 1
        and re.fullmatch(_LOOKS_LIKE_PATH, text)
    ):
        raise InvalidError(f"There is no file {excerpt(text)}. Give the {kind}, its file, or -.")
    else:
        return mark_invalid_utf8(text)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidError(
            f"{source} is not UTF-8 text, so it holds no {kind}. Save it as UTF-8."
        ) from None


def _is_file(text: str) -> bool:
    try:
        return Path(text).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def _scope_warnings(context: CommandContext, peers: Sequence["Peer"]) -> Iterator[str]:
    """Warns of patterns in force that an earlier version accepted and this one would refuse."""
    from meshnode.trust.scope import check_given_list

    for each, name in product(peers, _SCOPE):
        try:
            check_given_list(name, itemgetter(name)(each))
        except InvalidError as fault:
            flag = _flag(name)
            allow = context.home.command(f"peer allow {shlex.quote(each['name'])} {flag} GLOBS")
            yield f"In {flag} of {each['name']}, {fault} To replace the list: {allow}"


def _where_applied(result: "ChangedPeer") -> str:
    return "for the whole mesh" if result["mesh_wide"] else "on this node only"


def _role_text(result: "ChangedPeer") -> str:
    return f"  role: {result['role']}; {_scope_text(result)}"


def _grant_text(result: "NewInvite | Joined", absence_s: int = 0) -> str:
    if list(map(",".join, _scope_lists(result))) == ["*", "**", "*", "**"]:
        lines = [
            "It grants everything: the node may speak as any agent, write to any inbox or"
            " namespace, and keep a copy of all mail. Narrow that with --senders and --namespaces."
        ]
    else:
        lines = [f"It grants {_scope_text(result)}"]
        if "**" in result["read"]:
            lines.append("With read: ** the node keeps a copy of all mail. --read narrows that.")
    if result["role"] == "admin":
        lines.append("The node is an admin: it may invite and revoke members.")
    if absence_s:
        lines.append(
            f"The node is ephemeral: it is removed after an absence of {rough_duration(absence_s)}."
        )
    return "\n".join(lines)


def _scope_text(scope: Mapping[str, Any]) -> str:
    return "; ".join(f"{key.replace('_', '-')}: {','.join(scope[key]) or 'none'}" for key in _SCOPE)
