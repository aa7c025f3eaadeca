"""Background work of the blocking client. The asyncio one has `background_task.py`."""

import atexit
import sys
import threading
from collections.abc import Callable

_PAUSE_S = 0.5
"""Longer than any pause between two attempts to reach a node."""

_running: set["Background"] = set()


@atexit.register
def _wait_for_all() -> None:
    for each in tuple(_running):
        each.wait()


class Background:
    """Runs `work`, which returns when nothing is left to do, in a thread that lives only so long.

    The interpreter's exit waits for it, for `patience_s` at most.
    """

    def __init__(self, work: Callable[[], None], patience_s: float) -> None:
        self._work = work
        self._patience_s = patience_s
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._is_wanted = False
        """Set by `start`, so that work which comes just as `work` returns is not missed."""

    def start(self) -> None:
        with self._lock:
            self._is_wanted = True
            if self not in _running:
                thread = threading.Thread(target=self._run, name="meshnode", daemon=True)
                thread.start()
                self._thread = thread
                _running.add(self)

    def wait(self) -> None:
        """Waits for the work to end, for `patience_s` at most."""
        self._join(self._patience_s)

    def cancel(self) -> None:
        """A call in progress cannot be interrupted, so this only waits for a pause to end."""
        self._join(_PAUSE_S)

    def _join(self, timeout_s: float) -> None:
        # A generator's cleanup calls this, and the garbage collector can run that on any thread,
        # or at exit after the other threads have been stopped.
        thread = self._thread
        if thread and thread is not threading.current_thread() and not sys.is_finalizing():
            thread.join(timeout_s)

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._is_wanted:
                    _running.discard(self)
                    return
                self._is_wanted = False
            self._work()
