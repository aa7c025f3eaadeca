"""`peer invite`, `join` and `peer discover`."""

import math
import time
from collections.abc import Sequence

import click

from meshnode.cli.arguments import duration, pasted, scope_change, scope_options, text_of
from meshnode.cli.invocation import Document, Invocation, command, say, tell
from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.globs import split_list
from meshnode.model.text import counted
from meshnode.model.times import rough_duration


@command()
@click.option("--ttl", type=duration, default="15m", show_default=True, metavar="TIME")
@click.option("--uses", type=click.IntRange(1, limits.INVITE_USES), default=1, show_default=True)
@scope_options()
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
    invocation: Invocation,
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
        scope=scope_change(lists),
        ttl_ms=math.ceil(ttl * 1000),
        uses=uses,
        admin=admin,
        ephemeral_s=math.ceil(ephemeral or 0),
        addresses=split_list(map(text_of, address)),
    )
    result = invocation.call_running_or_not(Request(invite=call))
    invocation.show(result, result["token"])
    tell(
        f"This token is a secret. It admits {counted(uses, 'node')} until {result['expires_at']}.\n"
        f"The newcomer dials {', '.join(result['addresses'])}.\n{_granted(result)}\n"
        "On the new host, run: meshnode join TOKEN"
    )


@command()
@click.argument("token", nargs=-1, required=True)
def join(invocation: Invocation, token: Sequence[str]) -> None:
    """Join the mesh that made a token. TOKEN is the text, a file or -."""
    from meshnode.cli.node import made_home
    from meshnode.trust.invites import Invite
    from meshnode.wire.v1.api_pb2 import Request, UseInvite

    text = Invite.from_text(pasted("invite", token)).to_text()
    home = made_home(invocation)
    result = invocation.call_running_or_not(Request(join=UseInvite(token=text)))
    next_step = (
        f"See: {home.command('status')}" if result["running"] else f"Start it: {home.command('up')}"
    )
    joined = f"{result['name']} has joined, invited by {result['inviter']}."
    advice = result.get("advice", ())  # a node that is older than this command gives none
    invocation.show(result, "\n".join((joined, _granted(result), *advice, next_step)))


@command()
@click.option(
    "--timeout",
    type=duration,
    default="2s",
    show_default=True,
    metavar="TIME",
    help="How long to wait if none is known yet.",
)
def discover(invocation: Invocation, timeout: float) -> None:
    """List the nodes that mDNS finds on the LAN. This trusts none of them."""
    from meshnode.cli.tables import print_table
    from meshnode.client.requests import report
    from meshnode.wire.v1.api_pb2 import Report

    deadline = time.monotonic() + timeout
    while not (result := invocation.call(report(Report.TOPIC_DISCOVERED)))["nodes"]:
        if time.monotonic() >= deadline:
            invocation.show(result, "No other node on this LAN has discovery on.")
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
        say("Any host can claim these. To add one, give it an invite or enrol its card.")

    invocation.show(result, text)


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
