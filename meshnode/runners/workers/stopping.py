"""The one stop that all threads of the supervisor obey."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StoppedError(Exception):
    """Unwinds a job's thread."""


class Stop:
    """A job that only waits for the node is abandoned. One that has a child is waited for."""

    def __init__(self) -> None:
        self.descriptor, self._writer = os.pipe()
        """Readable once the stop has come."""
        self._changed = threading.Condition()
        self._has_come = False
        self._busy = 0

    def sleep(self, seconds: float = 0.0) -> None:
        """Raises StoppedError."""
        with self._changed:
            if self._changed.wait_for(lambda: self._has_come, min(seconds, threading.TIMEOUT_MAX)):
                raise StoppedError

    @contextmanager
    def held_off(self) -> Iterator[None]:
        """The supervisor does not exit before this block is left. Raises StoppedError."""
        with self._changed:
            self.sleep()
            self._busy += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    def carry_out(self) -> None:
        with self._changed:
            self._has_come = True
            os.close(self._writer)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._busy)
