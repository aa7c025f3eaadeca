"""The word indexer and the answers that wait for it, over a store that can stall and fail."""

import threading
import time

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.errors import StorageError
from meshnode.search.protocol import Query
from meshnode.search.ranking import INDEX_WAIT_S, Ranker
from meshnode.search.word_indexer import WordIndexer
from tests.search.conftest import ANY, id_of, shown


class Store:
    def __init__(self):
        self.memories = {}
        self.failure = None
        self.busy = threading.Lock()

    def stamps(self):
        return [(id_, 0, memory.stamp) for id_, memory in self.memories.items()]

    def read(self, ids):
        with self.busy:
            if self.failure:
                raise StorageError(self.failure)
            return {id_: self.memories.get(id_) for id_ in ids[:2]}


class Running:
    def __init__(self, index):
        self.store = Store()
        self.indexer = WordIndexer(self.store, index.words, None)
        self._ranker = Ranker(index.path, self.indexer, None)

    def write(self, *names):
        self.store.memories |= {id_of(name): shown("needle") for name in names}
        self.indexer.on_changed(map(id_of, names))

    def ask(self, patience_s=PATIENCE_S):
        """How many are found, and the warnings."""
        came_at = time.monotonic() + patience_s - INDEX_WAIT_S
        answer = self._ranker.answer(
            Query("needle", ANY, 50, False), self.indexer.requested, came_at
        )
        return len(answer.hits), " ".join(answer.warnings)


@pytest.fixture
def running(index):
    running = Running(index)
    thread = threading.Thread(target=running.indexer.run, daemon=True)
    thread.start()
    running.write("first")
    assert running.ask() == (1, "")
    yield running
    running.indexer.finish()
    thread.join()


def test_an_answer_from_an_index_that_is_behind_says_so(running):
    with running.store.busy:
        running.write("second")
        found, warning = running.ask(patience_s=0)
        assert found == 1 and "is behind" in warning
    assert running.ask() == (2, "")


def test_changes_that_overflow_the_backlog_are_found_by_a_rescan(running, monkeypatch):
    monkeypatch.setattr("meshnode.search.word_indexer.BACKLOG_IDS", 3)
    del running.store.memories[id_of("first")]  # unannounced, so only a rescan can notice
    running.write(*range(9))
    assert running.ask() == (9, "")


def test_a_failure_is_named_in_answers_and_loses_no_change(running, monkeypatch):
    monkeypatch.setattr("meshnode.search.word_indexer.RETRY_S", 0.01)
    running.store.failure = "The disk is full."
    running.write("second")
    found, warning = running.ask()
    assert found == 1 and warning.endswith("The disk is full.")
    running.store.failure = None
    wait_for("the index to recover", lambda: running.ask() == (2, ""))
