"""The run loop: which mail gets the next pass, and what follows from how that pass ends."""

import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO, NamedTuple

from meshnode.client import responses
from meshnode.client.attending import Notice
from meshnode.client.results import Message
from meshnode.model import limits
from meshnode.model.errors import NotFoundError
from meshnode.model.routing import IDLE, WAKE_SESSION, route
from meshnode.model.text import counted
from meshnode.runners.workers.connection import PASS_VARIABLE, AgentConnection
from meshnode.runners.workers.events import EventLog, Show
from meshnode.runners.workers.job_lock import JobLock, hold_job_lock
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
"""The most periods of the debounce in a row, so that a steady trickle gets its pass."""

_POLL_S = 0.25

_LOCK_POLL_S = 0.05


class BatchItem(NamedTuple):
    message: Message
    shown: bool
    deferrals: int


class Unacked(NamedTuple):
    """What a pass has left of its batch, by id. The rest is acked or has expired."""

    pending: list[str]
    deferred: list[str]


class BatchInbox:
    def __init__(self, agent_id: str, call: Callable[[Request], Response], size: int) -> None:
        self._agent_id = agent_id
        self._call = call
        self._size = size
        self._deferred: set[str] = set()
        """The node offers these again whenever it forgets what it has shown."""

    def take(self, failing: Collection[str], *, peek: bool = False) -> list[BatchItem]:
        """The next batch. The node also lists the mail that waits for a retry."""
        return self._unhandled(self._size + len(failing), failing, peek)[: self._size]

    def has_shown_unhandled(self, failing: Collection[str]) -> bool:
        """Whether mail wants a pass that the node will not call for, since it has been shown.

        Any read of the inbox as this agent does that, such as one from within a pass. It may lie
        behind more than a batch of mail that starts no pass.
        """
        return any(
            each.shown and route(IDLE, each.message.interrupt_policy).decision == WAKE_SESSION
            for each in self._unhandled(limits.PAGE_ROWS, failing, peek=True)
        )

    def unread(self, id_: str) -> list[BatchItem]:
        """More than one if they conflict, and none if it is acked or has expired."""
        listed, now = self._read(ReadInbox(id=bytes.fromhex(id_), peek=True)), datetime.now(UTC)
        return [
            each
            for each in listed
            if not each.message.read and now <= (each.message.expires_at or now)
        ]

    def still_unacked(self, batch: Sequence[BatchItem]) -> Unacked:
        unacked = Unacked([], [])
        for id_, before in {each.message.id: each.deferrals for each in batch}.items():
            for now in self.unread(id_)[:1]:
                (unacked.deferred if now.deferrals > before else unacked.pending).append(id_)
        self._deferred.update(unacked.deferred)
        return unacked

    def ack(self, ids: Sequence[str]) -> None:
        self._mark(ids, ACK_STATUS_READ)

    def defer(self, id_: str, failure: str) -> None:
        self._mark([id_], ACK_STATUS_DEFERRED, failure)
        self._deferred.add(id_)

    def _unhandled(self, rows: int, failing: Collection[str], peek: bool) -> list[BatchItem]:
        listed = self._read(ReadInbox(batch=True, limit=min(rows, limits.PAGE_ROWS), peek=peek))
        fresh = [each for each in listed if each.message.id not in failing]
        return [each for each in fresh if each.message.id not in self._deferred]

    def _read(self, asked: ReadInbox) -> list[BatchItem]:
        response = self._call(Request(inbox=asked))
        if not response.page.unread_count:
            self._deferred.clear()
        rows = zip(responses.inbox(self._agent_id, response), response.page.messages, strict=True)
        return [BatchItem(message, wire.shown, wire.deferrals) for message, wire in rows]

    def _mark(self, ids: Sequence[str], status: AckStatus, failure: str = "") -> None:
        if not ids:
            return
        try:
            self._call(
                Request(ack=Ack(status=status, ids=map(bytes.fromhex, ids), failure=failure))
            )
        except NotFoundError:  # one has been withdrawn, and the node refuses them all for it
            for id_ in ids if len(ids) > 1 else ():
                self._mark([id_], status, failure)


@dataclass(frozen=True, slots=True)
class PassRunner:
    agent: AgentConnection
    settings: RunSettings
    job_lock: JobLock
    events: EventLog
    stdout: IO[str] | None

    def wait_for_earlier(self) -> None:
        with self._child_lock():
            self.job_lock.batch_file.unlink(missing_ok=True)

    def run(
        self, messages: Sequence[Message], attempt: int, renew: Callable[[], None]
    ) -> ProcessResult:
        """Raises UnrunnableError. `renew` is called now and then while the pass lasts."""
        path, ids = self.job_lock.batch_file, [message.id for message in messages]
        variables = {PASS_VARIABLE: "1", "MESHNODE_ATTEMPT": str(attempt)}
        with self._child_lock() as lock:
            try:
                self._write(messages)
                with MonitoredProcess(
                    [*self.settings.command, str(path)],
                    self.agent.environment(variables),
                    stdout=self.stdout,
                    timeout_s=self.settings.pass_timeout_s,
                    locks=[lock],
                    temp_file=path,
                ) as child:
                    what = ids[0] if len(ids) == 1 else f"{len(ids):,} messages"
                    text = f"Pass over {what}" + (f", attempt {attempt}." if attempt > 1 else ".")
                    self.events("pass", text, ids=ids, attempt=attempt, pid=child.pid)
                    while not (result := child.wait(RENEW_S)):
                        renew()
                    return result
            finally:
                path.unlink(missing_ok=True)

    def _write(self, messages: Sequence[Message]) -> None:
        """Not synced: the inbox is the record."""
        descriptor = os.open(self.job_lock.batch_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(json.dumps([message.to_dict() for message in messages]) + "\n")

    @contextmanager
    def _child_lock(self) -> Iterator[int]:
        has_reported = False
        while True:
            with self.job_lock.child_lock() as lock:
                if lock is not None:
                    yield lock
                    return
            if not has_reported:
                has_reported = True
                self.events(
                    "waiting",
                    "Waiting for what is left of an earlier pass to end. If this lasts, end the"
                    f" processes that have {self.job_lock.child_lock_file} open.",
                )
            time.sleep(_LOCK_POLL_S)


class Worker:
    def __init__(
        self, settings: RunSettings, session: WorkerSession, runner: PassRunner, events: EventLog
    ) -> None:
        self._settings = settings
        self._session = session
        self._runner = runner
        self._events = events
        self._inbox = BatchInbox(runner.agent.agent_id, session.call, settings.batch)
        self._retries = RetrySchedule(settings.max_attempts, settings.backoff_s)
        self._has_backlog = False

    def serve(self) -> None:
        """New mail and retries take turns, so that neither can starve the other."""
        wait_s = 0.0
        while True:
            notice = self._session.peek(wait_s)
            self._session.report_delays(notice)
            is_busy = (
                self._handle_new_mail(notice)
                if notice.due
                else self._requeue_shown_unhandled(notice)
            )
            if self._handle_retry() or is_busy:
                wait_s = 0.0
            elif (at := self._retries.next_at()) is None or notice.paused:
                wait_s = RENEW_S if at is None else 1.0
            else:
                wait_s = min(max(at - time.monotonic(), 0), RENEW_S)

    def _handle_new_mail(self, notice: Notice) -> bool:
        if not self._inbox.take(self._retries, peek=True):
            # What is due has had its pass, or lies behind a full page of failing mail.
            self._inbox.take(self._retries)
            time.sleep(_POLL_S)
            return True
        if not self._has_backlog:
            self._debounce(notice)
        claim = self._session.claim()
        if not claim.due:
            return True
        batch = self._inbox.take(self._retries)
        self._has_backlog = claim.unshown_count > len(batch) >= self._settings.batch
        if not batch:
            self._session.release_claim()
            return True
        try:
            self._handle(batch, attempt=1)
        except UnrunnableError:
            self._session.release_claim()
            raise
        return True

    def _debounce(self, notice: Notice) -> None:
        """Until a whole period brings nothing, urgent mail comes, or a batch is full."""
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
        """By making it due again, so that its pass is subject to the loop guard like any other."""
        self._has_backlog = False
        may_be = notice.unread_count - notice.unshown_count > 0
        if is_found := may_be and self._inbox.has_shown_unhandled(self._retries):
            self._session.forget_shown()
        return is_found

    def _handle_retry(self) -> bool:
        """A retry spends no turn, as the attempts bound it, but it waits out a pause."""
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
            result = self._runner.run(messages, attempt, self._session.renew)
            took_s = round(time.monotonic() - began, 3)
            left, deferred = self._inbox.still_unacked(batch)
            for id_ in set(ids).difference(left):
                self._retries.forget(id_)
            if not result.is_success:
                self._on_failure(result, left, len(ids) == 1, took_s)
                return
            self._inbox.ack(left)
        self._retries.on_success(left)
        handled = [id_ for id_ in ids if id_ not in deferred]
        kept = f", and {len(deferred):,} deferred" if deferred else ""
        text = f"Done in {took_s:.1f} s: {counted(len(handled), 'message')} handled{kept}."
        self._events("done", text, handled=handled, deferred=deferred, took_s=took_s)

    def _on_failure(
        self, result: ProcessResult, ids: list[str], alone: bool, took_s: float
    ) -> None:
        given_up = self._retries.on_failure(ids, alone, time.monotonic())
        again = [id_ for id_ in ids if id_ in self._retries]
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


def run_worker(
    agent: AgentConnection, settings: RunSettings, show: Show, stdout: IO[str] | None
) -> None:
    """Until a signal's handler raises. `stdout` is that of the passes."""
    check_runnable(settings.command[0], agent.environment())
    events = EventLog(show, {"agent_id": agent.agent_id})
    with hold_job_lock(agent, "run") as job_lock:
        session = WorkerSession(agent, events, job_lock.token)
        session.check_no_other_worker()
        runner = PassRunner(agent, settings, job_lock, events, stdout)
        try:
            runner.wait_for_earlier()
            with session.online():
                text = f"Waiting for mail to {agent.agent_id}."
                events("ready", text, session_id=session.session_id)
                Worker(settings, session, runner, events).serve()
        except (SystemExit, KeyboardInterrupt):
            events("stopped", "Stopped. Unacked mail waits for the next run.")
            raise
