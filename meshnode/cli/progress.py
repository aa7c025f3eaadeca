"""News of a long command, on stderr."""

import time

from meshnode.cli.invocation import tell

EVERY_S = 1.0


class Progress:
    def __init__(self) -> None:
        self._due = 0.0

    def tell(self, text: str) -> None:
        """The first line, and then about one a second."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + EVERY_S
            tell(text)
