"""`watch`."""

import signal
import sys
from contextlib import suppress

import click

from meshnode.cli.invocation import Invocation, command, tell
from meshnode.cli.messages import text_of
from meshnode.model.errors import UnavailableError

POLL_S = 5.0


@command()
@click.option("--tmux-target", metavar="PANE", help="Print no mail, but nudge the agent there.")
@click.option("--auto-ack", is_flag=True, help="Ack each message once it is printed.")
def watch(invocation: Invocation, tmux_target: str | None, auto_ack: bool) -> None:
    """Print an agent's mail when its state allows, or nudge it in tmux while it is idle."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if tmux_target is None:
        _print_mail(invocation, auto_ack)
    elif auto_ack:
        raise click.UsageError(
            "A nudge holds no mail, so --auto-ack would ack what nobody has read. Give one of them."
        )
    else:
        _nudge(invocation, tmux_target)


def _print_mail(invocation: Invocation, auto_ack: bool) -> None:
    from meshnode.client.listener import WakeListener
    from meshnode.runners.workers.wakes import MailReader

    with WakeListener(**invocation.acting(), poll_s=POLL_S) as wakes, invocation.client() as client:
        reader = MailReader(wakes.agent_id, invocation.ask)
        tell(f"Watching the inbox of {wakes.agent_id}.")
        for wake in wakes:
            with suppress(UnavailableError):  # the listener wakes again when the node is back
                for messages in reader.pages(wake):
                    for message in messages:
                        invocation.show(message.to_dict(), text_of(message))
                    if auto_ack:
                        client.ack(messages)


def _nudge(invocation: Invocation, target: str) -> None:
    from meshnode.runners.workers.events import EventLog
    from meshnode.runners.workers.tmux import Nudger, Pane

    def show(event: dict[str, object], text: str) -> None:
        if invocation.json:
            invocation.show(event, text)
        tell(text)

    with invocation.client() as client:
        events = EventLog(show, {"agent_id": client.agent_id})
    Nudger(invocation.ask, Pane(target), events).run()
