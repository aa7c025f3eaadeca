"""Keeps one `meshnode` command going as a child of the supervisor, and passes on what it says."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from meshnode.model import limits
from meshnode.runners.workers.events import Events
from meshnode.runners.workers.retries import backoff_s
from meshnode.runners.workers.stopping import Stop
from meshnode.runners.workers.warded import GRACE_S, UnrunnableError, Warded

FIRST_BACKOFF_S = 1.0
STEADY_S = 60.0
"""A child that has lived this long starts its backoff anew."""

_LINE_BYTES = 8 * limits.MIB  # a message in JSON, if every character is escaped
_DRAIN_S = 1.0
"""Not for ever: a process that the child has left behind keeps the pipes open."""


class Keeper:
    def __init__(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        events: Events,
        stop: Stop,
        tell: Callable[[str], None],
    ) -> None:
        """`tell` takes the child's stderr, line by line."""
        self._command = [sys.executable, "-P", "-m", "meshnode", *words]
        self._is_json = words[0] == "--json"
        self._environment = environment
        self._folder = folder
        self._events = events
        self._stop = stop
        self._tell = tell
        self._hurried = threading.Event()
        self.is_resting = False

    def serve(self) -> None:
        failures = 0
        while True:
            began, status = time.monotonic(), None
            try:
                with self._stop.held_off():
                    status, text = self._run_once()
            except UnrunnableError as fault:
                text = str(fault)
            failures = 1 if time.monotonic() - began >= STEADY_S else failures + 1
            rest_s = backoff_s(FIRST_BACKOFF_S, failures)
            text = f"{text} Restarting in {rest_s:g} s."
            self._events("exited", text, status=status, retry_in_s=rest_s)
            self._rest(rest_s)

    def hurry(self) -> None:
        """What the child lacked may be there now, so the next restart does not wait."""
        self._hurried.set()

    def _rest(self, seconds: float) -> None:
        """A stop need not end it, since the supervisor does not wait for a job that rests."""
        self.is_resting = True
        self._hurried.wait(seconds)
        self._hurried.clear()
        self.is_resting = False

    def _run_once(self) -> tuple[int | None, str]:
        child = Warded(
            self._command,
            self._environment,
            folder=self._folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            grace_s=2 * GRACE_S,  # so that it has the time to end its own child
        )
        relays = [
            threading.Thread(target=_relay, args=pair, daemon=True)
            for pair in ((child.stdout, self._pass_on), (child.stderr, self._tell))
        ]
        try:
            with child:
                self._events("started", f"Started (pid {child.pid}).", pid=child.pid)
                for relay in relays:
                    relay.start()
                ending = child.wait(stop=self._stop.descriptor)
        finally:
            for relay in filter(threading.Thread.is_alive, relays):
                relay.join(_DRAIN_S)
        self._stop.sleep()
        return ending.status if ending else None, f"It {ending}."

    def _pass_on(self, line: str) -> None:
        fields = {"text": line}
        if self._is_json:
            with suppress(ValueError, TypeError):
                fields = dict(json.loads(line))
        kind = "error" if "error" in fields else "output"
        self._events.show({"event": kind, **fields, **self._events.subject}, line)


def _relay(pipe: IO[bytes], take: Callable[[str], None]) -> None:
    with pipe:
        while line := pipe.readline(_LINE_BYTES):
            take(line.decode(errors="backslashreplace").rstrip("\r\n"))
