"""`meshnode supervise`: keeps the `run`, `watch` and start jobs of several agents going.

Each job has a thread of its own, so that none can hold up another.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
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
"""A child that ran for this long is restarted after the shortest delay again."""

_MAX_LINE_BYTES = 8 * limits.MIB  # fits one fully escaped message in JSON
_DRAIN_S = 1.0
"""How long to keep reading after a child ends. Its own children may keep the pipes open."""

START_ATTEMPTS = 5
_LONG_POLL_S = 5.0
_RETRY_S = 1.0
_POLL_S = 0.25
_PEEK = Attend(occasion=Attend.OCCASION_OFFLINE, peek=True)

_StartCommand = tuple[tuple[str, ...], Path]


class ShutdownError(Exception):
    """Raised in a job's thread to end it when the supervisor stops."""


class Shutdown:
    """Tells all jobs to stop, and waits for those that have a child process to end."""

    def __init__(self) -> None:
        self.fd, self._writer = os.pipe()
        """`fd` becomes readable when the shutdown is requested."""
        self._changed = threading.Condition()
        self._requested = False
        self._postponements = 0

    def sleep(self, seconds: float = 0.0) -> None:
        """Sleeps, and raises ShutdownError as soon as the shutdown is requested."""
        with self._changed:
            if self._changed.wait_for(lambda: self._requested, min(seconds, threading.TIMEOUT_MAX)):
                raise ShutdownError

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Keeps the supervisor from exiting during the block. Raises ShutdownError if too late."""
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
            self._requested = True
            os.close(self._writer)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._postponements)


@dataclass(slots=True)
class RestartLoop:
    """Runs one `meshnode` command as a child, forwards its output, and restarts it with backoff."""

    words: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    events: EventLog
    shutdown: Shutdown
    print_stderr: Callable[[str], None]
    is_backing_off: bool = False
    skip_backoff: threading.Event = field(default_factory=threading.Event)
    """Set this when the cause of the failures may be gone, to make the next restart immediate."""

    def serve(self) -> None:
        failures = 0
        while True:
            began, status = time.monotonic(), None
            try:
                with self.shutdown.postponed():
                    status, text = self._run_once()
            except UnrunnableError as fault:
                text = str(fault)
            failures = 1 if time.monotonic() - began >= BACKOFF_RESET_S else failures + 1
            delay_s = backoff_s(FIRST_BACKOFF_S, failures)
            text = f"{text} Restarting in {delay_s:g} s."
            self.events("exited", text, status=status, retry_in_s=delay_s)
            self.is_backing_off = True
            self.skip_backoff.wait(delay_s)  # at a shutdown, the supervisor exits without waiting
            self.skip_backoff.clear()
            self.is_backing_off = False

    def _run_once(self) -> tuple[int | None, str]:
        child = MonitoredProcess(
            [sys.executable, "-P", "-m", "meshnode", *self.words],
            self.environment,
            folder=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            grace_s=2 * GRACE_S,  # the child needs time to end its own child
        )
        threads = [
            threading.Thread(target=_forward_lines, args=pair, daemon=True)
            for pair in ((child.stdout, self._forward_stdout), (child.stderr, self.print_stderr))
        ]
        try:
            with child:
                self.events("started", f"Started (pid {child.pid}).", pid=child.pid)
                for thread in threads:
                    thread.start()
                result = child.wait(stop=self.shutdown.fd)
        finally:
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(_DRAIN_S)
        self.shutdown.sleep()
        return result.status if result else None, f"It {result}."

    def _forward_stdout(self, line: str) -> None:
        fields = {"text": line}
        if self.words[0] == "--json":
            with suppress(ValueError, TypeError):
                fields = dict(json.loads(line))
        kind = "error" if "error" in fields else "output"
        self.events.show({"event": kind, **fields, **self.events.subject}, line)


def _forward_lines(pipe: IO[bytes], write_line: Callable[[str], None]) -> None:
    with pipe:
        while line := pipe.readline(_MAX_LINE_BYTES):
            write_line(line.decode(errors="backslashreplace").rstrip("\r\n"))


@dataclass(slots=True)
class SessionStarter:
    """Starts an offline agent's session when mail with the policy `wake` arrives for it."""

    entry: Entry
    agent: AgentConnection
    job_lock: JobLock
    events: EventLog
    shutdown: Shutdown
    worker: RestartLoop | None
    watcher: RestartLoop | None
    _failures: int = 0
    _last_report: str | None = None

    def serve(self) -> None:
        while True:
            try:
                self.shutdown.sleep(self._step())
            except MeshnodeError as fault:
                is_unavailable = isinstance(fault, UnavailableError)
                self._report_once("unavailable" if is_unavailable else "failed", str(fault))
                self.shutdown.sleep(_RETRY_S)

    def _step(self) -> float:
        """Starts a session if mail calls for one. Returns the seconds until the next step."""
        if self._has_worker() or not self._start_command():
            return _RETRY_S
        notice = attend(self.agent.call, _PEEK, _LONG_POLL_S, retry_s=_RETRY_S)
        if not notice.due:
            self._report_once("held", notice.held)
            return 0
        with self.shutdown.postponed(), self.job_lock.child_lock() as lock:
            if lock is None:
                self._report_once("waiting", "What an earlier supervisor started is still ending.")
                return _POLL_S
            if self._has_worker() or not (start := self._start_command()):
                return 0
            notice = attend(self.agent.call, Attend(occasion=Attend.OCCASION_OFFLINE))
            if not notice.due:
                return _POLL_S
            self._last_report = None
            try:
                failure = self._start(start, lock, notice.unshown_count)
            except UnrunnableError as fault:
                failure = str(fault)
            return self._delay_after(failure)

    def _has_worker(self) -> bool:
        """Whether a `run` child exists. While one is starting, the node still says "offline"."""
        return self.worker is not None and not self.worker.is_backing_off

    def _start_command(self) -> _StartCommand | None:
        """The roster's command, or else that of `install --start`, reread to notice a change."""
        entry, home = self.entry, self.agent.home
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
        """Runs the start command, and returns once starting again could not make a second session.

        The result describes the failure, or is None if there was none.
        """
        command, folder = start
        environment = self.agent.environment(self.entry.env)
        deadline, is_up = time.monotonic() + self.entry.start_grace_s, False
        try:
            with MonitoredProcess(
                command, environment, folder=folder, stdout=sys.stderr, locks=[lock]
            ) as child:
                text = f"Started a session for {counted(count, 'message')} (pid {child.pid})."
                self.events("started", text, pid=child.pid)
                while not (result := child.wait(None if is_up else _POLL_S, self.shutdown.fd)):
                    is_up = is_up or self._is_up()
                    self.shutdown.sleep()
        except ShutdownError:
            if not is_up:
                self._ask_to_offer_mail_again()
            raise
        is_up = is_up or self._is_up()
        if not is_up and not result.is_success:
            return f"The start command {result} before the agent was up."
        self.events("exited", f"The start command {result}.", status=result.status)
        if self.watcher:  # `watch` may have been failing because the tmux pane was missing
            self.watcher.skip_backoff.set()
        while not is_up and time.monotonic() < deadline:  # a detached session may be starting
            self.shutdown.sleep(_POLL_S)
            is_up = self._is_up()
        return None

    def _is_up(self) -> bool:
        """Whether the agent has reported a state or read its mail (all it does without hooks)."""
        try:
            notice = attend(self.agent.call, _PEEK)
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
            self.events("failed", text, retry_in_s=None)
            return 0
        self._ask_to_offer_mail_again()
        delay_s = backoff_s(_RETRY_S, self._failures)
        self.events("failed", f"{failure} Next attempt in {delay_s:g} s.", retry_in_s=delay_s)
        return delay_s

    def _ask_to_offer_mail_again(self) -> None:
        with suppress(MeshnodeError):
            request = Attend(occasion=Attend.OCCASION_OFFLINE, give_back=True, peek=True)
            attend(self.agent.call, request)

    def _report_once(self, event: str, text: str | None) -> None:
        if text and text != self._last_report:
            self.events(event, text)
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
        """Runs until a signal handler raises, a job crashes, or output cannot be written."""
        events = EventLog(partial(self._print, self._show), {})
        with ExitStack() as stack:
            locks = [stack.enter_context(hold_job_lock(agent, "supervise")) for _, agent in agents]
            ids = [entry.agent_id for entry, _ in agents]
            events("supervising", f"Supervising {counted(len(ids), 'agent')}.", agents=ids)
            try:
                for (entry, agent), job_lock in zip(agents, locks, strict=True):
                    for job in self._jobs(entry, agent, job_lock):
                        threading.Thread(target=self._run_job, args=[job], daemon=True).start()
                while True:
                    # Wait briefly: a signal delivered to another thread would not interrupt this.
                    with suppress(queue.Empty):
                        raise self._errors.get(timeout=0.5)
            finally:
                self._shutdown.request_and_wait()
                events("stopped", "Stopped.")
                with self._output_lock:  # a print during Python's exit would abort the process
                    self._is_silent = True

    def _jobs(
        self, entry: Entry, agent: AgentConnection, lock: JobLock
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
            starter = SessionStarter(entry, agent, lock, events, self._shutdown, worker, watcher)
            yield starter.serve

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
