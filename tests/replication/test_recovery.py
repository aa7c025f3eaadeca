"""Crashes, old backups, lost stores, clones and full disks."""

from meshnode.model.errors import OutcomeUnknownError, StorageError
from meshnode.replication.effects import KeyUsedTwice
from meshnode.wire.v1.link_pb2 import Frame
from tests.sim import entries
from tests.sim.disk import Disk
from tests.sim.liar import Liar
from tests.sim.node import Node


def test_a_node_restored_from_an_old_backup_writes_on_and_regains_its_own(mesh):
    a = mesh["a"]
    a.send("alice", "bob", "before").wait()
    backup = a.disk.copy()
    a.send("alice", "bob", "lost").wait()
    a.restart(backup)
    a.send("alice", "bob", "after")
    mesh.run()
    assert [sorted(node.unread("bob")) for node in mesh] == [["after", "before", "lost"]] * 4
    mesh.checker.check_at_rest()


def test_a_wiped_node_writes_on_and_wakes_only_for_what_is_unread(mesh):
    a, b, _, _ = mesh
    done, waiting = a.send("alice", "bob", "done"), a.send("alice", "bob", "waiting").wait()
    b.ack("bob", done.id, w=2).wait()
    b.wakes.clear()
    b.restart(Disk(b.disk.local))
    b.send("bob", "alice", "back")
    mesh.run()
    assert (b.unread("bob"), a.unread("alice")) == (["waiting"], ["back"])
    assert b.wakes == [waiting.id]


def test_a_crash_between_send_and_commit_gets_the_entry_back(mesh):
    a, b, _, _ = mesh
    a.disk.commit_s = 0.5
    receipt = a.send("alice", "bob", "in flight")
    mesh.until(lambda: b.wakes)
    mesh.run(0.1)
    assert receipt.outcome is None
    a.restart()
    assert not a.unread("bob")
    mesh.until(lambda: a.unread("bob") == ["in flight"])


def test_a_failed_commit_ends_the_log_and_says_what_is_known(mesh):
    a, b, _, _ = mesh
    log, a.disk.full = a.process.replica.writer.log, True
    assert isinstance(a.send("alice", "bob", "sent").wait().outcome, OutcomeUnknownError)
    assert isinstance(a.send("alice", "bob", "unsent").wait().outcome, StorageError)
    assert a.process.replica.writer.log != log
    a.disk.full = False
    assert a.send("alice", "bob", "sent").wait().met
    mesh.run(3)
    assert (b.unread("bob"), len(b.wakes)) == (["sent"], 1)
    mesh.checker.check_at_rest()


def test_a_peer_with_a_full_disk_does_not_count_and_recovers_by_itself(mesh):
    a, b, _, _ = mesh
    b.disk.full = True
    assert a.send("alice", "bob", "later", w=4).wait().outcome.acks == 3
    assert not b.wakes
    b.disk.full = False
    assert mesh.until(lambda: b.wakes) < 2


def test_a_running_clone_raises_an_alert_and_loses_nothing(mesh):
    a, b, _, _ = mesh
    clone = mesh.nodes["a2"] = Node(mesh, "a", a.signing_key)
    clone.disk = a.disk.copy()
    clone.start()
    a.send("alice", "bob", "original")
    clone.send("alice", "bob", "clone")
    mesh.run(3)
    assert KeyUsedTwice(a.key) in b.notices
    assert sorted(b.unread("bob")) == ["clone", "original"]


def test_an_honest_origin_appends_its_forked_entries_again(mesh):
    a, b, c, d = mesh
    a.send("alice", "bob", "shared", w=4).wait()
    writer = a.process.replica.writer
    snapshot = Liar(a, writer.log, writer.tip)
    mesh.part(c, b, d)
    mesh.paths[c, a].stalled = True
    assert mesh.inject(a, c, snapshot.says("from the snapshot"))
    assert a.send("alice", "bob", "honest").wait().met
    mesh.heal()
    mesh.run(10)
    assert all(snapshot.log in node.process.replica.state.forks for node in mesh)
    both_branches = ["from the snapshot", "honest", "shared"]
    assert [sorted(node.unread("bob")) for node in mesh] == [both_branches] * 4
    count = a.disk.rows("SELECT count(*) FROM entries")
    a.restart()
    a.send("alice", "bob", "later")
    mesh.run()
    assert a.disk.rows("SELECT count(*) - 1 FROM entries") == count


def test_a_body_that_its_origin_lacks_is_fetched_from_another_peer(mesh):
    a, b, c, _ = mesh
    mesh.run(100)
    batch = Liar(a).seal(entries.message(mesh.world.random, "alice", "bob", "text", "key"))
    c.run(lambda ledger: ledger.entries.append(batch))
    mesh.part(a, c, mesh["d"])
    mesh.inject(a, b, Frame(batch=batch.without_bodies().to_wire()))
    mesh.until(lambda: b.unread("bob") == ["text"])
