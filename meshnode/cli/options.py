"""The decorators that define commands, and the options and argument types that they share."""

import copy
import sys
from collections.abc import Callable, Iterable
from functools import reduce
from typing import IO, Any, TypeVar

import click

from meshnode.cli.lazy import requests
from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.times import parse_duration

F = TypeVar("F", bound=Callable[..., Any])


def duration(value: str | float) -> float:
    """Parses a flag's value, such as 15m, into seconds."""
    try:
        return parse_duration(str(value))
    except InvalidError as fault:
        raise click.BadParameter(str(fault)) from None


def mark_invalid_utf8(argument: str) -> str:
    """Escapes each non-UTF-8 byte. A space goes before it, so that no name or pattern is valid."""
    return argument.encode(errors="backslashreplace").decode().replace("\\udc", " \\x")


def stdin() -> IO[bytes]:
    if sys.stdin is None:
        raise InvalidError("Standard input is closed. Pipe the text in, or give it in place of -.")
    return sys.stdin.buffer


def text_or_stdin(value: str, what: str, check_size: Callable[[int], None]) -> str:
    """Returns the value or, if it is `-`, standard input exactly as it is piped in."""
    if value != "-":
        return value
    data = stdin().read(limits.PAYLOAD_BYTES + 1)
    check_size(len(data))
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise requests.not_text(what) from None


def choice(names: Iterable[str]) -> click.Choice[str]:
    return click.Choice(list(names), case_sensitive=False)


def combined(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Makes one decorator of several options, which --help lists in this order."""
    return lambda function: reduce(lambda inner, option: option(inner), reversed(options), function)


def duration_option(*names: str, default: str | None = None, **more: Any) -> Callable[[F], F]:
    more.setdefault("metavar", "TIME")
    return click.option(*names, type=duration, default=default, show_default=True, **more)


def quorum_options(timeout: str = "2s") -> Callable[[F], F]:
    text = "How long to wait for the quorum."
    timeout_option = duration_option("--timeout", "timeout_s", default=timeout, help=text)
    return combined(quorum_option, timeout_option)


def _common_option(*names: str, **more: Any) -> Callable[[F], F]:
    """An option that is stored in the CommandContext, so it works before or after a command."""

    def store(ctx: click.Context, option: click.Parameter, values: tuple[object, ...]) -> None:
        for value in values:
            if getattr(ctx.obj, str(option.name)) not in (None, False, value):
                raise _repeated(ctx, option)
            setattr(ctx.obj, str(option.name), value)

    return click.option(
        *names, callback=store, expose_value=False, is_eager=True, multiple=True, **more
    )


common_options = combined(
    _common_option("--home", "folder", metavar="DIR", help="The node's folder. [MESHNODE_HOME]"),
    _common_option("--agent-id", metavar="ID", help="Who acts. [MESHNODE_AGENT]"),
    _common_option("--json", is_flag=True, help="Print JSON, and only that."),
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
quorum_option = click.option(
    "--quorum", type=int, metavar="W", help="[default: MESHNODE_QUORUM, or the node's]"
)
paging_options = combined(
    click.option("--limit", type=int, default=50, show_default=True),
    click.option("--after", metavar="CURSOR", help="Go on from an earlier page."),
)


def group(function: Callable[[], None]) -> click.Group:
    return click.group()(common_options(function))


def command(
    parent: click.Group | None = None, name: str | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command of a function whose first argument is the CommandContext.

    The command is added to `parent`. A top-level command has none, and must be listed in `main.py`.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        made = common_options(click.command(name, _Command)(click.pass_obj(function)))
        if parent:
            parent.add_command(made)
        return made

    return decorate


class _Command(click.Command):
    """Refuses a flag that takes one value and is given several. Click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        rest = super().parse_args(ctx, args)
        parameters = [copy.copy(each) for each in self.get_params(ctx)]
        single = [p for p in parameters if isinstance(p, click.Option) and not p.multiple]
        for option in single:
            option.multiple = True
        collector = click.Command(self.name, params=parameters, add_help_option=False)
        given, _, _ = collector.make_parser(ctx).parse_args(words)
        for option in single:
            if len(set(given.get(str(option.name), ()))) > 1 and not ctx.resilient_parsing:
                raise _repeated(ctx, option)
        return rest


def _repeated(ctx: click.Context, option: click.Parameter) -> click.UsageError:
    """The error quotes neither value, since one may be a secret."""
    flags = "/".join((*option.opts, *option.secondary_opts))
    return click.UsageError(
        f"{flags} was given different values, and takes only one. Nothing was done. Give it once.",
        ctx,
    )
