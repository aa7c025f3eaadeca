from contextlib import closing
from types import SimpleNamespace

import pytest

from meshnode.features.membership.links import IMMEDIATE_SAVES, PeerAccessRecorder
from meshnode.features.membership.queries import read_peer_access
from meshnode.model.names import fingerprint
from meshnode.record.sqlite.database import open_for_writing
from meshnode.trust.scope import Scope
from meshnode.trust.terms import Term


class Noting:
    """The notes over a real store, with each job run at once."""

    def __init__(self, db):
        self.db, self.jobs, self.peers, self.links = db, 0, set(), {}
        self.state = self.driver = self.policy = self.store = self
        self.access_watchers, self.has_untrusted_callers, self.left_in = [], False, set()
        self.notes = PeerAccessRecorder(self)

    def submit(self, job, done):
        self.jobs += 1
        done(job(self))

    def tables(self, which):
        return which(self)

    def hear(self, peer, sender):
        self.peers.add(peer)
        self.links[peer] = SimpleNamespace(access=Term(Scope((sender,))))
        for watcher in self.access_watchers:
            watcher()


@pytest.fixture
def noting(tmp_path):
    with closing(open_for_writing(tmp_path / "store.db")) as db:
        yield Noting(db)


def test_a_peer_that_keeps_changing_its_scope_costs_few_commits(noting, tmp_path):
    for number in range(200):
        noting.hear(b"a", f"agent-{number}")
    assert noting.jobs == IMMEDIATE_SAVES
    noting.notes.save()
    assert read_peer_access(tmp_path / "store.db").scopes[fingerprint(b"a")].senders == (
        "agent-199",
    )


def test_an_absent_peer_keeps_its_note_and_a_former_one_does_not(noting, tmp_path):
    noting.hear(b"absent", "alice")
    noting.hear(b"former", "alice")
    noting.links.clear()
    noting.peers.remove(b"former")
    noting.notes.save()
    assert read_peer_access(tmp_path / "store.db").scopes.keys() == {fingerprint(b"absent")}


def test_a_link_that_only_hands_over_leaves_no_note(noting, tmp_path):
    noting.left_in.add(b"a")
    noting.hear(b"a", "alice")
    noting.notes.save()
    assert read_peer_access(tmp_path / "store.db").scopes == {}
