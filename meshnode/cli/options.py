"""Values as people type, paste and pipe them."""

import copy
import sys
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar

import click

from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.times import parse_duration

F = TypeVar("F", bound=Callable[..., Any])


def duration(value: str | float) -> float:
    """A click type: seconds."""
    try:
        return parse_duration(str(value))
    except InvalidError as fault:
        raise click.BadParameter(str(fault)) from None


def mark_invalid_utf8(argument: str) -> str:
    """Bytes that were not UTF-8 become marks that no name or pattern accepts."""
    return argument.encode(errors="backslashreplace").decode().replace("\\udc", " \\x")


def stdin() -> IO[bytes]:
    if sys.stdin is None:
        raise InvalidError("Standard input is closed. Pipe the text in, or give it in place of -.")
    return sys.stdin.buffer


def read_stdin(most_bytes: int) -> bytes:
    return stdin().read(most_bytes)


def read_text(what: str, check_size: Callable[[int], None]) -> str:
    """A payload or a content, exactly as it is piped in."""
    from meshnode.client.requests import not_text

    data = read_stdin(limits.PAYLOAD_BYTES + 1)
    check_size(len(data))
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise not_text(what) from None


def choice(names: Iterable[str]) -> click.Choice[str]:
    return click.Choice(list(names), case_sensitive=False)


def common_options(function: F) -> F:
    """They work before and after a command's name."""

    def keep(ctx: click.Context, option: click.Parameter, values: tuple[object, ...]) -> None:
        for value in values:
            if getattr(ctx.obj, str(option.name)) not in (None, False, value):
                raise _repeated(ctx, option)
            setattr(ctx.obj, str(option.name), value)

    shared: dict[str, Any] = {
        "callback": keep,
        "expose_value": False,
        "is_eager": True,
        "multiple": True,
    }
    for option in (
        click.option("--json", is_flag=True, help="Print JSON, and only that.", **shared),
        click.option("--agent-id", metavar="ID", help="Who acts. [MESHNODE_AGENT]", **shared),
        click.option(
            "--home", "folder", metavar="DIR", help="The node's folder. [MESHNODE_HOME]", **shared
        ),
    ):
        function = option(function)
    return function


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
    """It quotes no value, since one may be a secret."""
    flags = "/".join((*option.opts, *option.secondary_opts))
    return click.UsageError(
        f"{flags} was given different values, and takes only one. Nothing was done. Give it once.",
        ctx,
    )


def command(
    group: click.Group | None = None, name: str | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """A command whose function takes the Invocation first."""

    def decorate(function: Callable[..., None]) -> click.Command:
        made = common_options(click.command(name, _Command)(click.pass_obj(function)))
        if group:
            group.add_command(made)
        return made

    return decorate


def quorum_options(timeout: str = "2s") -> Callable[[F], F]:
    quorum = click.option(
        "--quorum", type=int, metavar="W", help="[default: MESHNODE_QUORUM, or the node's]"
    )
    patience = click.option(
        "--timeout",
        "timeout_s",
        type=duration,
        default=timeout,
        show_default=True,
        metavar="TIME",
        help="How long to wait for the quorum.",
    )
    return lambda function: quorum(patience(function))
