"""The commands that act on new mail or wakes, and `pause` and `resume` for agents' turns."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.commands.mail import format_message
from meshnode.cli.context import CommandContext
from meshnode.cli.lazy import identity, pb, table
from meshnode.cli.options import combined, command, duration_option
from meshnode.cli.output import echo, echo_err, warn
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.model.text import safe_line

if TYPE_CHECKING:
    from meshnode.api.mail import Paused
    from meshnode.client.results import Wake
    from meshnode.runners.workers.connection import AgentConnection

_WATCH_POLL_S = 5.0


@command()
@duration_option(
    "--debounce",
    "debounce_s",
    default="1s",
    help="Start a pass once no mail has come for this long.",
)
@click.option("--batch", default=50, show_default=True, help="The most messages in one pass.")
@click.option(
    "--max-attempts", default=5, show_default=True, help="Then defer the failing message."
)
@duration_option(
    "--backoff",
    "backoff_s",
    default="1s",
    help="The wait before the first retry. It doubles, up to 60s.",
)
@duration_option(
    "--pass-timeout",
    "pass_timeout_s",
    default="1h",
    help="End a pass that takes longer; 0 for no limit.",
)
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
def run(context: CommandContext, words: tuple[str, ...], **options: Any) -> None:
    """Run a command for each batch of an agent's mail.

    Its last argument is a file with the messages, as a JSON array. Exit status 0 acks those that
    it has not deferred. After any other, each message is retried alone, and at last deferred.

    \b
        meshnode run --agent-id ai:bob -- ./work.sh
    """
    from meshnode.runners.workers.run_settings import RunSettings
    from meshnode.runners.workers.worker import Worker

    if not words or not words[0]:
        raise click.UsageError("Give the command of a pass, as in: meshnode run -- ./work.sh")
    settings = RunSettings(words, **options)
    _exit_on_signals()
    agent = _connect(context, context.client_arguments()["agent_id"])
    Worker(agent, settings, context.show, sys.stderr if context.json else None).run()


# Flags after the worker's command belong to that command, even without --.
run.allow_interspersed_args = False


@command()
@click.option("--config", required=True, metavar="FILE", help="TOML, with a table for each agent.")
def supervise(context: CommandContext, config: str) -> None:
    """Keep several agents going, and start offline ones for mail with the policy `wake`.

    \b
        [agents."ci:tests"]
        run = ["./work.sh"]
        [agents."ai:bob"]
        start = "claude -p 'Read your meshnode inbox.'"
    """
    from meshnode.runners.workers import roster
    from meshnode.runners.workers.supervisor import Supervisor

    entries = roster.load(Path(os.path.expanduser(config)))  # noqa: PTH111
    _exit_on_signals()
    agents = [
        (entry, _connect(context, entry.agent_id, entry.env.get("MESHNODE_API_KEY")))
        for entry in entries
    ]
    Supervisor(context.show, echo_err, context.json).serve(agents)


def _connect(
    context: CommandContext, agent_id: str | None, api_key: str | None = None
) -> "AgentConnection":
    from meshnode.runners.workers.connection import AgentConnection

    if context.is_remote:
        return AgentConnection.at(identity.locate(agent_id, None, None, api_key))
    local = identity.Identity.of_agent(agent_id, context.home.path)
    if not local.home.node_key.exists():
        raise identity.no_home(local.home)
    return AgentConnection.at(local)


def _exit_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, lambda *_: sys.exit(0))


@command()
@click.option("--tmux-target", metavar="PANE", help="Print no mail, but nudge the agent there.")
@click.option("--auto-ack", is_flag=True, help="Ack each message once it is printed.")
def watch(context: CommandContext, tmux_target: str | None, auto_ack: bool) -> None:
    """Print an agent's mail when its state allows, or nudge it in tmux while it is idle."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if tmux_target is None:
        _print_mail(context, auto_ack)
    elif auto_ack:
        raise click.UsageError(
            "A nudge holds no mail, so --auto-ack would ack what nobody has read. Give one of them."
        )
    else:
        _nudge(context, tmux_target)


def _print_mail(context: CommandContext, auto_ack: bool) -> None:
    from meshnode.client.listener import WakeListener
    from meshnode.runners.workers.wakes import MailReader

    with (
        WakeListener(**context.client_arguments(), poll_s=_WATCH_POLL_S) as wakes,
        context.client() as client,
    ):
        reader = MailReader(wakes.agent_id, context.send_as_agent)
        echo_err(f"Watching the inbox of {wakes.agent_id}.")
        for wake in wakes:
            with suppress(UnavailableError):  # the listener wakes again when the node is back
                for messages in reader.pages(wake):
                    for message in messages:
                        context.show(message.to_dict(), format_message(message))
                    if auto_ack:
                        client.ack(messages)


def _nudge(context: CommandContext, target: str) -> None:
    from meshnode.runners.workers.events import EventLog
    from meshnode.runners.workers.tmux import Nudger, Pane

    def show(event: dict[str, object], text: str) -> None:
        if context.json:
            context.show(event, text)
        echo_err(text)

    with context.client() as client:
        events = EventLog(show, {"agent_id": client.agent_id})
    Nudger(context.send_as_agent, Pane(target), events).run()


_agent_or_host = combined(
    click.argument("agent", required=False),
    click.option("--host", is_flag=True, help="Every agent here. The default if none is named."),
)


@command()
@_agent_or_host
def pause(context: CommandContext, agent: str | None, host: bool) -> None:
    """Let mail start no turns for an agent, or on this host. It is still stored and readable."""
    result = _set_pause(context, agent, host, resume=False)
    name = result["agent_id"]
    again = context.home.command(f"resume {f'--agent-id {name}' if name else '--host'}")
    context.show(
        result, f"{name or 'This host'} is paused. Work under way is not ended. To go on: {again}"
    )


@command()
@_agent_or_host
def resume(context: CommandContext, agent: str | None, host: bool) -> None:
    """End a pause, and renew the loop guard's budgets."""
    result = _set_pause(context, agent, host, resume=True)
    name, others = result["agent_id"], ", ".join(result["paused_agents"])
    text = f"{name or 'This host'} is resumed, with fresh budgets."
    if result["paused"]:
        text += f" The whole host is still paused: {context.home.command('resume --host')}"
    elif others and not name:
        text += f" These were paused by name, and still are: {others}"
    context.show(result, text)


def _set_pause(context: CommandContext, agent: str | None, host: bool, resume: bool) -> "Paused":
    named = {agent, context.agent_id} - {None}
    if len(named) + host > 1:
        raise click.UsageError("Name one agent, or give --host.")
    name = "" if host else identity.named_agent(next(iter(named), None))
    return context.call(table.PAUSE, pb.Pause(agent_id=name, resume=resume), even_stopped=True)


@command()
@duration_option(
    "--poll-secs",
    default="30",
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
    context: CommandContext,
    poll_secs: float,
    handler: str | None,
    bundle: str | None,
    namespaces: Sequence[str],
    once: bool,
) -> None:
    """Print a line whenever an agent has mail. A line never holds a title or a payload."""
    from meshnode.client.bundle import Bundle
    from meshnode.client.listener import WakeListener
    from meshnode.runners.workers.wakes import is_postponed, is_stale, run_handler

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    who: dict[str, Any] = (
        {"agent_id": context.agent_id, "home": context.folder, "bundle": Bundle.load(bundle)}
        if bundle
        else context.client_arguments()
    )
    with WakeListener(**who, poll_s=poll_secs, namespaces=namespaces) as listener:
        for number, wake in enumerate(listener):
            context.show(wake.to_dict(), _wake_line(wake))
            # Each connection opens with a "welcome" wake. Only the first can run the handler,
            # because after a reconnect the missed wakes follow anyway.
            is_work = wake.reason != "welcome" or (wake.inbox_count and not number)
            is_due = is_work and not is_postponed(wake)
            if handler and is_due and (bundle or not is_stale(wake, context.send_as_agent)):
                run_handler(handler, wake, warn)
            if once and wake.reason != "welcome":
                return


@command()
@click.option("--health", is_flag=True, help="Log in to the hub, and time a wake from it.")
@click.option("--posture", is_flag=True, help="Show its limits, modes and counters.")
def wake_hub(context: CommandContext, health: bool, posture: bool) -> None:
    """Check the wake hub."""
    from meshnode.client.health import probe_hub

    if health == posture:
        raise click.UsageError("Give --health or --posture. The hub itself runs inside the node.")
    result = context.call(table.HUB_STATUS)
    off = f"The hub is switched off in {context.home.config}, so mail arrives by poll."
    if health and not result["enabled"]:
        raise MeshnodeError(f"{off} To have wakes, set `enabled = true` under [hub] and restart.")
    if health:
        took_ms = round(probe_hub(context.home) * 1000, 2)
        probe = {"healthy": True, "hub_id": result["hub_id"], "round_trip_ms": took_ms}
        context.show(probe, f"The hub is healthy: admitted and woken in {took_ms} ms.")
        return

    def text() -> None:
        echo(f"Hub {result['hub_id']} at {result['socket']}" if result["enabled"] else off)
        for name, section in result.items():
            if isinstance(section, dict):
                echo(f"{name}: {', '.join(f'{k} {v}' for k, v in section.items())}")

    context.show(result, text)


def _wake_line(wake: "Wake") -> str:
    if wake.memory_id:
        by = f" by {wake.sender}" if wake.sender else ""
        memory = f"memory {wake.memory_id} in {wake.namespace}"
        return safe_line(f"wake {wake.agent_id} {memory} {wake.change}{by}")
    message = f" {wake.inbox_row_id} from {wake.sender}" if wake.inbox_row_id else ""
    return safe_line(f"{wake.reason} {wake.agent_id}{message} ({wake.inbox_count:,} unread)")
