"""`ask` and `threads`."""

import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.arguments import choice, duration, read_text
from meshnode.cli.invocation import Invocation, command, say, tell
from meshnode.cli.messages import print_page
from meshnode.cli.receipts import QUORUM_MISSED
from meshnode.model.globs import split_list
from meshnode.model.mail import POLICIES, PRIORITIES, check_payload_size
from meshnode.model.text import safe_line
from meshnode.model.times import to_iso

if TYPE_CHECKING:
    from meshnode.client.results import Threads


@command()
@click.option("--to", "--target-agent-id", "to", required=True, metavar="ID", help="Whom to ask.")
@click.option("--title", default="")
@click.option("--payload", required=True, metavar="TEXT|-", help="UTF-8, up to 1 MiB.")
@click.option(
    "--timeout",
    "timeout_s",
    type=duration,
    default="60s",
    show_default=True,
    metavar="TIME",
    help="How long to wait for the reply.",
)
@click.option("--dedupe-key", metavar="KEY", help="With the key of an earlier ask, wait again.")
@click.option("--quorum", type=int, metavar="W", help="[default: MESHNODE_QUORUM, or the node's]")
@click.option("--priority", type=choice(PRIORITIES), default="normal")
@click.option("--policy", "interrupt_policy", type=choice(POLICIES), default="inject_next_turn")
@click.option("--conversation", "conversation_id", metavar="ID")
@click.option("--context", metavar="REFS", multiple=True, help="References, such as paths or URLs.")
@click.option(
    "--ttl", "ttl_s", type=duration, metavar="TIME", help="Expire it, if unacked by then."
)
def ask(
    invocation: Invocation, to: str, payload: str, context: Sequence[str], **options: Any
) -> None:
    """Send a message, wait for the reply, print its payload and ack it."""
    with invocation.client() as client:
        text = read_text("payload", check_payload_size) if payload == "-" else payload
        answer = client.ask(to, text, context_refs=split_list(context), **options)
    if answer.reply:
        invocation.show(answer.to_dict(), answer.reply.payload.removesuffix("\n"))
        return
    receipt = answer.receipt
    cause = f"{to} did not reply within {options['timeout_s']:g} s."
    invocation.show({**answer.to_dict(), "error": cause, "code": "timeout"}, lambda: None)
    miss = "" if receipt.quorum_met else f" Quorum was not met: {safe_line(receipt.reason or '')}"
    tell(
        f"error: {cause}{miss}\n"
        "The question is stored, and a later reply goes to the inbox. To wait again without"
        f" resending, add: --dedupe-key {shlex.quote(receipt.dedupe_key)}\n"
        f"To see how far it has come: {invocation.node_command(f'trace {receipt.id}')}"
    )
    sys.exit(1 if receipt.quorum_met else QUORUM_MISSED)


@command()
@click.argument("conversation", required=False)
@click.option("--limit", type=int, default=50, show_default=True)
@click.option("--after", metavar="CURSOR", help="Go on from an earlier page.")
def threads(invocation: Invocation, conversation: str | None, **options: Any) -> None:
    """List an agent's conversations, or show both sides of one. Nothing is marked as shown."""
    with invocation.client() as client:
        if conversation is None:
            listing = client.threads(**options)
            invocation.show(listing.to_dict(), lambda: _print_threads(listing))
        else:
            page = client.thread(conversation, **options)
            invocation.show(page.to_dict(), lambda: print_page(page))


def _print_threads(listing: "Threads") -> None:
    from meshnode.cli.tables import print_table

    if not listing:
        say("No conversations.")
        return
    print_table(
        ("conversation", "received", "unread", "last from", "at", "title"),
        (
            (
                t.conversation_id,
                t.received,
                t.unread_count,
                t.last_from,
                to_iso(t.last_at),
                t.last_title,
            )
            for t in listing
        ),
    )
    if listing.has_more:
        say(f"There is more. Cursor: {listing.next_cursor}")
