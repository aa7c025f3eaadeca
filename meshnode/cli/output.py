"""Text output for people. Control characters are escaped, since much of it comes from others."""

import sys
import textwrap
import time
from collections.abc import Iterable, Mapping, Sequence

from meshnode.model.text import safe_block, safe_line

_UNLIMITED_WIDTH = 10_000
_PROGRESS_EVERY_S = 1.0


def echo(text: str) -> None:
    print(safe_block(text), flush=True)


def echo_err(text: str) -> None:
    """Prints to stderr, which reaches the person even when a program reads stdout."""
    print(safe_block(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    echo_err(f"warning: {text}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints the cells as plain text, and never cuts or wraps one, so that ids can be copied."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, no_wrap=True)
    for row in rows:
        table.add_row(*(Text("-" if cell in (None, "") else safe_line(str(cell))) for cell in row))
    console = Console(width=_UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    sys.stdout.writelines(line.rstrip() + "\n" for line in capture.get().splitlines())
    sys.stdout.flush()


def format_item(heading: str, fields: Mapping[str, object], body: str) -> str:
    """A message or a memory. The body is indented, so that it cannot imitate another's heading."""
    lines = [heading, *(f"  {name}: {value}" for name, value in fields.items() if value)]
    indented = textwrap.indent(body.replace("\r\n", "\n").rstrip("\n"), "    ")
    return "\n".join((*map(safe_line, lines), indented, ""))


class Progress:
    def __init__(self) -> None:
        self._due = 0.0

    def report(self, text: str) -> None:
        """Prints the first line at once, and after that at most one a second."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PROGRESS_EVERY_S
            echo_err(text)
