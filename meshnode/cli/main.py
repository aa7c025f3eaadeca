"""The entry point: finds the command, and turns every failure into a message and a status."""

import atexit
import gc
import io
import os
import signal
import sys
from importlib import import_module

import click

from meshnode import __version__
from meshnode.cli.invocation import Invocation, common_options, tell
from meshnode.model.errors import MeshnodeError, excerpt

_COMMANDS = {
    "demo": "lab",
    "init": "node",
    "serve": "node",
    "up": "node",
    "down": "node",
    "service": "service",
    "status": "status",
    "doctor": "doctor",
    "console": "console",
    "peer": "peers",
    "join": "fleet",
    "quorum": "quorum",
    "agents": "agents",
    "identity": "agents",
    "notify": "mail",
    "inbox": "mail",
    "ack": "mail",
    "ask": "conversations",
    "threads": "conversations",
    "trace": "trace",
    "memory": "memory",
    "interest": "interests",
    "run": "running",
    "supervise": "running",
    "watch": "watching",
    "pause": "guard",
    "resume": "guard",
    "mcp": "mcp",
    "install": "installing",
    "uninstall": "installing",
    "hook": "installing",
    "wake-listen": "wakes",
    "wake-hub": "wakes",
    "verify": "care",
    "rebuild": "care",
    "backup": "care",
    "restore": "care",
    "bench": "lab",
    "gate": "gate",
    "completion": "completion",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"meshnode.cli.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Click suggests only among the commands that are loaded."""
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

            if near := difflib.get_close_matches(args[0], _COMMANDS, 1):
                ctx.fail(f"No such command {excerpt(args[0])}. Did you mean {near[0]!r}?")
        return super().resolve_command(ctx, args)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="meshnode")
@common_options
def meshnode() -> None:
    """Durable mail, wakes and shared memory for AI agents. To see it work: meshnode demo

    Exit status: 0 done; 1 refused or failed; 2 usage; 3 stored and replicating, but quorum was not
    met, so do not resend.
    """


def main() -> None:
    # A command's objects are mostly modules, so collecting on the way in and out only takes time.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    invocation = Invocation()
    try:
        sys.exit(meshnode.main(prog_name="meshnode", obj=invocation, standalone_mode=False))
    except click.ClickException as mistake:
        usage = io.StringIO()
        mistake.show(usage)
        tell(usage.getvalue().rstrip())
        sys.exit(mistake.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except OSError as fault:
        where = f"{os.fsdecode(fault.filename)}: " if fault.filename else ""
        remedy = "Check the path, its permissions and the disk's space."
        invocation.fail(MeshnodeError(f"{where}{fault.strerror or fault}. {remedy}"))
    except MemoryError:
        remedy = "Give less input, or raise `ulimit -v`."
        invocation.fail(MeshnodeError(f"There is not enough memory. {remedy}"))
    except MeshnodeError as error:
        invocation.fail(error)
