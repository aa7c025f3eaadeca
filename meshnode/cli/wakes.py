"""`wake-listen` and `wake-hub`."""

import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.arguments import duration
from meshnode.cli.invocation import Invocation, command, say, warn
from meshnode.model.errors import MeshnodeError
from meshnode.model.text import safe_line

if TYPE_CHECKING:
    from meshnode.client.results import Wake


@command()
@click.option(
    "--poll-secs",
    type=duration,
    default="30",
    show_default=True,
    metavar="S",
    help="Wake this often while mail is unread; 60 at most.",
)
@click.option(
    "--exec",
    "handler",
    metavar="CMD",
    help="Run in a shell for each wake that is due, with MESHNODE_WAKE_* set.",
)
@click.option("--bundle", metavar="FILE", help="Listen with this instead of the agent's key.")
@click.option(
    "--namespace",
    "namespaces",
    metavar="GLOBS",
    multiple=True,
    help="Also wake when a memory changes there.",
)
@click.option("--once", is_flag=True, help="Exit after the first wake that is not a welcome.")
def wake_listen(
    invocation: Invocation,
    poll_secs: float,
    handler: str | None,
    bundle: str | None,
    namespaces: Sequence[str],
    once: bool,
) -> None:
    """Print a line whenever an agent has mail. A line never holds a title or a payload."""
    from meshnode.client.bundle import Bundle
    from meshnode.client.listener import WakeListener
    from meshnode.runners.workers.wakes import is_stale, must_wait, run_handler

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    who: dict[str, Any] = (
        {"agent_id": invocation.agent_id, "home": invocation.folder, "bundle": Bundle.load(bundle)}
        if bundle
        else invocation.acting()
    )
    listener = WakeListener(**who, poll_s=poll_secs, namespaces=namespaces)
    with listener:
        for number, wake in enumerate(listener):
            invocation.show(wake.to_dict(), _line(wake))
            # Mail that was waiting at the start is work too. After a reconnect it is replayed.
            is_work = wake.reason != "welcome" or (wake.inbox_count and not number)
            is_due = handler and is_work and not must_wait(wake)
            if handler and is_due and (bundle or not is_stale(wake, invocation.ask)):
                run_handler(handler, wake, warn)
            if once and wake.reason != "welcome":
                return


@command()
@click.option("--health", is_flag=True, help="Be admitted to the hub, and get a wake from it.")
@click.option("--posture", is_flag=True, help="Show its limits, modes and counters.")
def wake_hub(invocation: Invocation, health: bool, posture: bool) -> None:
    """Check the wake hub."""
    from meshnode.client.health import probe_hub
    from meshnode.client.requests import report
    from meshnode.wire.v1.api_pb2 import Report

    if health == posture:
        raise click.UsageError("Give --health or --posture. The hub itself runs inside the node.")
    result = invocation.call(report(Report.TOPIC_HUB))
    off = f"The hub is switched off in {invocation.home.config}, so mail arrives by poll."
    if health and not result["enabled"]:
        raise MeshnodeError(f"{off} To have wakes, set `enabled = true` under [hub] and restart.")
    if health:
        took_ms = round(probe_hub(invocation.home) * 1000, 2)
        result = {"healthy": True, "hub_id": result["hub_id"], "round_trip_ms": took_ms}
        invocation.show(result, f"The hub is healthy: admitted and woken in {took_ms} ms.")
        return

    def text() -> None:
        say(f"Hub {result['hub_id']} at {result['socket']}" if result["enabled"] else off)
        for section in ("modes", "limits", "counters") if result["enabled"] else ():
            say(f"{section}: {', '.join(f'{k} {v}' for k, v in result[section].items())}")

    invocation.show(result, text)


def _line(wake: "Wake") -> str:
    if wake.memory_id:
        by = f" by {wake.sender}" if wake.sender else ""
        memory = f"memory {wake.memory_id} in {wake.namespace}"
        return safe_line(f"wake {wake.agent_id} {memory} {wake.change}{by}")
    message = f" {wake.inbox_row_id} from {wake.sender}" if wake.inbox_row_id else ""
    return safe_line(f"{wake.reason} {wake.agent_id}{message} ({wake.inbox_count:,} unread)")
