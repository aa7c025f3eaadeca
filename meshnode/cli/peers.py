"""`peer`: whom this node trusts, and for what."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING

import click

from meshnode.cli.arguments import pasted, scope_change, scope_options, text_of
from meshnode.cli.fleet import discover, invite
from meshnode.cli.invocation import Document, Invocation, command, common_options, say
from meshnode.cli.status import print_peers
from meshnode.model.errors import InvalidError
from meshnode.model.globs import split_list
from meshnode.model.text import safe_line

if TYPE_CHECKING:
    from meshnode.wire.v1.api_pb2 import ChangePeer

_SCOPE = ("senders", "namespaces", "mail_to", "read")
_LOCAL = click.option("--local", is_flag=True, help="On an admin: change only this node's view.")


@click.group(commands=[invite, discover])
@common_options
def peer() -> None:
    """Add, list, limit and remove other nodes."""


@command(peer)
def card(invocation: Invocation) -> None:
    """Print this node's public card, for `peer enroll` on another."""
    from meshnode.model.names import fingerprint
    from meshnode.node.homes import card_of

    own = card_of(invocation.home)
    result = {
        "card": own.to_text(),
        "name": own.name,
        "fingerprint": fingerprint(own.key),
        "addresses": list(map(str, own.addresses)),
    }
    invocation.show(result, own.to_text())


@command(peer)
@click.argument("card", nargs=-1, required=True)
@scope_options(required=("senders", "namespaces"))
@click.option("--address", metavar="H:P", multiple=True, help="Try this before the card's.")
@click.option("--admin", is_flag=True, help="Take it as a root: whom it admits is trusted here.")
def enroll(
    invocation: Invocation,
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
        peer=pasted("card", card),
        scope=scope_change(lists),
        admin=admin,
        addresses=split_list(map(text_of, address)),
    )
    result = _change(invocation, call)
    namespaces = shlex.quote(",".join(result["namespaces"]))
    own = card_of(invocation.home).to_text()
    other = f"meshnode peer enroll {own} --senders '*' --namespaces {namespaces}"
    text = f"Enrolled {result['name']}, fingerprint {result['fingerprint']}.\n{_rights(result)}\n"
    if result["connected"]:
        text += "It trusts this node too, and the link is up. To change that, run there:\n"
    else:
        text += (
            f"Trust is one way. On {result['name']}, run this, with the senders that you mean:\n"
        )
    invocation.show({**result, "other_side": other}, f"{text}  {other}")


@command(peer, "list")
def list_peers(invocation: Invocation) -> None:
    """List the peers, their links and their scopes."""
    from meshnode.cli.tables import print_table

    result = _report(invocation, "TOPIC_PEERS")
    result["warnings"] = list(_misleading_scopes(invocation, result["peers"]))

    def text() -> None:
        print_peers(invocation, result["peers"])
        if result["peers"]:
            say("")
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
                say(f"{role.capitalize()}: {', '.join(names[:20])}{more}")

    invocation.show(result, text)


@command(peer)
@click.argument("name")
@scope_options()
@click.option(
    "--admin/--no-admin",
    default=None,
    help="Let it invite and revoke members, or not. With --local, or if enrolled, as a root.",
)
@_LOCAL
def allow(
    invocation: Invocation, name: str, admin: bool | None, local: bool, **lists: Sequence[str]
) -> None:
    """Replace the given lists of a peer's scope.

    Held entries that are now allowed are released. Entries already here keep the scope they had.
    """
    from meshnode.wire.v1.api_pb2 import ChangePeer

    if admin is None and not any(lists.values()):
        raise click.UsageError("Give a list to replace, such as --senders, or --admin.")
    call = ChangePeer(
        action=ChangePeer.ACTION_ALLOW,
        peer=text_of(name),
        scope=scope_change(lists),
        admin=admin,
        local=local,
    )
    result = _change(invocation, call)
    invocation.show(result, f"Changed {result['name']} {_extent(result)}.\n{_rights(result)}")


@command(peer)
@click.argument("name")
@_LOCAL
def remove(invocation: Invocation, name: str, local: bool) -> None:
    """Stop trusting a peer. Its mail so far stays, and it can be added again."""
    from meshnode.wire.v1.api_pb2 import ChangePeer

    call = ChangePeer(action=ChangePeer.ACTION_REMOVE, peer=text_of(name), local=local)
    result = _change(invocation, call)
    invocation.show(result, f"Removed {result['name']} {_extent(result)}. Its mail so far stays.")


@command(peer)
@click.argument("name")
def revoke(invocation: Invocation, name: str) -> None:
    """Shut a node out of the whole mesh, for good."""
    from meshnode.wire.v1.api_pb2 import ChangePeer

    result = _change(invocation, ChangePeer(action=ChangePeer.ACTION_REVOKE, peer=text_of(name)))
    invocation.show(
        result,
        f"Revoked {result['name']}, for good. Its mail so far stays. Members that are away shut it"
        " out as soon as they hear from another.",
    )


@command(peer)
def held(invocation: Invocation) -> None:
    """List entries that are stored but not shown, and why."""
    from meshnode.cli.tables import print_table

    result = _report(invocation, "TOPIC_HELD")

    def text() -> None:
        entries = result["held"]
        if not entries:
            say("Nothing is held.")
        for reason in dict.fromkeys(entry["reason"] for entry in entries):
            say(f"Held because {safe_line(reason)}")
            columns = ("id", "kind", "origin", "sender", "namespace")
            print_table(
                columns, ([e[c] for c in columns] for e in entries if e["reason"] == reason)
            )
            say("")
        if result["count"] > len(entries):
            say(f"These are the first {len(entries):,} of {result['count']:,}.")

    invocation.show(result, text)


def _change(invocation: Invocation, call: "ChangePeer") -> Document:
    from meshnode.wire.v1.api_pb2 import Request

    return invocation.call_running_or_not(Request(change_peer=call))


def _report(invocation: Invocation, topic: str) -> Document:
    from meshnode.wire.v1.api_pb2 import Report, Request

    return invocation.call_running_or_not(Request(report=Report(topic=topic)))


def _misleading_scopes(invocation: Invocation, peers: Sequence[Document]) -> Iterator[str]:
    """An earlier version accepted patterns that are now refused, and they are still in force."""
    from meshnode.trust.scope import check_given_list

    for each, name in product(peers, _SCOPE):
        try:
            check_given_list(name, each[name])
        except InvalidError as fault:
            flag = f"--{name.replace('_', '-')}"
            allow = invocation.home.command(f"peer allow {shlex.quote(each['name'])} {flag} GLOBS")
            yield f"In {flag} of {each['name']}, {fault} To replace the list: {allow}"


def _extent(result: Document) -> str:
    return "for the whole mesh" if result["mesh_wide"] else "on this node only"


def _rights(result: Document) -> str:
    lists = (f"{key.replace('_', '-')}: {','.join(result[key]) or 'none'}" for key in _SCOPE)
    return f"  role: {result['role']}; {'; '.join(lists)}"
