"""Forks in which one branch is wanted after all: by its origin, or because a cut names it."""

from meshnode.trust.records import Revocation
from meshnode.wire.v1.link_pb2 import Frame
from tests.replication.test_membership import mesh as fleet
from tests.sim import entries
from tests.sim.liar import Liar

__all__ = ["fleet"]


def test_a_resumed_snapshot_takes_back_no_write_that_met_quorum(mesh):
    a = mesh["a"]
    a.send("alice", "bob", "one", w=4).wait()
    log, snapshot = a.process.replica.writer.log, a.disk.copy()
    assert a.send("alice", "bob", "two", w=4).wait().met
    mesh.isolate(a)
    a.crash()
    a.disk = snapshot
    mesh.checker.two_penned.add(log)
    a.start(resumed=log)
    a.send("alice", "bob", "three", w=1).wait()
    mesh.heal()
    mesh.run(10)
    assert all(log in node.process.replica.state.forks for node in mesh)
    assert [sorted(node.unread("bob")) for node in mesh] == [["one", "three", "two"]] * 4


def test_a_revoked_node_cannot_backdate_mail_to_before_its_cut(fleet):
    a, b, c, d = fleet
    d.send("dan", "bob", "one", w=4).wait()
    pen = Liar(d, d.process.replica.writer.log, d.process.replica.writer.tip)
    fleet.isolate(b)
    for text in ("two", "three"):
        d.send("dan", "bob", text, w=3).wait()
    a.log(Revocation(d.key, a.cut_of(d)))
    fleet.run()
    fleet.join(b, d)
    fleet.paths[b, d].stalled = True
    fleet.run(0.5)
    forged = pen.seal(entries.message(fleet.world.random, "dan", "bob", "forged", "f"))
    assert fleet.inject(d, b, Frame(batch=forged.to_wire()))
    fleet.until(lambda: "forged" in b.unread("bob"))
    fleet.heal()
    fleet.run(10)
    assert [node.unread("bob") for node in (a, b, c)] == [["one", "two", "three"]] * 3
    assert b.disk.rows("SELECT header FROM orphans") == [(forged.headers[0],)]


def test_a_graft_never_replaces_what_is_shown(mesh):
    a, b, _, _ = mesh
    other = Liar(a, a.process.replica.writer.log)
    a.send("alice", "bob", "true", w=4).wait()
    branch = other.seal(entries.message(mesh.world.random, "alice", "bob", "false", "f"))
    assert b.run(lambda ledger: ledger.entries.graft(branch)) is None
    assert b.unread("bob") == ["true"]
