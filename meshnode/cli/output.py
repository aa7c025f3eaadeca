"""Printing for people."""

import sys
import time
from collections.abc import Iterable, Sequence

from meshnode.model.text import safe_block, safe_line

_UNLIMITED_WIDTH = 10_000
_PROGRESS_EVERY_S = 1.0


def echo(text: str) -> None:
    print(safe_block(text), flush=True)


def echo_err(text: str) -> None:
    """For the person, even when stdout is for a program."""
    print(safe_block(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    echo_err(f"warning: {text}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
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


class Progress:
    def __init__(self) -> None:
        self._due = 0.0

    def report(self, text: str) -> None:
        """The first line, and then about one a second."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PROGRESS_EVERY_S
            echo_err(text)
