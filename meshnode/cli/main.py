"""The root command. It loads only the command that is asked for, and reports any failure."""

import atexit
import gc
import io
import os
import signal
import sys
from importlib import import_module

import click

from meshnode import __version__
from meshnode.cli import COMPLETION_VARIABLE
from meshnode.cli.context import CommandContext
from meshnode.cli.options import common_options
from meshnode.cli.output import echo_err
from meshnode.model.errors import MeshnodeError, excerpt

_MODULES = (
    ("lab", "demo"),
    ("node", "init serve up down service"),
    ("status", "status doctor console"),
    ("peers", "peer join quorum"),
    ("agents", "agents identity"),
    ("mail", "notify inbox ack ask threads trace"),
    ("memory", "memory interest"),
    ("workers", "run supervise watch pause resume"),
    ("install", "mcp install uninstall hook"),
    ("workers", "wake-listen wake-hub"),
    ("maintenance", "verify rebuild backup restore"),
    ("lab", "bench"),
    ("gate", "gate"),
    ("completion", "completion"),
)
"""The modules in commands/ and the top-level commands of each, in the order of --help."""
_COMMANDS = {name: module for module, names in _MODULES for name in names.split()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"meshnode.cli.commands.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Suggests a close name for a typo. Click would consider only commands that are loaded."""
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
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        from meshnode.cli.commands.completion import answer

        answer(meshnode, instruction)
        return
    # A command is short-lived and allocates mostly modules, so collecting garbage only costs time.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    context = CommandContext()
    try:
        sys.exit(meshnode.main(prog_name="meshnode", obj=context, standalone_mode=False))
    except click.ClickException as mistake:
        usage = io.StringIO()
        mistake.show(usage)
        echo_err(usage.getvalue().rstrip())
        sys.exit(mistake.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except OSError as fault:
        where = f"{os.fsdecode(fault.filename)}: " if fault.filename else ""
        remedy = "Check the path, its permissions and the disk's space."
        context.fail(MeshnodeError(f"{where}{fault.strerror or fault}. {remedy}"))
    except MemoryError:
        remedy = "Give less input, or raise `ulimit -v`."
        context.fail(MeshnodeError(f"There is not enough memory. {remedy}"))
    except MeshnodeError as error:
        context.fail(error)
