"""Keeps the jobs of several agents going, each in a thread, so that none can hold up another."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from meshnode.client.attending import attend
from meshnode.model import limits
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.model.routing import OFFLINE
from meshnode.model.text import counted
from meshnode.runners import bindings
from meshnode.runners.workers.connection import AgentConnection
from meshnode.runners.workers.events import EventLog, Show
from meshnode.runners.workers.job_lock import JobLock, hold_job_lock
from meshnode.runners.workers.process import GRACE_S, MonitoredProcess, UnrunnableError
from meshnode.runners.workers.retries import backoff_s
from meshnode.runners.workers.roster import Entry, for_shell
from meshnode.wire.v1.api_pb2 import Attend

FIRST_BACKOFF_S = 1.0
BACKOFF_RESET_S = 60.0
"""A child that has lived this long starts its backoff anew."""

_LINE_BYTES = 8 * limits.MIB  # a message in JSON, if every character is escaped
_DRAIN_S = 1.0
"""Not for ever: a process that the child has left behind keeps the pipes open."""

START_ATTEMPTS = 5

_WAIT_S = 5.0
_RETRY_S = 1.0
_POLL_S = 0.25
_PEEK = Attend(occasion=Attend.OCCASION_OFFLINE, peek=True)

_StartCommand = tuple[tuple[str, ...], Path]


class ShutdownError(Exception):
    """Unwinds a job's thread."""


class Shutdown:
    """A job that only waits for the node is abandoned. One that has a child is waited for."""

    def __init__(self) -> None:
        self.descriptor, self._writer = os.pipe()
        """Readable once the stop has come."""
        self._changed = threading.Condition()
        self._is_requested = False
        self._postponements = 0

    def sleep(self, seconds: float = 0.0) -> None:
        """Raises StoppedError."""
        with self._changed:
            if self._changed.wait_for(
                lambda: self._is_requested, min(seconds, threading.TIMEOUT_MAX)
            ):
                raise ShutdownError

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """The supervisor does not exit before this block is left. Raises StoppedError."""
        with self._changed:
            self.sleep()
            self._postponements += 1
        try:
            yield
        finally:
            with self._changed:
                self._postponements -= 1
                self._changed.notify_all()

    def request_and_wait(self) -> None:
        with self._changed:
            self._is_requested = True
            os.close(self._writer)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._postponements)


class RestartLoop:
    def __init__(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        events: EventLog,
        shutdown: Shutdown,
        print_stderr: Callable[[str], None],
    ) -> None:
        """`tell` takes the child's stderr, line by line."""
        self._command = [sys.executable, "-P", "-m", "meshnode", *words]
        self._is_json = words[0] == "--json"
        self._environment = environment
        self._folder = folder
        self._events = events
        self._shutdown = shutdown
        self._print_stderr = print_stderr
        self._backoff_skipped = threading.Event()
        self.is_backing_off = False

    def serve(self) -> None:
        failures = 0
        while True:
            began, status = time.monotonic(), None
            try:
                with self._shutdown.postponed():
                    status, text = self._run_once()
            except UnrunnableError as fault:
                text = str(fault)
            failures = 1 if time.monotonic() - began >= BACKOFF_RESET_S else failures + 1
            delay_s = backoff_s(FIRST_BACKOFF_S, failures)
            text = f"{text} Restarting in {delay_s:g} s."
            self._events("exited", text, status=status, retry_in_s=delay_s)
            self._back_off(delay_s)

    def skip_backoff(self) -> None:
        """What the child lacked may be there now, so the next restart does not wait."""
        self._backoff_skipped.set()

    def _back_off(self, seconds: float) -> None:
        """A stop need not end it, since the supervisor does not wait for a job that rests."""
        self.is_backing_off = True
        self._backoff_skipped.wait(seconds)
        self._backoff_skipped.clear()
        self.is_backing_off = False

    def _run_once(self) -> tuple[int | None, str]:
        child = MonitoredProcess(
            self._command,
            self._environment,
            folder=self._folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            grace_s=2 * GRACE_S,  # so that it has the time to end its own child
        )
        relays = [
            threading.Thread(target=_relay, args=pair, daemon=True)
            for pair in ((child.stdout, self._forward_stdout), (child.stderr, self._print_stderr))
        ]
        try:
            with child:
                self._events("started", f"Started (pid {child.pid}).", pid=child.pid)
                for relay in relays:
                    relay.start()
                result = child.wait(stop=self._shutdown.descriptor)
        finally:
            for relay in filter(threading.Thread.is_alive, relays):
                relay.join(_DRAIN_S)
        self._shutdown.sleep()
        return result.status if result else None, f"It {result}."

    def _forward_stdout(self, line: str) -> None:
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


class SessionStarter:
    def __init__(
        self,
        entry: Entry,
        agent: AgentConnection,
        job_lock: JobLock,
        events: EventLog,
        shutdown: Shutdown,
        worker: RestartLoop | None,
        watcher: RestartLoop | None,
    ) -> None:
        self._entry = entry
        self._agent = agent
        self._job_lock = job_lock
        self._events = events
        self._shutdown = shutdown
        self._worker = worker
        self._watcher = watcher
        self._failures = 0
        self._last_report: str | None = None

    def serve(self) -> None:
        while True:
            try:
                self._shutdown.sleep(self._step())
            except MeshnodeError as fault:
                is_unavailable = isinstance(fault, UnavailableError)
                self._report_once("unavailable" if is_unavailable else "failed", str(fault))
                self._shutdown.sleep(_RETRY_S)

    def _step(self) -> float:
        """Returns how long to rest."""
        if self._has_worker() or not self._start_command():
            return _RETRY_S
        notice = attend(self._agent.call, _PEEK, _WAIT_S, retry_s=_RETRY_S)
        if not notice.due:
            self._report_once("held", notice.held)
            return 0
        with self._shutdown.postponed(), self._job_lock.child_lock() as lock:
            if lock is None:
                self._report_once("waiting", "What an earlier supervisor started is still ending.")
                return _POLL_S
            if self._has_worker() or not (start := self._start_command()):
                return 0
            notice = attend(self._agent.call, Attend(occasion=Attend.OCCASION_OFFLINE))
            if not notice.due:
                return _POLL_S
            self._last_report = None
            try:
                failure = self._start(start, lock, notice.unshown_count)
            except UnrunnableError as fault:
                failure = str(fault)
            return self._delay_after(failure)

    def _has_worker(self) -> bool:
        """A `run` that is starting has reported no state yet."""
        return self._worker is not None and not self._worker.is_backing_off

    def _start_command(self) -> _StartCommand | None:
        """Looked up each time, so that an install takes effect at once."""
        entry, home = self._entry, self._agent.home
        if entry.start:
            return entry.start, entry.folder
        if home and (recorded := bindings.start_of(home, entry.agent_id)):
            return for_shell(recorded.command), recorded.folder
        if entry.run is None and entry.watch is None:
            self._report_once(
                "waiting",
                "There is nothing to do for this agent. Give it run, watch or start in the file,"
                " or use `meshnode install --start`.",
            )
        return None

    def _start(self, start: _StartCommand, lock: int, count: int) -> str | None:
        """Returns once another start would not double this one, with the failure, if any."""
        command, folder = start
        environment = self._agent.environment(self._entry.env)
        deadline, is_up = time.monotonic() + self._entry.start_grace_s, False
        try:
            with MonitoredProcess(
                command, environment, folder=folder, stdout=sys.stderr, locks=[lock]
            ) as child:
                text = f"Started a session for {counted(count, 'message')} (pid {child.pid})."
                self._events("started", text, pid=child.pid)
                while not (
                    result := child.wait(None if is_up else _POLL_S, self._shutdown.descriptor)
                ):
                    is_up = is_up or self._is_up()
                    self._shutdown.sleep()
        except ShutdownError:
            if not is_up:
                self._release_claim()
            raise
        is_up = is_up or self._is_up()
        if not is_up and not result.is_success:
            return f"The start command {result} before the agent was up."
        self._events("exited", f"The start command {result}.", status=result.status)
        if self._watcher:  # it has been failing for want of the pane
            self._watcher.skip_backoff()
        while not is_up and time.monotonic() < deadline:  # it may have left a session that boots
            self._shutdown.sleep(_POLL_S)
            is_up = self._is_up()
        return None

    def _is_up(self) -> bool:
        """A session without hooks reports no state, but it reads its mail."""
        try:
            notice = attend(self._agent.call, _PEEK)
        except MeshnodeError:
            return False
        return notice.state != OFFLINE or not notice.unshown_count

    def _delay_after(self, failure: str | None) -> float:
        self._failures = self._failures + 1 if failure else 0
        if not failure:
            return 0
        if self._failures >= START_ATTEMPTS:
            self._failures = 0
            text = f"{failure} After {START_ATTEMPTS} attempts, only new mail will bring another."
            self._events("failed", text, retry_in_s=None)
            return 0
        self._release_claim()
        delay_s = backoff_s(_RETRY_S, self._failures)
        self._events("failed", f"{failure} Next attempt in {delay_s:g} s.", retry_in_s=delay_s)
        return delay_s

    def _release_claim(self) -> None:
        with suppress(MeshnodeError):
            asked = Attend(occasion=Attend.OCCASION_OFFLINE, give_back=True, peek=True)
            attend(self._agent.call, asked)

    def _report_once(self, event: str, text: str | None) -> None:
        if text and text != self._last_report:
            self._events(event, text)
        self._last_report = text


class Supervisor:
    def __init__(self, show: Show, print_stderr: Callable[[str], None], as_json: bool) -> None:
        self._show = show
        self._print_stderr = print_stderr
        self._flags = ["--json"] if as_json else []
        self._shutdown = Shutdown()
        self._output_lock = threading.Lock()
        self._is_silent = False
        self._errors: queue.SimpleQueue[Exception] = queue.SimpleQueue()

    def serve(self, agents: Sequence[tuple[Entry, AgentConnection]]) -> None:
        """Until a signal's handler raises, or the output is lost."""
        events = EventLog(partial(self._print, self._show), {})
        with ExitStack() as held:
            job_locks = [
                held.enter_context(hold_job_lock(agent, "supervise")) for _, agent in agents
            ]
            ids = [entry.agent_id for entry, _ in agents]
            events("supervising", f"Supervising {counted(len(ids), 'agent')}.", agents=ids)
            try:
                for (entry, agent), job_lock in zip(agents, job_locks, strict=True):
                    for job in self._jobs(entry, agent, job_lock):
                        threading.Thread(target=self._run_job, args=[job], daemon=True).start()
                while True:
                    self._raise_job_error()
            finally:
                self._shutdown.request_and_wait()
                events("stopped", "Stopped.")
                with self._output_lock:  # a thread that prints while Python exits would abort it
                    self._is_silent = True

    def _raise_job_error(self) -> None:
        """It returns now and then, since a signal that another thread got wakes no wait here."""
        try:
            fault = self._errors.get(timeout=0.5)
        except queue.Empty:
            return
        raise fault

    def _jobs(
        self, entry: Entry, agent: AgentConnection, job_lock: JobLock
    ) -> Iterator[Callable[[], None]]:
        def restart_loop(job: str, words: Sequence[str]) -> RestartLoop:
            return RestartLoop(
                [*self._flags, job, *words],
                agent.environment(entry.env),
                entry.folder,
                self._events(entry, job),
                self._shutdown,
                lambda line: self._print(self._print_stderr, f"{entry.agent_id} {job}: {line}"),
            )

        worker = None if entry.run is None else restart_loop("run", entry.run.to_words())
        watcher = None if entry.watch is None else restart_loop("watch", entry.watch)
        yield from (each.serve for each in (worker, watcher) if each)
        if entry.start != ():
            events = self._events(entry, "start")
            yield SessionStarter(
                entry, agent, job_lock, events, self._shutdown, worker, watcher
            ).serve

    def _events(self, entry: Entry, job: str) -> EventLog:
        def show(document: dict[str, Any], text: str) -> None:
            self._print(self._show, document, f"{entry.agent_id} {job}: {text}")

        return EventLog(show, {"agent_id": entry.agent_id, "job": job})

    def _run_job(self, job: Callable[[], None]) -> None:
        try:
            job()
        except ShutdownError:
            pass
        except Exception as fault:
            self._errors.put(fault)

    def _print(self, write: Callable[..., None], *what: object) -> None:
        with self._output_lock:
            try:
                if not self._is_silent:
                    write(*what)
            except OSError as fault:
                self._errors.put(fault)
