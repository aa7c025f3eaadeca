"""Wakes an idle agent that has no other way in, by typing into its tmux pane."""

import time
from collections.abc import Callable
from contextlib import suppress

from meshnode.client.attending import Notice, attend
from meshnode.model.errors import UnavailableError
from meshnode.model.routing import IDLE
from meshnode.model.text import counted
from meshnode.runners.workers.events import Events
from meshnode.runners.workers.tmux import Pane, TmuxError
from meshnode.wire.v1.api_pb2 import Attend, Request, Response

LOOK_S = 2.0
"""How often the pane is looked at. While it cannot be nudged, the agent does not count as idle."""
BEFORE_ENTER_S = 0.3
"""A return that comes with the text is taken for part of a paste."""
ANSWER_S = 60.0
"""For this long, a nudge that the agent has not acted on speaks for further mail too."""


class Nudger:
    def __init__(self, call: Callable[[Request], Response], pane: Pane, events: Events) -> None:
        self._call = call
        self._pane = pane
        self._events = events
        self._last_cause: str | None = None
        self._patient_until = 0.0

    def run(self) -> None:
        """For ever. A node that is stopped at the start is an error; later it is waited for."""
        self._ask(Attend())
        self._events("watching", f"Nudging {self._pane.target} when mail comes for an idle agent.")
        while True:
            try:
                cause = self._step()
            except UnavailableError as fault:
                cause = str(fault)
            if cause:
                self._wait_because(cause)
                time.sleep(LOOK_S / 4)

    def _step(self) -> str | None:
        if cause := self._hindrance():
            return cause
        notice = self._ask(Attend(occasion=Attend.OCCASION_IDLE, peek=True), LOOK_S)
        if not notice.due:
            busy = notice.unshown_count and notice.state != IDLE
            self._wait_because(notice.held or ("The agent is not idle." if busy else None))
            return None
        if notice.unanswered and time.monotonic() < self._patient_until:
            return "The agent has yet to act on the last nudge."
        if cause := self._hindrance():
            return cause
        notice = self._ask(Attend(occasion=Attend.OCCASION_IDLE))
        if notice.due and (cause := self._nudge()):
            with suppress(UnavailableError):  # a node that has restarted knows of no claim
                self._ask(Attend(occasion=Attend.OCCASION_IDLE, give_back=True))
            return cause
        if notice.due:
            self._last_cause, self._patient_until = None, time.monotonic() + ANSWER_S
            waiting = counted(notice.unshown_count, "message")
            self._events("nudged", f"Nudged for {waiting}.", count=notice.unshown_count)
        return None

    def _nudge(self) -> str | None:
        try:
            self._pane.type_nudge()
            time.sleep(BEFORE_ENTER_S)
            # Enter would answer a permission prompt that has opened meanwhile.
            if cause := self._hindrance():
                return cause
            if self._ask(Attend()).state != IDLE:
                return "The agent became busy, so the line was typed but not sent."
            self._pane.press_enter()
        except TmuxError as refusal:
            return f"tmux failed: {refusal}."
        return None

    def _hindrance(self) -> str | None:
        try:
            cause = self._pane.hindrance()
        except TmuxError as refusal:
            cause = str(refusal)
        return cause and f"Nothing is typed into {self._pane.target}: {cause}."

    def _wait_because(self, cause: str | None) -> None:
        if cause and cause != self._last_cause:
            self._events("waiting", f"{cause} Mail stays pending.")
        self._last_cause = cause

    def _ask(self, asked: Attend, wait_s: float = 0.0) -> Notice:
        return attend(self._call, asked, wait_s)
