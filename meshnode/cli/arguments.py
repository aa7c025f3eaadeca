"""Values as people type, paste and pipe them."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.globs import split_list
from meshnode.model.times import parse_duration

if TYPE_CHECKING:
    from meshnode.wire.v1.api_pb2 import ScopeChange

F = TypeVar("F", bound=Callable[..., Any])

_PASTED_BYTES = 128 * 1024
_PATH = r".{0,200}[./].{1,60}"  # a card or a token has neither a dot nor a slash
_SCOPE_HELP = {
    "senders": "Agents that it may speak for: ai:alice,ci:*",
    "namespaces": "Namespaces that it may write: ** or team/**",
    "mail_to": "Agents that it may send mail to.",
    "read": "Namespaces that it may store and read; ** includes all inboxes.",
}


def duration(value: str | float) -> float:
    """A click type: seconds."""
    try:
        return parse_duration(str(value))
    except InvalidError as fault:
        raise click.BadParameter(str(fault)) from None


def scope_options(required: Sequence[str] = ()) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name, text in reversed(_SCOPE_HELP.items()):
            flag = "--" + name.replace("_", "-")
            option = click.option(
                flag, multiple=True, metavar="GLOBS", required=name in required, help=text
            )
            function = option(function)
        return function

    return decorate


def scope_change(lists: dict[str, Sequence[str]]) -> "ScopeChange":
    """A flag that is given replaces its list, even with an empty one.

    Wildcards are checked here too, since the node may still run an older version. Only the node can
    judge a whole name, which may be in use.
    """
    from meshnode.trust.scope import check_given_list
    from meshnode.wire.v1.api_pb2 import Globs, ScopeChange

    given = {name: split_list(map(text_of, items)) for name, items in lists.items() if items}
    for name, globs in given.items():
        check_given_list(name, [glob for glob in globs if "*" in glob])
    return ScopeChange(**{name: Globs(globs=globs) for name, globs in given.items()})


def text_of(argument: str) -> str:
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


def pasted(kind: str, words: Sequence[str]) -> str:
    """A card or a token: the text itself, even if the shell split it, or a file, or `-`."""
    from meshnode.trust.armor import prefix, tidy

    text = " ".join(words)
    if text == "-":
        source, data = "Standard input", read_stdin(_PASTED_BYTES)
    elif not tidy(text).startswith(prefix(kind)) and _is_file(text):
        with Path(text).expanduser().open("rb") as file:
            source, data = text, file.read(_PASTED_BYTES)
    elif prefix(kind) not in tidy(text) and len(words) == 1 and re.fullmatch(_PATH, text):
        raise InvalidError(f"There is no file {excerpt(text)}. Give the {kind}, its file, or -.")
    else:
        return text_of(text)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidError(
            f"{source} is not UTF-8 text, so it holds no {kind}. Save it as UTF-8."
        ) from None


def _is_file(text: str) -> bool:
    try:
        return Path(text).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def choice(names: Iterable[str]) -> click.Choice[str]:
    return click.Choice(list(names), case_sensitive=False)
