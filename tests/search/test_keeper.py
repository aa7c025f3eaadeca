"""The keeper and the answers that wait for it, over a store that can stall and fail."""

import threading
import time

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.errors import StorageError
from meshnode.search.answering import CATCH_UP_S, Answering
from meshnode.search.keeper import Keeper
from meshnode.search.protocol import Query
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


class Kept:
    def __init__(self, index):
        self.store = Store()
        self.keeper = Keeper(self.store, index.words, None)
        self._answering = Answering(index.path, self.keeper, None)

    def write(self, *names):
        self.store.memories |= {id_of(name): shown("needle") for name in names}
        self.keeper.on_changed(map(id_of, names))

    def ask(self, patience_s=PATIENCE_S):
        """How many are found, and the warnings."""
        came_at = time.monotonic() + patience_s - CATCH_UP_S
        answer = self._answering.answer(
            Query("needle", ANY, 50, False), self.keeper.ticket, came_at
        )
        return len(answer.hits), " ".join(answer.warnings)


@pytest.fixture
def kept(index):
    kept = Kept(index)
    thread = threading.Thread(target=kept.keeper.run, daemon=True)
    thread.start()
    kept.write("first")
    assert kept.ask() == (1, "")
    yield kept
    kept.keeper.finish()
    thread.join()


def test_an_answer_from_an_index_that_is_behind_says_so(kept):
    with kept.store.busy:
        kept.write("second")
        found, warning = kept.ask(patience_s=0)
        assert found == 1 and "is behind" in warning
    assert kept.ask() == (2, "")


def test_changes_that_overflow_the_backlog_are_found_by_a_review(kept, monkeypatch):
    monkeypatch.setattr("meshnode.search.keeper.BACKLOG_IDS", 3)
    del kept.store.memories[id_of("first")]  # unannounced, so only a review can notice
    kept.write(*range(9))
    assert kept.ask() == (9, "")


def test_a_failure_is_named_in_answers_and_loses_no_change(kept, monkeypatch):
    monkeypatch.setattr("meshnode.search.keeper.RETRY_S", 0.01)
    kept.store.failure = "The disk is full."
    kept.write("second")
    found, warning = kept.ask()
    assert found == 1 and warning.endswith("The disk is full.")
    kept.store.failure = None
    wait_for("the index to recover", lambda: kept.ask() == (2, ""))
