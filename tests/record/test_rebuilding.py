"""Views that are filled again from the logs equal the ones that grew with them."""

from meshnode.features.interests.tables import InterestTables
from meshnode.model.interests import StoredInterest
from meshnode.trust.scope import NOTHING
from meshnode.wire.v1.log_pb2 import ACK_STATUS_SHOWN
from tests.sim import entries
from tests.sim.records import views_on
from tests.sim.rest import check_rebuilt


def test_a_rebuild_restores_lost_views_and_ends_the_cursors(mesh):
    a, b, c, d = mesh
    b.allow(d, NOTHING)
    erased, read, _ = (a.send("alice", "bob", text).wait() for text in ("erased", "read", "new"))
    b.ack("bob", erased.id).wait()
    b.erase()
    b.ack("bob", read.id)
    c.send("alice", "bob", "new")
    d.send("alice", "bob", "held")
    mesh.run()
    live, epoch, wakes = views_on(b.disk), b.process.store.opened.epoch, list(b.wakes)
    assert all(live[name] for name in ("messages", "repeats", "acks", "agents", "erasures"))
    b.crash()
    b.disk.db.executescript("DELETE FROM acks; DELETE FROM agents; UPDATE inboxes SET unread = 9")
    b.rebuild()
    b.start()
    mesh.run()
    assert views_on(b.disk) == live
    assert (b.unread("bob"), b.wakes) == (["new"], wakes)
    assert b.process.store.opened.epoch != epoch


def test_a_rebuild_remembers_what_was_shown_here_alone(mesh):
    a, b, c, _ = mesh
    a.skew_s = 3600
    sent = [a.send("alice", "bob", "ahead"), b.send("alice", "bob", "own").wait()]
    mesh.run()
    b.write(*entries.ack("bob", [each.id for each in sent], status=ACK_STATUS_SHOWN))
    mesh.run()
    for node, stage in ((b, 1), (c, 0)):
        check_rebuilt(node)
        assert node.disk.rows("SELECT stage FROM messages") == [(stage,)] * 2


def test_a_rebuild_does_not_match_old_memories_against_interests(mesh):
    a = mesh["a"]
    a.remember("alice", "team", "before the interest").wait()
    interest = StoredInterest("id", "alice", "anything", "team", [], None, 0)
    a.run(lambda ledger: ledger.tables(InterestTables).put(interest))
    waiting = a.remember("alice", "team", "after the interest").wait()
    queue = a.disk.rows("SELECT place, id FROM unmatched")
    assert [id_ for _, id_ in queue] == [waiting.id]
    a.crash()
    a.rebuild()
    assert a.disk.rows("SELECT place, id FROM unmatched") == queue
