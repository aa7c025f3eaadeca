"""`notify`, `inbox` and `ack`."""

from collections.abc import Sequence
from typing import Any

import click

from meshnode.cli.arguments import choice, duration, read_text
from meshnode.cli.invocation import Invocation, command, warn
from meshnode.cli.messages import print_page
from meshnode.cli.receipts import quorum_options, show_receipt
from meshnode.model import limits
from meshnode.model.globs import split_list
from meshnode.model.mail import ACK_STATUSES, POLICIES, PRIORITIES, check_payload_size
from meshnode.model.text import counted


@command()
@click.option("--to", "--target-agent-id", "to", metavar="ID", help="The recipient.")
@click.option("--title", default="")
@click.option("--payload", required=True, metavar="TEXT|-", help="UTF-8, up to 1 MiB.")
@click.option("--dedupe-key", metavar="KEY", help="Sends with one key are one message.")
@quorum_options()
@click.option("--priority", type=choice(PRIORITIES), default="normal")
@click.option("--policy", "interrupt_policy", type=choice(POLICIES), default="inject_next_turn")
@click.option("--reply-to", metavar="ID", help="Supplies recipient, conversation and correlation.")
@click.option("--conversation", "conversation_id", metavar="ID")
@click.option("--correlation", "correlation_id", metavar="ID")
@click.option("--context", metavar="REFS", multiple=True, help="References, such as paths or URLs.")
@click.option("--requires-reply", is_flag=True)
@click.option(
    "--ttl", "ttl_s", type=duration, metavar="TIME", help="Expire it, if unacked by then."
)
@click.option("--allow-unknown", is_flag=True, help="Send even if the recipient is not registered.")
def notify(
    invocation: Invocation, to: str | None, payload: str, context: Sequence[str], **options: Any
) -> None:
    """Send a message, and wait until a quorum of nodes has it on disk."""
    if to is None and options["reply_to"] is None:
        raise click.UsageError("Name a recipient with --to, or a message with --reply-to.")
    with invocation.client() as client:
        text = read_text("payload", check_payload_size) if payload == "-" else payload
        receipt = client.notify(to, text, context_refs=split_list(context), **options)
    show_receipt(invocation, receipt, f"{receipt.id} to {receipt.to}", "message")


@command()
@click.option("--all", "include_acked", is_flag=True, help="Acked and expired mail too.")
@click.option("--unread-only", is_flag=True, help="The default.")
@click.option("--limit", type=int, default=50, show_default=True)
@click.option("--after", metavar="CURSOR", help="Go on from an earlier page.")
@click.option("--id", metavar="ID", help="One message, acked or not.")
@click.option("--conversation", "conversation_id", metavar="ID")
@click.option("--newest", is_flag=True, help="Newest first.")
@click.option("--peek", is_flag=True, help="Do not mark the page as shown.")
@click.option("--wait", is_flag=True, help="Wait for mail not yet shown, or past the cursor.")
@click.option("--timeout", type=duration, metavar="TIME", help="How long to wait.  [default: 60s]")
def inbox(
    invocation: Invocation, unread_only: bool, wait: bool, timeout: float | None, **options: Any
) -> None:
    """Read unacked mail, oldest first. Reading acks nothing."""
    if unread_only and options["include_acked"]:
        raise click.UsageError("--all and --unread-only contradict each other. Give one.")
    if timeout is not None and not wait:
        raise click.UsageError("--timeout says how long to --wait. Give both, or neither.")
    wait_s = (limits.WAIT_S if timeout is None else timeout) if wait else 0.0
    with invocation.client() as client:
        page = client.inbox(wait_s=wait_s, **options)
    invocation.show(page.to_dict(), lambda: print_page(page))
    if page.warning:
        warn(page.warning)


@command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--through", metavar="CURSOR", help="All unread mail up to a page's cursor.")
@click.option("--all", "everything", is_flag=True, help="All unread mail.")
@click.option("--status", type=choice(ACK_STATUSES), default="read", help="Deferred stays unread.")
def ack(
    invocation: Invocation, ids: Sequence[str], through: str | None, everything: bool, status: str
) -> None:
    """Take mail off the unread list, on every host."""
    from meshnode.client import requests, responses

    listed = [word for each in split_list(ids) for word in each.split()]
    if bool(listed) + (through is not None) + everything != 1:
        raise click.UsageError("Say what to ack in one way: ids, --through CURSOR, or --all.")
    request = requests.ack(listed or None, through, everything, status)
    assert request is not None
    result = responses.document(invocation.ask(request))
    marked = f"Marked {counted(result['count'], 'message')} as {status}"
    invocation.show(result, f"{marked}; {result['unread_count']:,} unread.")
