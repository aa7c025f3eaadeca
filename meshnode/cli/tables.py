"""Tables for people. Cells are plain text, never markup, and ids are never cut or wrapped."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from meshnode.model.text import safe_line

_UNLIMITED = 10_000


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, no_wrap=True)
    for row in rows:
        table.add_row(*(Text("-" if cell in (None, "") else safe_line(str(cell))) for cell in row))
    console = Console(width=_UNLIMITED)
    with console.capture() as capture:
        console.print(table)
    sys.stdout.writelines(line.rstrip() + "\n" for line in capture.get().splitlines())
    sys.stdout.flush()
