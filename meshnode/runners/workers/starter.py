"""Starts an offline agent's session when mail with the policy `wake` has come for it."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from meshnode.client.attending import attend
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.model.routing import OFFLINE
from meshnode.model.text import counted
from meshnode.runners import bindings
from meshnode.runners.workers.events import Events
from meshnode.runners.workers.keeping import Keeper
from meshnode.runners.workers.posts import Post
from meshnode.runners.workers.retries import backoff_s
from meshnode.runners.workers.roster import Entry, for_shell
from meshnode.runners.workers.stations import Station
from meshnode.runners.workers.stopping import Stop, StoppedError
from meshnode.runners.workers.warded import UnrunnableError, Warded
from meshnode.wire.v1.api_pb2 import Attend

ATTEMPTS = 5

_WAIT_S = 5.0
_REST_S = 1.0
_POLL_S = 0.25
_PEEK = Attend(occasion=Attend.OCCASION_OFFLINE, peek=True)

_Launch = tuple[tuple[str, ...], Path]


class Starter:
    def __init__(
        self,
        entry: Entry,
        station: Station,
        post: Post,
        events: Events,
        stop: Stop,
        worker: Keeper | None,
        watcher: Keeper | None,
    ) -> None:
        self._entry = entry
        self._station = station
        self._post = post
        self._events = events
        self._stop = stop
        self._worker = worker
        self._watcher = watcher
        self._failures = 0
        self._said: str | None = None

    def serve(self) -> None:
        while True:
            try:
                self._stop.sleep(self._step())
            except MeshnodeError as fault:
                is_away = isinstance(fault, UnavailableError)
                self._say_once("unavailable" if is_away else "failed", str(fault))
                self._stop.sleep(_REST_S)

    def _step(self) -> float:
        """Returns how long to rest."""
        if self._has_worker() or not self._launch():
            return _REST_S
        notice = attend(self._station.call, _PEEK, _WAIT_S, retry_s=_REST_S)
        if not notice.due:
            self._say_once("held", notice.held)
            return 0
        with self._stop.held_off(), self._post.working() as lock:
            if lock is None:
                self._say_once("waiting", "What an earlier supervisor started is still ending.")
                return _POLL_S
            if self._has_worker() or not (launch := self._launch()):
                return 0
            notice = attend(self._station.call, Attend(occasion=Attend.OCCASION_OFFLINE))
            if not notice.due:
                return _POLL_S
            self._said = None
            try:
                failure = self._start(launch, lock, notice.unshown_count)
            except UnrunnableError as fault:
                failure = str(fault)
            return self._after(failure)

    def _has_worker(self) -> bool:
        """A `run` that is starting has reported no state yet."""
        return self._worker is not None and not self._worker.is_resting

    def _launch(self) -> _Launch | None:
        """Looked up each time, so that an install takes effect at once."""
        entry, home = self._entry, self._station.home
        if entry.start:
            return entry.start, entry.folder
        if home and (recorded := bindings.start_of(home, entry.agent_id)):
            return for_shell(recorded.command), recorded.folder
        if entry.run is None and entry.watch is None:
            self._say_once(
                "waiting",
                "There is nothing to do for this agent. Give it run, watch or start in the file,"
                " or use `meshnode install --start`.",
            )
        return None

    def _start(self, launch: _Launch, lock: int, count: int) -> str | None:
        """Returns once another start would not double this one, with the failure, if any."""
        command, folder = launch
        environment = self._station.environment(self._entry.env)
        deadline, is_up = time.monotonic() + self._entry.start_grace_s, False
        try:
            with Warded(
                command, environment, folder=folder, stdout=sys.stderr, locks=[lock]
            ) as child:
                text = f"Started a session for {counted(count, 'message')} (pid {child.pid})."
                self._events("started", text, pid=child.pid)
                while not (ending := child.wait(None if is_up else _POLL_S, self._stop.descriptor)):
                    is_up = is_up or self._is_up()
                    self._stop.sleep()
        except StoppedError:
            if not is_up:
                self._give_back()
            raise
        is_up = is_up or self._is_up()
        if not is_up and not ending.is_success:
            return f"The start command {ending} before the agent was up."
        self._events("exited", f"The start command {ending}.", status=ending.status)
        if self._watcher:  # it has been failing for want of the pane
            self._watcher.hurry()
        while not is_up and time.monotonic() < deadline:  # it may have left a session that boots
            self._stop.sleep(_POLL_S)
            is_up = self._is_up()
        return None

    def _is_up(self) -> bool:
        """A session without hooks reports no state, but it reads its mail."""
        try:
            notice = attend(self._station.call, _PEEK)
        except MeshnodeError:
            return False
        return notice.state != OFFLINE or not notice.unshown_count

    def _after(self, failure: str | None) -> float:
        self._failures = self._failures + 1 if failure else 0
        if not failure:
            return 0
        if self._failures >= ATTEMPTS:
            self._failures = 0
            text = f"{failure} After {ATTEMPTS} attempts, only new mail will bring another."
            self._events("failed", text, retry_in_s=None)
            return 0
        self._give_back()
        rest_s = backoff_s(_REST_S, self._failures)
        self._events("failed", f"{failure} Next attempt in {rest_s:g} s.", retry_in_s=rest_s)
        return rest_s

    def _give_back(self) -> None:
        with suppress(MeshnodeError):
            asked = Attend(occasion=Attend.OCCASION_OFFLINE, give_back=True, peek=True)
            attend(self._station.call, asked)

    def _say_once(self, event: str, text: str | None) -> None:
        if text and text != self._said:
            self._events(event, text)
        self._said = text
