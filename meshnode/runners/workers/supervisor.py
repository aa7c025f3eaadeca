"""Keeps the jobs of several agents going, each in a thread, so that none can hold up another."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from meshnode.model.text import counted
from meshnode.runners.workers.events import Events, Show
from meshnode.runners.workers.keeping import Keeper
from meshnode.runners.workers.posts import Post, holding
from meshnode.runners.workers.roster import Entry
from meshnode.runners.workers.starter import Starter
from meshnode.runners.workers.stations import Station
from meshnode.runners.workers.stopping import Stop, StoppedError


class Supervisor:
    def __init__(self, show: Show, tell: Callable[[str], None], as_json: bool) -> None:
        self._show = show
        self._tell = tell
        self._flags = ["--json"] if as_json else []
        self._stop = Stop()
        self._speaking = threading.Lock()
        self._is_silent = False
        self._faults: queue.SimpleQueue[Exception] = queue.SimpleQueue()

    def serve(self, agents: Sequence[tuple[Entry, Station]]) -> None:
        """Until a signal's handler raises, or the output is lost."""
        events = Events(partial(self._speak, self._show), {})
        with ExitStack() as held:
            posts = [held.enter_context(holding(station, "supervise")) for _, station in agents]
            ids = [entry.agent_id for entry, _ in agents]
            events("supervising", f"Supervising {counted(len(ids), 'agent')}.", agents=ids)
            try:
                for (entry, station), post in zip(agents, posts, strict=True):
                    for job in self._jobs(entry, station, post):
                        threading.Thread(target=self._do, args=[job], daemon=True).start()
                while True:
                    self._raise_any_fault()
            finally:
                self._stop.carry_out()
                events("stopped", "Stopped.")
                with self._speaking:  # a thread that prints while Python exits would abort it
                    self._is_silent = True

    def _raise_any_fault(self) -> None:
        """It returns now and then, since a signal that another thread got wakes no wait here."""
        try:
            fault = self._faults.get(timeout=0.5)
        except queue.Empty:
            return
        raise fault

    def _jobs(self, entry: Entry, station: Station, post: Post) -> Iterator[Callable[[], None]]:
        def keeper(job: str, words: Sequence[str]) -> Keeper:
            return Keeper(
                [*self._flags, job, *words],
                station.environment(entry.env),
                entry.folder,
                self._events(entry, job),
                self._stop,
                lambda line: self._speak(self._tell, f"{entry.agent_id} {job}: {line}"),
            )

        worker = None if entry.run is None else keeper("run", entry.run.to_words())
        watcher = None if entry.watch is None else keeper("watch", entry.watch)
        yield from (each.serve for each in (worker, watcher) if each)
        if entry.start != ():
            events = self._events(entry, "start")
            yield Starter(entry, station, post, events, self._stop, worker, watcher).serve

    def _events(self, entry: Entry, job: str) -> Events:
        def show(document: dict[str, Any], text: str) -> None:
            self._speak(self._show, document, f"{entry.agent_id} {job}: {text}")

        return Events(show, {"agent_id": entry.agent_id, "job": job})

    def _do(self, job: Callable[[], None]) -> None:
        try:
            job()
        except StoppedError:
            pass
        except Exception as fault:
            self._faults.put(fault)

    def _speak(self, speak: Callable[..., None], *what: object) -> None:
        with self._speaking:
            try:
                if not self._is_silent:
                    speak(*what)
            except OSError as fault:
                self._faults.put(fault)
