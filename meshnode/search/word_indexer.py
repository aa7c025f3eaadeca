"""The thread that keeps the word index up to date, and scrubs it after deletes.

A scrub rewrites the index's files, so that they contain no word of a deleted memory.
"""

import logging
import threading
import time
from collections.abc import Iterable

from meshnode.model.errors import StorageError
from meshnode.search.protocol import BACKLOG_IDS
from meshnode.search.source import MemorySource
from meshnode.search.vector_indexer import VectorIndexer
from meshnode.search.word_index import WordIndex

log = logging.getLogger(__name__)

STEP_MEMORIES = 256
SCRUB_S = 2.0
"""A scrub waits this long after a delete, so that one scrub covers several deletes."""
SCRUB_PAUSE_FACTOR = 20
"""The pause after a scrub is at least its processor time multiplied by this."""
RESCAN_S = 600.0
"""The index is compared with the store this often, because the node reports no repairs."""
RETRY_S = 2.0


class WordIndexer:
    """One thread calls `run`. Any thread may call the other methods."""

    def __init__(
        self, source: MemorySource, words: WordIndex, vectors: VectorIndexer | None
    ) -> None:
        self.requested = 1
        """The number of the latest request for an update. Number 1 is the rescan at the start."""
        self.error = ""
        """Why the index cannot be updated, or empty if it can."""
        self._logged_error = ""
        self._source = source
        self._words = words
        self._vectors = vectors
        self._state = threading.Condition()
        self._changed: dict[bytes, None] = {}
        self._completed = 0
        self._rescan_at = 0.0
        self._scrub_at: float | None = None
        self._earliest_scrub_at = 0.0
        self._is_finishing = False

    def on_changed(self, ids: Iterable[bytes]) -> None:
        with self._state:
            self._changed.update(dict.fromkeys(ids))
            if len(self._changed) > BACKLOG_IDS:
                self.rescan()
            self.requested += 1
            self._state.notify_all()

    def rescan(self) -> None:
        with self._state:
            self._changed.clear()
            self._rescan_at = 0.0
            self.requested += 1
            self._state.notify_all()

    def finish(self) -> None:
        """Makes `run` return after a last update and scrub."""
        with self._state:
            self._is_finishing = True
            self._state.notify_all()

    def wait_for(self, request: int, deadline: float) -> bool:
        """Waits until the request with this number is completed, and returns whether it is."""
        with self._state:
            self._state.wait_for(
                lambda: self._completed >= request or self.error, deadline - time.monotonic()
            )
            return self._completed >= request

    def run(self) -> None:
        is_last = False
        while not is_last:
            with self._state:
                due = min(self._rescan_at, self._scrub_at or self._rescan_at)
                self._state.wait_for(
                    lambda: self._completed < self.requested or self._is_finishing,
                    due - time.monotonic(),
                )
                is_last = self._is_finishing
            try:
                self._update()
                self._scrub_if_due(at_once=is_last)
                self.error = ""
            except StorageError as fault:
                self._on_error(str(fault))

    def _update(self) -> None:
        with self._state:
            request, ids, self._changed = self.requested, list(self._changed), {}
            if is_rescan := self._rescan_at <= time.monotonic():
                self._rescan_at = time.monotonic() + RESCAN_S
        self._index(self._differences() if is_rescan else ids)
        if self._vectors and not self._completed:
            self._vectors.on_start(self._words.digests())
        with self._state:
            self._completed = request
            self._state.notify_all()

    def _differences(self) -> list[bytes]:
        """The ids of removed memories, then those of new or changed ones, oldest first."""
        indexed = self._words.stamps()
        stamps = self._source.stamps()
        stale = sorted((at, id_) for id_, at, stamp in stamps if indexed.pop(id_, None) != stamp)
        return [*indexed, *(id_ for _, id_ in stale)]

    def _index(self, ids: list[bytes]) -> None:
        done = 0
        while done < len(ids):
            step = self._source.read(ids[done : done + STEP_MEMORIES])
            self._words.apply(step)
            if self._vectors and self._completed:
                self._vectors.on_changed(step)
            done += len(step)

    def _scrub_if_due(self, *, at_once: bool) -> None:
        if not self._words.needs_scrub:
            return
        self._scrub_at = self._scrub_at or max(time.monotonic() + SCRUB_S, self._earliest_scrub_at)
        if at_once or self._scrub_at <= time.monotonic():
            began = time.thread_time()
            try:
                self._words.scrub()
            finally:
                now = time.monotonic()
                self._earliest_scrub_at = now + SCRUB_PAUSE_FACTOR * (time.thread_time() - began)
                again_at = max(now + SCRUB_S, self._earliest_scrub_at)
                self._scrub_at = again_at if self._words.needs_scrub else None

    def _on_error(self, error: str) -> None:
        if error != self._logged_error:
            log.error("the search index cannot be kept up: %s", error)
        self.error = self._logged_error = error
        self.rescan()
        with self._state:
            self._state.wait_for(lambda: self._is_finishing, RETRY_S)
