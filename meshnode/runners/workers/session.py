"""A worker's session at its node: it reports the agent's state, and outlasts a node's restart.

Mail is "due" when the node wants the worker to run its command on it now. Such a run is a pass.
"""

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
"""The node believes the reported state for this long. It is renewed every RENEW_S."""
RENEW_S = 5.0
TRANSIENT_ERRORS = (UnavailableError, StorageError, OutcomeUnknownError)

_SESSION_PREFIX = "run-"


class WorkerSession:
    def __init__(self, agent: AgentConnection, events: EventLog) -> None:
        self._agent = agent
        self._events = events
        self.session_id = ""
        self._state = IDLE
        self._loop_guard_reason: str | None = None
        self._is_catching_up = False
        self._is_unavailable = False

    def choose_id(self, lock_token: str) -> None:
        """Names this session, and raises ConflictError if another worker has the agent online.

        The job lock does not cover a worker in another container, or one on HTTP while this one is
        on the socket. A session id with our lock's token is that of an earlier, dead worker.
        """
        own_prefix = f"{_SESSION_PREFIX}{lock_token}-"
        self.session_id = own_prefix + os.urandom(6).hex()
        notice = attend(self._agent.call, Attend())
        other = notice.session_id or ""
        is_other_worker = other.startswith(_SESSION_PREFIX) and not other.startswith(own_prefix)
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
            with suppress(MeshnodeError):  # if this fails, the state's lease lapses soon
                self._agent.call(self._state_request())

    @contextmanager
    def active(self) -> Iterator[None]:
        """Reports the agent as active. After the block, the next `peek` reports it idle again."""
        self._state = ACTIVE
        self.renew()
        yield
        self._state = IDLE

    def forget_shown(self) -> None:
        """Makes all unacked mail due again, so that mail which a crash interrupted is replayed."""
        self.call(self._state_request(begins=True))

    def renew(self) -> None:
        """Renews the state's lease. It tries only once, since a pass goes on without the node."""
        with suppress(*TRANSIENT_ERRORS):
            self._call_once(self._state_request())

    def peek(self, wait_s: float = 0.0, *, urgent_only: bool = False) -> Notice:
        """Waits up to `wait_s` for mail to be due, without claiming it."""
        deadline = time.monotonic() + wait_s
        while True:
            left_s = max(deadline - time.monotonic(), 0)
            wait_ms = math.ceil(min(left_s, RENEW_S) * 1000)
            notice = self._attend(Attend(peek=True, urgent_only=urgent_only, wait_ms=wait_ms))
            if notice.due or left_s <= RENEW_S:
                return notice

    def claim(self) -> Notice:
        """Takes on any due mail, which spends one of the turns that the loop guard allows."""
        return self._attend(Attend())

    def release_claim(self) -> None:
        """Refunds the turn that `claim` spent, when no pass was run after all."""
        with suppress(MeshnodeError):
            request = Attend(occasion=Attend.OCCASION_WORKER, give_back=True, peek=True)
            self._agent.call(Request(attend=request))

    def report_delays(self, notice: Notice) -> None:
        if notice.held and not self._loop_guard_reason:
            self._events("held", notice.held)
        self._loop_guard_reason = notice.held
        if notice.catching_up and not self._is_catching_up:
            self._events("waiting", notice.catching_up)
        self._is_catching_up = bool(notice.catching_up)

    def call(self, request: Request) -> Response:
        """Retries until the node answers. Every call that a worker makes is safe to repeat."""
        failures = 0
        while True:
            with suppress(*TRANSIENT_ERRORS):
                return self._call_once(request)
            failures += 1
            time.sleep(min(backoff_s(0.05, failures), 1.0))

    def _attend(self, request: Attend) -> Notice:
        request.occasion = Attend.OCCASION_WORKER
        request.report.CopyFrom(self._state_request().attend.report)
        return notice_of(self.call(Request(attend=request)))

    def _state_request(self, begins: bool = False) -> Request:
        state = AgentState(
            state=self._state, lease_ms=LEASE_S * 1000, session_id=self.session_id, begins=begins
        )
        return Request(attend=Attend(report=state))

    def _call_once(self, request: Request) -> Response:
        try:
            try:
                response = self._agent.call(request)
            except DeniedError:  # the key may have been replaced, and a new login reads it again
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
