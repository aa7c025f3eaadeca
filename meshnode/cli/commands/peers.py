"""`peer`: whom this node trusts, and for what."""

import math
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import click

from meshnode.cli.commands.status import print_peers
from meshnode.cli.context import CommandContext, Document
from meshnode.cli.options import F, command, common_options, duration, mark_invalid_utf8, read_stdin
from meshnode.cli.output import echo, echo_err, print_table
from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.globs import split_list
from meshnode.model.text import counted, safe_line
from meshnode.model.times import rough_duration

if TYPE_CHECKING:
    from meshnode.wire.v1.api_pb2 import ChangePeer, ScopeChange

_SCOPE_HELP = {
    "senders": "Agents that it may speak for: ai:alice,ci:*",
    "namespaces": "Namespaces that it may write: ** or team/**",
    "mail_to": "Agents that it may send mail to.",
    "read": "Namespaces that it may store and read; ** includes all inboxes.",
}
_PASTED_BYTES = 128 * 1024
_PATH = r".{0,200}[./].{1,60}"  # a card or a token has neither a dot nor a slash
_SCOPE = ("senders", "namespaces", "mail_to", "read")
_LOCAL = click.option("--local", is_flag=True, help="On an admin: change only this node's view.")


def _scope_options(required: Sequence[str] = ()) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name, text in reversed(_SCOPE_HELP.items()):
            flag = "--" + name.replace("_", "-")
            option = click.option(
                flag, multiple=True, metavar="GLOBS", required=name in required, help=text
            )
            function = option(function)
        return function

    return decorate


@click.group()
@common_options
def peer() -> None:
    """Add, list, limit and remove other nodes."""


@command(peer)
def card(context: CommandContext) -> None:
    """Print this node's public card, for `peer enroll` on another."""
    from meshnode.model.names import fingerprint
    from meshnode.node.homes import card_of

    own = card_of(context.home)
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
@click.option("--address", metavar="H:P", multiple=True, help="Try this before the card's.")
@click.option("--admin", is_flag=True, help="Take it as a root: whom it admits is trusted here.")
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
    from meshnode.node.homes import card_of
    from meshnode.wire.v1.api_pb2 import ChangePeer

    call = ChangePeer(
        action=ChangePeer.ACTION_ENROLL,
        peer=_read_pasted("card", card),
        scope=_scope_change(lists),
        admin=admin,
        addresses=split_list(map(mark_invalid_utf8, address)),
    )
    result = _change(context, call)
    namespaces = shlex.quote(",".join(result["namespaces"]))
    own = card_of(context.home).to_text()
    other = f"meshnode peer enroll {own} --senders '*' --namespaces {namespaces}"
    text = f"Enrolled {result['name']}, fingerprint {result['fingerprint']}.\n{_rights(result)}\n"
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

    result = _report(context, "TOPIC_PEERS")
    result["warnings"] = list(_misleading_scopes(context, result["peers"]))

    def text() -> None:
        print_peers(context, result["peers"])
        if result["peers"]:
            echo("")
            print_table(
                ("peer", "fingerprint", "senders", "namespaces", "mail to", "read", "addresses"),
                (
                    [p["name"], p["fingerprint"], *(",".join(p[k]) for k in (*_SCOPE, "addresses"))]
                    for p in result["peers"]
                ),
            )
        for role in ("revoked", "removed"):
            if names := [each["name"] for each in result["former"] if each["role"] == role]:
                more = f" and {len(names) - 20} more" if len(names) > 20 else ""
                echo(f"{role.capitalize()}: {', '.join(names[:20])}{more}")

    context.show(result, text)


@command(peer)
@click.argument("name")
@_scope_options()
@click.option(
    "--admin/--no-admin",
    default=None,
    help="Let it invite and revoke members, or not. With --local, or if enrolled, as a root.",
)
@_LOCAL
def allow(
    context: CommandContext, name: str, admin: bool | None, local: bool, **lists: Sequence[str]
) -> None:
    """Replace the given lists of a peer's scope.

    Held entries that are now allowed are released. Entries already here keep the scope they had.
    """
    from meshnode.wire.v1.api_pb2 import ChangePeer

    if admin is None and not any(lists.values()):
        raise click.UsageError("Give a list to replace, such as --senders, or --admin.")
    call = ChangePeer(
        action=ChangePeer.ACTION_ALLOW,
        peer=mark_invalid_utf8(name),
        scope=_scope_change(lists),
        admin=admin,
        local=local,
    )
    result = _change(context, call)
    context.show(result, f"Changed {result['name']} {_extent(result)}.\n{_rights(result)}")


@command(peer)
@click.argument("name")
@_LOCAL
def remove(context: CommandContext, name: str, local: bool) -> None:
    """Stop trusting a peer. Its mail so far stays, and it can be added again."""
    from meshnode.wire.v1.api_pb2 import ChangePeer

    call = ChangePeer(action=ChangePeer.ACTION_REMOVE, peer=mark_invalid_utf8(name), local=local)
    result = _change(context, call)
    context.show(result, f"Removed {result['name']} {_extent(result)}. Its mail so far stays.")


@command(peer)
@click.argument("name")
def revoke(context: CommandContext, name: str) -> None:
    """Shut a node out of the whole mesh, for good."""
    from meshnode.wire.v1.api_pb2 import ChangePeer

    result = _change(
        context, ChangePeer(action=ChangePeer.ACTION_REVOKE, peer=mark_invalid_utf8(name))
    )
    context.show(
        result,
        f"Revoked {result['name']}, for good. Its mail so far stays. Members that are away shut it"
        " out as soon as they hear from another.",
    )


@command(peer)
def held(context: CommandContext) -> None:
    """List entries that are stored but not shown, and why."""

    result = _report(context, "TOPIC_HELD")

    def text() -> None:
        entries = result["held"]
        if not entries:
            echo("Nothing is held.")
        for reason in dict.fromkeys(entry["reason"] for entry in entries):
            echo(f"Held because {safe_line(reason)}")
            columns = ("id", "kind", "origin", "sender", "namespace")
            print_table(
                columns, ([e[c] for c in columns] for e in entries if e["reason"] == reason)
            )
            echo("")
        if result["count"] > len(entries):
            echo(f"These are the first {len(entries):,} of {result['count']:,}.")

    context.show(result, text)


def _change(context: CommandContext, call: "ChangePeer") -> Document:
    from meshnode.wire.v1.api_pb2 import Request

    return context.call_local_even_stopped(Request(change_peer=call))


def _report(context: CommandContext, topic: str) -> Document:
    from meshnode.wire.v1.api_pb2 import Report, Request

    return context.call_local_even_stopped(Request(report=Report(topic=topic)))


def _misleading_scopes(context: CommandContext, peers: Sequence[Document]) -> Iterator[str]:
    """An earlier version accepted patterns that are now refused, and they are still in force."""
    from meshnode.trust.scope import check_given_list

    for each, name in product(peers, _SCOPE):
        try:
            check_given_list(name, each[name])
        except InvalidError as fault:
            flag = f"--{name.replace('_', '-')}"
            allow = context.home.command(f"peer allow {shlex.quote(each['name'])} {flag} GLOBS")
            yield f"In {flag} of {each['name']}, {fault} To replace the list: {allow}"


def _extent(result: Document) -> str:
    return "for the whole mesh" if result["mesh_wide"] else "on this node only"


def _rights(result: Document) -> str:
    lists = (f"{key.replace('_', '-')}: {','.join(result[key]) or 'none'}" for key in _SCOPE)
    return f"  role: {result['role']}; {'; '.join(lists)}"


def _scope_change(lists: dict[str, Sequence[str]]) -> "ScopeChange":
    """A flag that is given replaces its list, even with an empty one.

    Wildcards are checked here too, since the node may still run an older version. Only the node can
    judge a whole name, which may be in use.
    """
    from meshnode.trust.scope import check_given_list
    from meshnode.wire.v1.api_pb2 import Globs, ScopeChange

    given = {
        name: split_list(map(mark_invalid_utf8, items)) for name, items in lists.items() if items
    }
    for name, globs in given.items():
        check_given_list(name, [glob for glob in globs if "*" in glob])
    return ScopeChange(**{name: Globs(globs=globs) for name, globs in given.items()})


def _read_pasted(kind: str, words: Sequence[str]) -> str:
    """A card or a token: the text itself, even if the shell split it, or a file, or `-`."""
    from meshnode.trust.text_encoding import clean_pasted, prefix

    text = " ".join(words)
    if text == "-":
        source, data = "Standard input", read_stdin(_PASTED_BYTES)
    elif not clean_pasted(text).startswith(prefix(kind)) and _is_file(text):
        with Path(text).expanduser().open("rb") as file:
            source, data = text, file.read(_PASTED_BYTES)
    elif prefix(kind) not in clean_pasted(text) and len(words) == 1 and re.fullmatch(_PATH, text):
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


@command(peer)
@click.option("--ttl", type=duration, default="15m", show_default=True, metavar="TIME")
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
    from meshnode.wire.v1.api_pb2 import MakeInvite, Request

    if not all(
        0 < each <= limits.INVITE_S for each in (ttl, 1 if ephemeral is None else ephemeral)
    ):
        raise InvalidError("--ttl and --ephemeral should be above 0 and at most a year.")
    call = MakeInvite(
        scope=_scope_change(lists),
        ttl_ms=math.ceil(ttl * 1000),
        uses=uses,
        admin=admin,
        ephemeral_s=math.ceil(ephemeral or 0),
        addresses=split_list(map(mark_invalid_utf8, address)),
    )
    result = context.call_local_even_stopped(Request(invite=call))
    context.show(result, result["token"])
    echo_err(
        f"This token is a secret. It admits {counted(uses, 'node')} until {result['expires_at']}.\n"
        f"The newcomer dials {', '.join(result['addresses'])}.\n{_granted(result)}\n"
        "On the new host, run: meshnode join TOKEN"
    )


@command()
@click.argument("token", nargs=-1, required=True)
def join(context: CommandContext, token: Sequence[str]) -> None:
    """Join the mesh that made a token. TOKEN is the text, a file or -."""
    from meshnode.cli.commands.node import ensure_home
    from meshnode.trust.invites import Invite
    from meshnode.wire.v1.api_pb2 import Request, UseInvite

    text = Invite.from_text(_read_pasted("invite", token)).to_text()
    home = ensure_home(context)
    result = context.call_local_even_stopped(Request(join=UseInvite(token=text)))
    next_step = (
        f"See: {home.command('status')}" if result["running"] else f"Start it: {home.command('up')}"
    )
    joined = f"{result['name']} has joined, invited by {result['inviter']}."
    advice = result.get("advice", ())  # a node that is older than this command gives none
    context.show(result, "\n".join((joined, _granted(result), *advice, next_step)))


@command(peer)
@click.option(
    "--timeout",
    type=duration,
    default="2s",
    show_default=True,
    metavar="TIME",
    help="How long to wait if none is known yet.",
)
def discover(context: CommandContext, timeout: float) -> None:
    """List the nodes that mDNS finds on the LAN. This trusts none of them."""
    from meshnode.client.requests import report
    from meshnode.wire.v1.api_pb2 import Report

    deadline = time.monotonic() + timeout
    while not (result := context.call(report(Report.TOPIC_DISCOVERED)))["nodes"]:
        if time.monotonic() >= deadline:
            context.show(result, "No other node on this LAN has discovery on.")
            return
        time.sleep(0.1)

    def text() -> None:
        print_table(
            ("name", "fingerprint", "addresses", "peer"),
            (
                (
                    n["name"],
                    n["fingerprint"],
                    ",".join(n["addresses"]),
                    "yes" if n["enrolled"] else "no",
                )
                for n in result["nodes"]
            ),
        )
        echo("Any host can claim these. To add one, give it an invite or enrol its card.")

    context.show(result, text)


def _granted(result: Document) -> str:
    lists = {
        key: ",".join(result[key]) or "none" for key in ("senders", "namespaces", "mail_to", "read")
    }
    if list(lists.values()) == ["*", "**", "*", "**"]:
        lines = [
            "It grants everything: the node may speak as any agent, write to any inbox or"
            " namespace, and keep a copy of all mail. Narrow that with --senders and --namespaces."
        ]
    else:
        rights = (f"{key.replace('_', '-')}: {globs}" for key, globs in lists.items())
        lines = [f"It grants {'; '.join(rights)}"]
        if "**" in result["read"]:
            lines.append("With read: ** the node keeps a copy of all mail. --read narrows that.")
    if result["role"] == "admin":
        lines.append("The node is an admin: it may invite and revoke members.")
    if absence_s := result.get("ephemeral_s"):
        lines.append(
            f"The node is ephemeral: it is removed after an absence of {rough_duration(absence_s)}."
        )
    return "\n".join(lines)


@command()
@click.argument("nodes", metavar="W|default")
def quorum(context: CommandContext, nodes: str) -> None:
    """Set how many nodes must store this node's writes, at once and in config.toml.

    With two hosts of which one sleeps, run `meshnode quorum 1` on both. A receipt then means one
    disk. `default` is 2, or 1 while the node has no peer.
    """
    from meshnode.wire.v1.api_pb2 import Request, SetQuorum

    choices = {"default": 0} | {str(number): number for number in range(1, limits.QUORUM + 1)}
    if (chosen := choices.get(nodes.strip().lower())) is None:
        raise click.UsageError(
            f"{excerpt(nodes)} is not a quorum. Give a number of nodes from 1 to {limits.QUORUM},"
            " or default."
        )
    result = context.call_local_even_stopped(Request(set_quorum=SetQuorum(quorum=chosen)))
    text = f"A write on this node now needs {counted(result['quorum'], 'node')}, this one included."
    if chosen == 1:
        undo = context.home.command("quorum default")
        text += (
            "\nA receipt means one disk. Peers still get every write as soon as they are linked,"
            " but if this disk is lost before that, so is the write."
            f"\nThis holds for this host only. To go back: {undo}"
        )
    context.show(result, text)
