"""`notify`, `inbox`, `ack`, `ask`, `threads` and `trace`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from meshnode.cli.context import QUORUM_MISSED, CommandContext, show_receipt
from meshnode.cli.lazy import pb, requests, results, table
from meshnode.cli.options import (
    choice,
    combined,
    command,
    duration_option,
    paging_options,
    quorum_option,
    quorum_options,
    text_or_stdin,
)
from meshnode.cli.output import echo, echo_err, format_item, print_table, warn
from meshnode.model import limits
from meshnode.model.globs import split_list
from meshnode.model.mail import (
    ACK_STATUSES,
    POLICIES,
    PRIORITIES,
    check_payload_size,
    parse_message_id,
)
from meshnode.model.text import counted, safe_line
from meshnode.model.times import to_iso

if TYPE_CHECKING:
    from meshnode.api.mail import Acked, MessageTrace, NodeTrace
    from meshnode.client.results import Inbox, Message, Threads

_title_and_payload = combined(
    click.option("--title", default=""),
    click.option("--payload", required=True, metavar="TEXT|-", help="UTF-8, up to 1 MiB."),
)
_urgency = combined(
    click.option("--priority", type=choice(PRIORITIES), default="normal"),
    click.option("--policy", "interrupt_policy", type=choice(POLICIES), default="inject_next_turn"),
)
_refs = click.option(
    "--context", "refs", metavar="REFS", multiple=True, help="References, such as paths or URLs."
)
_ttl = duration_option("--ttl", "ttl_s", help="Expire it, if unacked by then.")


@command()
@click.option("--to", "--target-agent-id", "to", metavar="ID", help="The recipient.")
@_title_and_payload
@click.option("--dedupe-key", metavar="KEY", help="Sends with one key are one message.")
@quorum_options()
@_urgency
@click.option("--reply-to", metavar="ID", help="Supplies recipient, conversation and correlation.")
@click.option("--conversation", "conversation_id", metavar="ID")
@click.option("--correlation", "correlation_id", metavar="ID")
@_refs
@click.option("--requires-reply", is_flag=True)
@_ttl
@click.option("--allow-unknown", is_flag=True, help="Send even if the recipient is not registered.")
def notify(
    context: CommandContext, to: str | None, payload: str, refs: Sequence[str], **options: Any
) -> None:
    """Send a message, and wait until a quorum of nodes has it on disk."""
    if to is None and options["reply_to"] is None:
        raise click.UsageError("Name a recipient with --to, or a message with --reply-to.")
    with context.client() as client:
        text = text_or_stdin(payload, "payload", check_payload_size)
        receipt = client.notify(to, text, context_refs=split_list(refs), **options)
    show_receipt(context, receipt, f"{receipt.id} to {receipt.to}", "message")


@command()
@click.option("--all", "include_acked", is_flag=True, help="Acked and expired mail too.")
@click.option("--unread-only", is_flag=True, help="The default.")
@paging_options
@click.option("--id", metavar="ID", help="One message, acked or not.")
@click.option("--conversation", "conversation_id", metavar="ID")
@click.option("--newest", is_flag=True, help="Newest first.")
@click.option("--peek", is_flag=True, help="Do not mark the page as shown.")
@click.option("--wait", is_flag=True, help="Wait for mail not yet shown, or past the cursor.")
@duration_option("--timeout", help="How long to wait.  [default: 60s]")
def inbox(
    context: CommandContext, unread_only: bool, wait: bool, timeout: float | None, **options: Any
) -> None:
    """Read unacked mail, in order of arrival. Reading acks nothing."""
    if unread_only and options["include_acked"]:
        raise click.UsageError("--all and --unread-only contradict each other. Give one.")
    if timeout is not None and not wait:
        raise click.UsageError("--timeout says how long to --wait. Give both, or neither.")
    wait_s = (limits.WAIT_S if timeout is None else timeout) if wait else 0.0
    with context.client() as client:
        page = client.inbox(wait_s=wait_s, **options)
    context.show(page.to_dict(), lambda: _print_page(page))
    if page.warning:
        warn(page.warning)


@command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--through", metavar="CURSOR", help="All unread mail up to a page's cursor.")
@click.option("--all", "everything", is_flag=True, help="All unread mail.")
@click.option("--status", type=choice(ACK_STATUSES), default="read", help="Deferred stays unread.")
def ack(
    context: CommandContext, ids: Sequence[str], through: str | None, everything: bool, status: str
) -> None:
    """Take mail off the unread list, on every host."""
    listed = [word for each in split_list(ids) for word in each.split()]
    if bool(listed) + (through is not None) + everything != 1:
        raise click.UsageError("Say what to ack in one way: ids, --through CURSOR, or --all.")
    request = requests.ack(listed or None, through, everything, status)
    assert request is not None
    result = cast("Acked", results.document(context.send_as_agent(request)))
    marked = f"Marked {counted(result['count'], 'message')} as {status}"
    context.show(result, f"{marked}; {result['unread_count']:,} unread.")


@command()
@click.option("--to", "--target-agent-id", "to", required=True, metavar="ID", help="Whom to ask.")
@_title_and_payload
@duration_option("--timeout", "timeout_s", default="60s", help="How long to wait for the reply.")
@click.option("--dedupe-key", metavar="KEY", help="With the key of an earlier ask, wait again.")
@quorum_option
@_urgency
@click.option("--conversation", "conversation_id", metavar="ID")
@_refs
@_ttl
def ask(
    context: CommandContext, to: str, payload: str, refs: Sequence[str], **options: Any
) -> None:
    """Send a message, wait for the reply, print its payload and ack it."""
    import shlex

    with context.client() as client:
        text = text_or_stdin(payload, "payload", check_payload_size)
        answer = client.ask(to, text, context_refs=split_list(refs), **options)
    if answer.reply:
        context.show(answer.to_dict(), answer.reply.payload.removesuffix("\n"))
        return
    receipt = answer.receipt
    cause = f"{to} did not reply within {options['timeout_s']:g} s."
    context.show({**answer.to_dict(), "error": cause, "code": "timeout"}, lambda: None)
    miss = "" if receipt.quorum_met else f" Quorum was not met: {safe_line(receipt.reason or '')}"
    echo_err(
        f"error: {cause}{miss}\n"
        "The question is stored, and a later reply goes to the inbox. To wait again without"
        f" resending, add: --dedupe-key {shlex.quote(receipt.dedupe_key)}\n"
        f"To see how far it has come: {context.node_command(f'trace {receipt.id}')}"
    )
    sys.exit(1 if receipt.quorum_met else QUORUM_MISSED)


@command()
@click.argument("conversation", required=False)
@paging_options
def threads(context: CommandContext, conversation: str | None, **options: Any) -> None:
    """List an agent's conversations, or show both sides of one. Nothing is marked as shown."""
    with context.client() as client:
        if conversation is None:
            listing = client.threads(**options)
            context.show(listing.to_dict(), lambda: _print_threads(listing))
        else:
            page = client.thread(conversation, **options)
            context.show(page.to_dict(), lambda: _print_page(page))


def _print_threads(listing: "Threads") -> None:
    if not listing:
        echo("No conversations.")
        return
    rows = []
    for t in listing:
        last = (t.last_from, to_iso(t.last_at), t.last_title)
        rows.append((t.conversation_id, t.received, t.unread_count, *last))
    print_table(("conversation", "received", "unread", "last from", "at", "title"), rows)
    if listing.has_more:
        echo(f"There is more. Cursor: {listing.next_cursor}")


def _print_page(page: "Inbox") -> None:
    for message in page:
        echo(format_message(message))
    more = " There is more." if page.has_more else ""
    cursor = f" Cursor: {page.next_cursor}" if page.count else ""
    echo(f"{counted(page.count, 'message')}; {page.unread_count:,} unread.{more}{cursor}")


def format_message(message: "Message") -> str:
    marks = [
        message.priority != "normal" and message.priority,
        message.requires_reply and "reply wanted",
        message.ack_status,
        message.conflict and "conflict: another message has this id",
    ]
    fields = {
        "to": not message.wake_id and message.to,
        "title": message.title,
        "conversation": message.conversation_id != message.id and message.conversation_id,
        "context": ", ".join(message.context_refs),
        "expires": message.expires_at and to_iso(message.expires_at),
        "wake": message.wake_id and f"{message.wake_id}, while {message.recipient_state}",
    }
    first = f"{message.id}  from {message.sender} on {message.origin}  {to_iso(message.created_at)}"
    heading = first + "".join(f"  [{mark}]" for mark in marks if mark)
    return format_item(heading, fields, message.payload)


@command()
@click.argument("id")
def trace(context: CommandContext, id: str) -> None:
    """Show where a message is, who has seen it, and what to do if it is stuck."""
    result = context.call(table.TRACE, pb.Trace(id=parse_message_id(id)), as_operator=True)
    context.show(result, lambda: _print_trace(result))


def _print_trace(trace: "MessageTrace") -> None:
    state = trace["state"].replace("_", " ")
    if state == "unknown":
        state = "sent, and its delivery is unknown"
    status = f" ({trace['ack_status']})" if trace["ack_status"] else ""
    route = f"from {trace['from']} on {trace['origin']} to {trace['to']}, {trace['created_at']}"
    route += f", wake {trace['wake_id']}"
    echo(f"{trace['id']} is {state}{status}\n{safe_line(route)}\n")
    rows = (_trace_row(trace, node) for node in trace["nodes"])
    print_table(("node", "copy", "recipient's host", "its state then", "shown there"), rows)
    for advice in trace["advice"]:
        echo(f"\n{safe_line(advice)}")


def _trace_row(trace: "MessageTrace", node: "NodeTrace") -> tuple[object, ...]:
    is_host, shown = "yes" if node["recipient_host"] else "", "yes" if node["shown"] else ""
    if is_host and node["custody"] == "unreachable" and trace["shown"] is None:
        shown = "unknown"
    return node["name"], node["custody"].replace("_", " "), is_host, node["recipient_state"], shown
