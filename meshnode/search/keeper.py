"""The thread that keeps the word index level with the store, and scrubs it after deletes."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Protocol

from meshnode.model.errors import StorageError
from meshnode.search.protocol import BACKLOG_IDS
from meshnode.search.source import STEP_MEMORIES, Source
from meshnode.search.words import Words

log = logging.getLogger(__name__)

SCRUB_S = 2.0
"""From a delete to the scrub, so that one serves for several."""
SCRUB_REST = 20
"""After a scrub, the next waits so many times the processor time that it took."""
REVIEW_S = 600.0
"""A body that could not be read here may be mended with no change being announced."""
RETRY_S = 2.0


class Follower(Protocol):
    """Is told the digest of each memory's text."""

    def begin(self, digests: Mapping[bytes, bytes]) -> None:
        """All of them, once the index is level for the first time."""

    def follow(self, digests: Mapping[bytes, bytes | None]) -> None:
        """Those that changed since. None for a memory that is gone."""


class Keeper:
    """Work comes with tickets, which count up. `run` is for one thread, and the rest for any."""

    def __init__(self, source: Source, words: Words, follower: Follower | None) -> None:
        self.ticket = 1
        """The last one given. The first is for the review at the start."""
        self.trouble = ""
        """Why the index cannot be kept up, while it cannot."""
        self._logged = ""
        self._source = source
        self._words = words
        self._follower = follower
        self._state = threading.Condition()
        self._changed: dict[bytes, None] = {}
        self._reached = 0
        self._review_at = 0.0
        self._scrub_at: float | None = None
        self._rested_at = 0.0
        self._is_finishing = False

    def on_changed(self, ids: Iterable[bytes]) -> None:
        with self._state:
            self._changed.update(dict.fromkeys(ids))
            if len(self._changed) > BACKLOG_IDS:
                self.review()
            self.ticket += 1
            self._state.notify_all()

    def review(self) -> None:
        with self._state:
            self._changed.clear()
            self._review_at = 0.0
            self.ticket += 1
            self._state.notify_all()

    def finish(self) -> None:
        """Has `run` return, once it has erased what it was told of."""
        with self._state:
            self._is_finishing = True
            self._state.notify_all()

    def wait_for(self, ticket: int, deadline: float) -> bool:
        with self._state:
            self._state.wait_for(
                lambda: self._reached >= ticket or self.trouble, deadline - time.monotonic()
            )
            return self._reached >= ticket

    def run(self) -> None:
        is_last = False
        while not is_last:
            with self._state:
                due = min(self._review_at, self._scrub_at or self._review_at)
                self._state.wait_for(
                    lambda: self._reached < self.ticket or self._is_finishing,
                    due - time.monotonic(),
                )
                is_last = self._is_finishing
            try:
                self._catch_up()
                self._scrub_if_due(at_once=is_last)
                self.trouble = ""
            except StorageError as fault:
                self._on_trouble(str(fault))

    def _catch_up(self) -> None:
        with self._state:
            ticket, ids, self._changed = self.ticket, list(self._changed), {}
            if is_review := self._review_at <= time.monotonic():
                self._review_at = time.monotonic() + REVIEW_S
        self._index(self._differences() if is_review else ids)
        if self._follower and not self._reached:
            self._follower.begin(self._words.digests())
        with self._state:
            self._reached = ticket
            self._state.notify_all()

    def _differences(self) -> list[bytes]:
        """What is gone, then what is new or changed, the oldest first."""
        indexed = self._words.stamps()
        stamps = self._source.stamps()
        stale = sorted((age, id_) for id_, age, stamp in stamps if indexed.pop(id_, None) != stamp)
        return [*indexed, *(id_ for _, id_ in stale)]

    def _index(self, ids: list[bytes]) -> None:
        done = 0
        while done < len(ids):
            step = self._source.read(ids[done : done + STEP_MEMORIES])
            self._words.apply(step)
            if self._follower and self._reached:
                self._follower.follow({id_: s.digest if s else None for id_, s in step.items()})
            done += len(step)

    def _scrub_if_due(self, *, at_once: bool) -> None:
        if not self._words.has_remains:
            return
        self._scrub_at = self._scrub_at or max(time.monotonic() + SCRUB_S, self._rested_at)
        if at_once or self._scrub_at <= time.monotonic():
            began = time.thread_time()
            try:
                self._words.scrub()
            finally:
                now = time.monotonic()
                self._rested_at = now + SCRUB_REST * (time.thread_time() - began)
                again_at = max(now + SCRUB_S, self._rested_at)
                self._scrub_at = again_at if self._words.has_remains else None

    def _on_trouble(self, trouble: str) -> None:
        if trouble != self._logged:
            log.error("the search index cannot be kept up: %s", trouble)
        self.trouble = self._logged = trouble
        self.review()
        with self._state:
            self._state.wait_for(lambda: self._is_finishing, RETRY_S)
