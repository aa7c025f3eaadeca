"""A worker's session at its node: a state that is kept alive, and calls that outlast a restart."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from meshnode.client.attending import Notice, attend, notice_of
from meshnode.model.errors import (
    ConflictError,
    DeniedError,
    MeshnodeError,
    OutcomeUnknownError,
    StorageError,
    UnavailableError,
)
from meshnode.model.routing import ACTIVE, IDLE, OFFLINE
from meshnode.runners.workers.events import Events
from meshnode.runners.workers.retries import backoff_s
from meshnode.runners.workers.stations import Station
from meshnode.wire.v1.api_pb2 import AgentState, Attend, Request, Response

LEASE_S = 30
RENEW_S = 5.0

PASSING_FAULTS = (UnavailableError, StorageError, OutcomeUnknownError)

_SESSION_PREFIX = "run-"


class Shift:
    def __init__(self, station: Station, events: Events, token: str) -> None:
        """`token` is that of the post which the worker holds."""
        self._station = station
        self._events = events
        self._lineage = f"{_SESSION_PREFIX}{token}-"
        self.session_id = self._lineage + os.urandom(6).hex()
        self._state = IDLE
        self._held: str | None = None
        self._is_catching_up = False
        self._is_away = False

    def check_vacant(self) -> None:
        """A lock cannot see a worker in another container, or one that uses the other door."""
        notice = attend(self._station.call, Attend())
        other = notice.session_id or ""
        is_rival = other.startswith(_SESSION_PREFIX) and not other.startswith(self._lineage)
        if is_rival and notice.state != OFFLINE:
            raise ConflictError(
                f"Another `meshnode run` has {self._station.agent_id} on this node, and two would"
                f" handle the same mail. Stop that one. If it was killed, try again in {LEASE_S} s."
            )

    @contextmanager
    def begun(self) -> Iterator[None]:
        try:
            self.forget_shown()
            yield
        finally:
            self._state = OFFLINE
            with suppress(MeshnodeError):  # then the lease runs out
                self._station.call(self._report())

    @contextmanager
    def active(self) -> Iterator[None]:
        """The next look at the mail reports `idle` again."""
        self._state = ACTIVE
        self.renew()
        yield
        self._state = IDLE

    def forget_shown(self) -> None:
        """All unacked mail is due again, so what a crash has left is replayed."""
        self.call(self._report(begins=True))

    def renew(self) -> None:
        """It does not wait for a node that is away, since a pass goes on without one."""
        with suppress(*PASSING_FAULTS):
            self._try(self._report())

    def peek(self, wait_s: float = 0.0, *, urgent_only: bool = False) -> Notice:
        deadline = time.monotonic() + wait_s
        while True:
            left_s = max(deadline - time.monotonic(), 0)
            wait_ms = math.ceil(min(left_s, RENEW_S) * 1000)
            notice = self._attend(Attend(peek=True, urgent_only=urgent_only, wait_ms=wait_ms))
            if notice.due or left_s <= RENEW_S:
                return notice

    def claim(self) -> Notice:
        """If mail is due, this spends a turn."""
        return self._attend(Attend())

    def give_back(self) -> None:
        with suppress(MeshnodeError):
            asked = Attend(occasion=Attend.OCCASION_WORKER, give_back=True, peek=True)
            self._station.call(Request(attend=asked))

    def note_held(self, notice: Notice) -> None:
        if notice.held and not self._held:
            self._events("held", notice.held)
        self._held = notice.held
        if notice.catching_up and not self._is_catching_up:
            self._events("waiting", notice.catching_up)
        self._is_catching_up = bool(notice.catching_up)

    def call(self, request: Request) -> Response:
        """Until the node answers. Every call of a worker is safe to repeat."""
        failures = 0
        while True:
            with suppress(*PASSING_FAULTS):
                return self._try(request)
            failures += 1
            time.sleep(min(backoff_s(0.05, failures), 1.0))

    def _attend(self, asked: Attend) -> Notice:
        asked.occasion = Attend.OCCASION_WORKER
        asked.report.CopyFrom(self._report().attend.report)
        return notice_of(self.call(Request(attend=asked)))

    def _report(self, begins: bool = False) -> Request:
        state = AgentState(
            state=self._state, lease_ms=LEASE_S * 1000, session_id=self.session_id, begins=begins
        )
        return Request(attend=Attend(report=state))

    def _try(self, request: Request) -> Response:
        try:
            try:
                response = self._station.call(request)
            except DeniedError:  # a key that is replaced ends its sessions, and the new one works
                response = self._station.call(request)
        except PASSING_FAULTS as fault:
            if not self._is_away:
                self._events("unavailable", f"Waiting for the node. {fault}")
            self._is_away = True
            raise
        if self._is_away:
            self._events("available", "The node answers again.")
        self._is_away = False
        return response
