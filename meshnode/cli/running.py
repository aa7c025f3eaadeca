"""`run` and `supervise`."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.arguments import duration
from meshnode.cli.invocation import F, Invocation, command, tell

if TYPE_CHECKING:
    from meshnode.runners.workers.connection import AgentConnection


def _time_option(flag: str, default: str, text: str) -> Callable[[F], F]:
    name = flag.removeprefix("--").replace("-", "_") + "_s"
    return click.option(
        flag, name, type=duration, default=default, show_default=True, metavar="TIME", help=text
    )


@command()
@_time_option("--debounce", "1s", "Start a pass once no mail has come for this long.")
@click.option("--batch", default=50, show_default=True, help="The most messages in one pass.")
@click.option("--max-attempts", default=5, show_default=True, help="Then a message is deferred.")
@_time_option("--backoff", "1s", "The wait before the first retry. It doubles, up to 60s.")
@_time_option("--pass-timeout", "1h", "End a pass that takes longer; 0 for no limit.")
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
def run(invocation: Invocation, words: tuple[str, ...], **options: Any) -> None:
    """Run a command for each batch of an agent's mail.

    Its last argument is a file with the messages, as a JSON array. Exit status 0 acks those that
    it has not deferred. After any other, each message is retried alone, and at last deferred.

    \b
        meshnode run --agent-id ai:bob -- ./work.sh
    """
    from meshnode.runners.workers.run_settings import RunSettings
    from meshnode.runners.workers.worker import run_worker

    if not words or not words[0]:
        raise click.UsageError("Give the command of a pass, as in: meshnode run -- ./work.sh")
    settings = RunSettings(words, **options)
    _unwind_on_signals()
    agent = _connect(invocation, invocation.acting()["agent_id"])
    run_worker(agent, settings, invocation.show, sys.stderr if invocation.json else None)


# What follows the command's name is the command's, even without --.
run.allow_interspersed_args = False


@command()
@click.option("--config", required=True, metavar="FILE", help="TOML, with a table for each agent.")
def supervise(invocation: Invocation, config: str) -> None:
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
    _unwind_on_signals()
    agents = [
        (entry, _connect(invocation, entry.agent_id, entry.env.get("MESHNODE_API_KEY")))
        for entry in entries
    ]
    Supervisor(invocation.show, tell, invocation.json).serve(agents)


def _connect(
    invocation: Invocation, agent_id: str | None, api_key: str | None = None
) -> "AgentConnection":
    from meshnode.client.identity import Identity, locate, no_home
    from meshnode.runners.workers.connection import AgentConnection

    if invocation.is_remote:
        return AgentConnection.at(locate(agent_id, None, None, api_key))
    identity = Identity.of_agent(agent_id, invocation.home.path)
    if not identity.home.node_key.exists():
        raise no_home(identity.home)
    return AgentConnection.at(identity)


def _unwind_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: sys.exit(0))
