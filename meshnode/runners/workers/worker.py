"""`meshnode run`: runs a command on each batch of an agent's mail. One such run is a pass.

Mail is "due" when the node wants a pass for it. Once a read has marked it as "shown", it is not.
"""

import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import IO, NamedTuple

from meshnode.client import results
from meshnode.client.attending import Notice
from meshnode.client.results import Message
from meshnode.model import limits
from meshnode.model.errors import NotFoundError
from meshnode.model.routing import IDLE, WAKE_SESSION, route
from meshnode.model.text import counted
from meshnode.runners.workers.connection import PASS_VARIABLE, AgentConnection
from meshnode.runners.workers.events import EventLog, Show
from meshnode.runners.workers.job_lock import hold_job_lock
from meshnode.runners.workers.process import (
    MonitoredProcess,
    ProcessResult,
    UnrunnableError,
    check_runnable,
)
from meshnode.runners.workers.retries import RetrySchedule
from meshnode.runners.workers.run_settings import RunSettings
from meshnode.runners.workers.session import RENEW_S, WorkerSession
from meshnode.wire.v1.api_pb2 import Ack, ReadInbox, Request, Response
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, ACK_STATUS_READ, AckStatus

MAX_DEBOUNCE_PERIODS = 5
"""A pass starts after this many debounce periods at the latest, even if mail keeps coming."""

_POLL_S = 0.25
_LOCK_POLL_S = 0.05


class BatchItem(NamedTuple):
    message: Message
    shown: bool
    deferrals: int


class BatchInbox:
    """Reads the agent's mail in batches, and acks or defers it.

    In each method, `failing` is the ids of messages that await a retry. New batches omit them.
    """

    def __init__(self, agent_id: str, call: Callable[[Request], Response], size: int) -> None:
        self._agent_id = agent_id
        self._call = call
        self._size = size
        self._deferred: set[str] = set()
        """The ids deferred in this run. They get no new pass, though the node lists them again."""

    def take(self, failing: Collection[str], *, peek: bool = False) -> list[BatchItem]:
        """Returns the next batch, and marks it as shown unless `peek` is set."""
        return self._unhandled(self._size + len(failing), failing, peek)[: self._size]

    def has_shown_unhandled(self, failing: Collection[str]) -> bool:
        """Whether some mail needs a pass but is not due, because it is already marked as shown.

        Any read of the inbox as this agent marks mail so, including a read from within a pass.
        """
        return any(
            each.shown and route(IDLE, each.message.interrupt_policy).decision == WAKE_SESSION
            for each in self._unhandled(limits.PAGE_ROWS, failing, peek=True)
        )

    def unread(self, id_: str) -> list[BatchItem]:
        """The unread messages with this id: none if acked or expired, several if ids conflict."""
        listed, now = self._read(ReadInbox(id=bytes.fromhex(id_), peek=True)), datetime.now(UTC)
        return [
            each
            for each in listed
            if not each.message.read and now <= (each.message.expires_at or now)
        ]

    def still_unacked(self, batch: Sequence[BatchItem]) -> tuple[list[str], list[str]]:
        """Returns the ids that a pass has left untouched, and the ids that it has deferred."""
        untouched: list[str] = []
        deferred: list[str] = []
        for id_, deferrals in {each.message.id: each.deferrals for each in batch}.items():
            for item in self.unread(id_)[:1]:
                (deferred if item.deferrals > deferrals else untouched).append(id_)
        self._deferred.update(deferred)
        return untouched, deferred

    def ack(self, ids: Sequence[str], status: AckStatus, failure: str = "") -> None:
        if not ids:
            return
        try:
            self._call(
                Request(ack=Ack(status=status, ids=map(bytes.fromhex, ids), failure=failure))
            )
        except NotFoundError:  # one unknown id fails the whole ack, so ack them singly
            for id_ in ids if len(ids) > 1 else ():
                self.ack([id_], status, failure)

    def defer(self, id_: str, failure: str) -> None:
        self.ack([id_], ACK_STATUS_DEFERRED, failure)
        self._deferred.add(id_)

    def _unhandled(self, rows: int, failing: Collection[str], peek: bool) -> list[BatchItem]:
        listed = self._read(ReadInbox(batch=True, limit=min(rows, limits.PAGE_ROWS), peek=peek))
        new = [each for each in listed if each.message.id not in failing]
        return [each for each in new if each.message.id not in self._deferred]

    def _read(self, request: ReadInbox) -> list[BatchItem]:
        response = self._call(Request(inbox=request))
        if not response.page.unread_count:
            self._deferred.clear()
        rows = zip(results.inbox(self._agent_id, response), response.page.messages, strict=True)
        return [BatchItem(message, wire.shown, wire.deferrals) for message, wire in rows]


class Worker:
    def __init__(
        self, agent: AgentConnection, settings: RunSettings, show: Show, stdout: IO[str] | None
    ) -> None:
        """`stdout` receives the output of the passes."""
        self._agent = agent
        self._settings = settings
        self._stdout = stdout
        self._events = EventLog(show, {"agent_id": agent.agent_id})
        self._session = WorkerSession(agent, self._events)
        self._inbox = BatchInbox(agent.agent_id, self._session.call, settings.batch)
        self._retries = RetrySchedule(settings.max_attempts, settings.backoff_s)
        self._has_backlog = False

    def run(self) -> None:
        """Handles mail until a signal handler raises."""
        check_runnable(self._settings.command[0], self._agent.environment())
        with hold_job_lock(self._agent, "run") as self._job_lock:
            self._session.choose_id(self._job_lock.token)
            try:
                with self._child_lock():  # waits for any pass that a killed worker left running
                    self._job_lock.batch_file.unlink(missing_ok=True)
                with self._session.online():
                    text = f"Waiting for mail to {self._agent.agent_id}."
                    self._events("ready", text, session_id=self._session.session_id)
                    self._loop()
            except (SystemExit, KeyboardInterrupt):
                self._events("stopped", "Stopped. Unacked mail waits for the next run.")
                raise

    def _loop(self) -> None:
        """Alternates between new mail and retries, so that neither can starve the other."""
        wait_s = 0.0
        while True:
            notice = self._session.peek(wait_s)
            self._session.report_delays(notice)
            if notice.due:
                self._handle_new_mail(notice)
            is_busy = notice.due or self._requeue_shown_unhandled(notice)
            if self._handle_retry() or is_busy:
                wait_s = 0.0
            elif (at := self._retries.next_at()) is None or notice.paused:
                wait_s = RENEW_S if at is None else 1.0
            else:
                wait_s = min(max(at - time.monotonic(), 0), RENEW_S)

    def _handle_new_mail(self, notice: Notice) -> None:
        if not self._inbox.take(self._retries.waiting, peek=True):
            # The due mail is failing or deferred. Mark it as shown, so that it stops being due.
            self._inbox.take(self._retries.waiting)
            time.sleep(_POLL_S)
            return
        if not self._has_backlog:
            self._debounce(notice)
        claim = self._session.claim()
        if not claim.due:
            return
        batch = self._inbox.take(self._retries.waiting)
        self._has_backlog = claim.unshown_count > len(batch) >= self._settings.batch
        if not batch:
            self._session.release_claim()
            return
        try:
            self._handle(batch, attempt=1)
        except UnrunnableError:
            self._session.release_claim()
            raise

    def _debounce(self, notice: Notice) -> None:
        """Waits until a whole period passes with no mail, urgent mail comes, or a batch fills."""
        period_s, now = self._settings.debounce_s, time.monotonic
        quiet_at, latest = now() + period_s, now() + MAX_DEBOUNCE_PERIODS * period_s
        while (left_s := min(quiet_at, latest) - now()) > 0:
            count = notice.unshown_count
            if notice.urgent or count >= self._settings.batch:
                return
            notice = self._session.peek(min(left_s, _POLL_S), urgent_only=True)
            if notice.unshown_count > count:
                quiet_at = now() + period_s

    def _requeue_shown_unhandled(self, notice: Notice) -> bool:
        """Makes shown, unhandled mail due again, so that the loop guard counts its pass."""
        self._has_backlog = False
        has_shown = notice.unread_count - notice.unshown_count > 0
        if is_found := has_shown and self._inbox.has_shown_unhandled(self._retries.waiting):
            self._session.forget_shown()
        return is_found

    def _handle_retry(self) -> bool:
        """Runs a retry if one is ready. The loop guard ignores retries, but a pause stops them."""
        retry = self._retries.ready(time.monotonic())
        if not retry or self._session.peek().paused:
            return False
        if batch := self._inbox.unread(retry.id):
            self._handle(batch, attempt=retry.failures + 1)
        else:
            self._retries.forget(retry.id)
        return True

    def _handle(self, batch: Sequence[BatchItem], attempt: int) -> None:
        messages = [each.message for each in batch]
        ids, began = list(dict.fromkeys(message.id for message in messages)), time.monotonic()
        with self._session.active():
            result = self._run_pass(messages, attempt)
            took_s = round(time.monotonic() - began, 3)
            left, deferred = self._inbox.still_unacked(batch)
            for id_ in set(ids).difference(left):
                self._retries.forget(id_)
            if not result.is_success:
                self._on_failure(result, left, len(ids) == 1, took_s)
                return
            self._inbox.ack(left, ACK_STATUS_READ)
        self._retries.on_success(left)
        handled = [id_ for id_ in ids if id_ not in deferred]
        kept = f", and {len(deferred):,} deferred" if deferred else ""
        text = f"Done in {took_s:.1f} s: {counted(len(handled), 'message')} handled{kept}."
        self._events("done", text, handled=handled, deferred=deferred, took_s=took_s)

    def _run_pass(self, messages: Sequence[Message], attempt: int) -> ProcessResult:
        """Runs the command on a file of the messages. Raises UnrunnableError if it cannot start."""
        path, ids = self._job_lock.batch_file, [message.id for message in messages]
        with self._child_lock() as lock:
            try:
                # The file needs no fsync: after a crash the mail is still in the inbox.
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                with os.fdopen(descriptor, "w") as file:
                    file.write(json.dumps([message.to_dict() for message in messages]) + "\n")
                with MonitoredProcess(
                    [*self._settings.command, str(path)],
                    self._agent.environment({PASS_VARIABLE: "1", "MESHNODE_ATTEMPT": str(attempt)}),
                    stdout=self._stdout,
                    timeout_s=self._settings.pass_timeout_s,
                    locks=[lock],
                    temp_file=path,
                ) as child:
                    what = ids[0] if len(ids) == 1 else f"{len(ids):,} messages"
                    text = f"Pass over {what}" + (f", attempt {attempt}." if attempt > 1 else ".")
                    self._events("pass", text, ids=ids, attempt=attempt, pid=child.pid)
                    while not (result := child.wait(RENEW_S)):
                        self._session.renew()
                    return result
            finally:
                path.unlink(missing_ok=True)

    @contextmanager
    def _child_lock(self) -> Iterator[int]:
        """Waits until no process of an earlier pass is left, and yields the lock for the next."""
        has_reported = False
        while True:
            with self._job_lock.child_lock() as lock:
                if lock is not None:
                    yield lock
                    return
            if not has_reported:
                has_reported = True
                self._events(
                    "waiting",
                    "Waiting for what is left of an earlier pass to end. If this lasts, end the"
                    f" processes that have {self._job_lock.child_lock_file} open.",
                )
            time.sleep(_LOCK_POLL_S)

    def _on_failure(
        self, result: ProcessResult, ids: list[str], alone: bool, took_s: float
    ) -> None:
        given_up = self._retries.on_failure(ids, alone, time.monotonic())
        again = [id_ for id_ in ids if id_ in self._retries.waiting]
        then = f" {counted(len(again), 'message')} will be retried." if again else ""
        self._events(
            "failed",
            f"The pass {result} after {took_s:.1f} s.{then}",
            status=result.status,
            timed_out=result.cause == "timeout",
            retrying=again,
            took_s=took_s,
        )
        for retry in given_up:
            failure = f"its pass {result}, on attempt {retry.failures}"
            self._inbox.defer(retry.id, failure)
            text = f"Deferred {retry.id}: {failure}. It stays unread, for the next run."
            self._events("deferred", text, id=retry.id, attempts=retry.failures)
