"""`trace`."""

import click

from meshnode.cli.invocation import Document, Invocation, command, say
from meshnode.model.text import safe_line


@command()
@click.argument("id")
def trace(invocation: Invocation, id: str) -> None:
    """Show where a message is, who has seen it, and what to do if it is stuck."""
    from meshnode.model.mail import parse_message_id
    from meshnode.wire.v1.api_pb2 import Request, Trace

    result = invocation.operate(Request(trace=Trace(id=parse_message_id(id))))
    invocation.show(result, lambda: _print_trace(result))


def _print_trace(trace: Document) -> None:
    from meshnode.cli.tables import print_table

    state = trace["state"].replace("_", " ")
    if state == "unknown":
        state = "sent, and its delivery is unknown"
    status = f" ({trace['ack_status']})" if trace["ack_status"] else ""
    route = f"from {trace['from']} on {trace['origin']} to {trace['to']}, {trace['created_at']}"
    route += f", wake {trace['wake_id']}"
    say(f"{trace['id']} is {state}{status}\n{safe_line(route)}\n")
    print_table(
        ("node", "copy", "recipient's host", "its state then", "shown there"),
        (
            (
                n["name"],
                n["custody"].replace("_", " "),
                _yes(n["recipient_host"]),
                n["recipient_state"] or "",
                _shown_there(trace, n),
            )
            for n in trace["nodes"]
        ),
    )
    for advice in trace["advice"]:
        say(f"\n{safe_line(advice)}")


def _shown_there(trace: Document, node: Document) -> str:
    is_silent_host = node["recipient_host"] and node["custody"] == "unreachable"
    return "unknown" if is_silent_host and trace["shown"] is None else _yes(node["shown"])


def _yes(fact: bool) -> str:
    return "yes" if fact else ""
