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
from meshnode.runners.workers.connection import AgentConnection
from meshnode.runners.workers.events import EventLog
from meshnode.runners.workers.retries import backoff_s
from meshnode.wire.v1.api_pb2 import AgentState, Attend, Request, Response

LEASE_S = 30
RENEW_S = 5.0

TRANSIENT_ERRORS = (UnavailableError, StorageError, OutcomeUnknownError)

_SESSION_PREFIX = "run-"


class WorkerSession:
    def __init__(self, agent: AgentConnection, events: EventLog, token: str) -> None:
        """`token` is that of the post which the worker holds."""
        self._agent = agent
        self._events = events
        self._id_prefix = f"{_SESSION_PREFIX}{token}-"
        self.session_id = self._id_prefix + os.urandom(6).hex()
        self._state = IDLE
        self._held: str | None = None
        self._is_catching_up = False
        self._is_unavailable = False

    def check_no_other_worker(self) -> None:
        """A lock cannot see a worker in another container, or one that uses the other door."""
        notice = attend(self._agent.call, Attend())
        other = notice.session_id or ""
        is_other_worker = other.startswith(_SESSION_PREFIX) and not other.startswith(
            self._id_prefix
        )
        if is_other_worker and notice.state != OFFLINE:
            raise ConflictError(
                f"Another `meshnode run` has {self._agent.agent_id} on this node, and two would"
                f" handle the same mail. Stop that one. If it was killed, try again in {LEASE_S} s."
            )

    @contextmanager
    def online(self) -> Iterator[None]:
        try:
            self.forget_shown()
            yield
        finally:
            self._state = OFFLINE
            with suppress(MeshnodeError):  # then the lease runs out
                self._agent.call(self._state_request())

    @contextmanager
    def active(self) -> Iterator[None]:
        """The next look at the mail reports `idle` again."""
        self._state = ACTIVE
        self.renew()
        yield
        self._state = IDLE

    def forget_shown(self) -> None:
        """All unacked mail is due again, so what a crash has left is replayed."""
        self.call(self._state_request(begins=True))

    def renew(self) -> None:
        """It does not wait for a node that is away, since a pass goes on without one."""
        with suppress(*TRANSIENT_ERRORS):
            self._call_once(self._state_request())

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

    def release_claim(self) -> None:
        with suppress(MeshnodeError):
            asked = Attend(occasion=Attend.OCCASION_WORKER, give_back=True, peek=True)
            self._agent.call(Request(attend=asked))

    def report_delays(self, notice: Notice) -> None:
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
            with suppress(*TRANSIENT_ERRORS):
                return self._call_once(request)
            failures += 1
            time.sleep(min(backoff_s(0.05, failures), 1.0))

    def _attend(self, asked: Attend) -> Notice:
        asked.occasion = Attend.OCCASION_WORKER
        asked.report.CopyFrom(self._state_request().attend.report)
        return notice_of(self.call(Request(attend=asked)))

    def _state_request(self, begins: bool = False) -> Request:
        state = AgentState(
            state=self._state, lease_ms=LEASE_S * 1000, session_id=self.session_id, begins=begins
        )
        return Request(attend=Attend(report=state))

    def _call_once(self, request: Request) -> Response:
        try:
            try:
                response = self._agent.call(request)
            except DeniedError:  # a key that is replaced ends its sessions, and the new one works
                response = self._agent.call(request)
        except TRANSIENT_ERRORS as fault:
            if not self._is_unavailable:
                self._events("unavailable", f"Waiting for the node. {fault}")
            self._is_unavailable = True
            raise
        if self._is_unavailable:
            self._events("available", "The node answers again.")
        self._is_unavailable = False
        return response
