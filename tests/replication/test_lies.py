"""A peer or a relay that sends what no honest node would."""

import pytest

from meshnode.model.entries import hash_body
from meshnode.replication.chain import Batch
from meshnode.replication.state import LinkChanged
from meshnode.trust.admission import FORKED
from meshnode.trust.scope import NOTHING
from meshnode.wire.v1.link_pb2 import Frame, Span, Stored
from meshnode.wire.v1.log_pb2 import Header, Mark
from tests.sim.liar import Liar
from tests.sim.node import Node


def alter_body(batch, relay):
    batch.bodies[0] = batch.bodies[0].replace(b"pay 1", b"pay 9")


def alter_body_and_hash(batch, relay):
    alter_body(batch, relay)
    header = Header.FromString(batch.headers[0])
    header.body_hash = hash_body(batch.bodies[0])
    batch.headers[0] = header.SerializeToString()


def alter_sender(batch, relay):
    batch.headers[0] = batch.headers[0].replace(b"alice", b"carol")


def claim_as_own(batch, relay):
    batch.log = relay.key + batch.log[32:]


def move_to_another_log(batch, relay):
    batch.log = batch.log[:32] + bytes(16)


def shift(batch, relay):
    batch.first += 1


def drop_an_entry(batch, relay):
    del batch.headers[-1], batch.bodies[-1]


def sign_for_the_origin(batch, relay):
    batch.CopyFrom(Liar(relay, log=batch.log).says("pay 9").batch)


@pytest.mark.parametrize(
    "tamper",
    [
        alter_body,
        alter_body_and_hash,
        alter_sender,
        claim_as_own,
        move_to_another_log,
        shift,
        drop_an_entry,
        sign_for_the_origin,
    ],
)
def test_a_tampered_batch_changes_nothing_and_ends_the_link(mesh, tamper):
    a, b, c, _ = mesh
    frame, before = Liar(a).says("pay 1", "pay 2"), b.disk.db.total_changes
    tamper(frame.batch, c)
    b.notices.clear()
    assert mesh.inject(c, b, frame)
    mesh.run()
    assert (b.disk.db.total_changes, b.wakes) == (before, [])
    down = next(notice for notice in b.notices if isinstance(notice, LinkChanged))
    assert down.peer == c.key and down.down_because.startswith("protocol error")


def test_a_replayed_batch_changes_nothing_and_wakes_nobody(mesh):
    a, b, c, _ = mesh
    receipt = a.send("alice", "bob", "once").wait()
    mesh.run()
    before, frame = b.disk.db.total_changes, Frame(batch=mesh.paths[a, b].batches()[-1])
    assert mesh.inject(a, b, frame) and mesh.inject(c, b, frame)
    mesh.run()
    assert (b.disk.db.total_changes, b.wakes) == (before, [receipt.id])


def test_the_scope_that_counts_is_the_origins_not_the_relays(mesh):
    a, b, c, d = mesh
    mesh.part(b, a, d)
    b.allow(a, NOTHING)
    a.send("alice", "bob", "from a")
    mesh.until(b.held)
    b.allow(c, NOTHING)
    d.send("alice", "bob", "from d")
    mesh.run()
    assert [(shown.text, shown.origin) for shown in b.inbox("bob")] == [("from d", d.key)]


def test_a_strangers_log_is_not_stored(mesh):
    _, b, c, _ = mesh
    before = b.disk.db.total_changes
    assert mesh.inject(c, b, Liar(Node(mesh, "x")).says("hello"))
    mesh.run()
    assert b.disk.db.total_changes == before


def test_an_ack_for_a_head_that_was_never_signed_does_not_count(mesh):
    a, b, c, d = mesh
    mesh.part(a, c, d)
    mesh.paths[a, b].stalled = True
    receipt = a.send("alice", "bob", "unheard")
    mesh.run(0.01)
    mark = Mark(log=a.process.replica.writer.log, position=1, head=bytes(32))
    assert mesh.inject(b, a, Frame(stored=Stored(mark=mark, admitted=[Span(first=1, last=1)])))
    assert not receipt.wait().met


@pytest.mark.parametrize("longer", [[], ["more"], ["more", "still more"]])
def test_a_fork_is_found_and_held_everywhere_from_where_it_starts(mesh, longer):
    a, b, c, d = mesh
    a.crash()
    one = Liar(a)
    shared, other = one.says("shared"), one.twin()
    assert mesh.inject(d, b, shared, one.says("left"))
    assert mesh.inject(d, c, shared, other.says("right"), *map(other.says, longer))
    mesh.run(10)
    for node in (b, c, d):
        assert node.process.replica.state.forks[one.log].position == 2
        assert node.unread("bob") == ["shared"]
        assert set(node.held()) <= {FORKED}


@pytest.mark.parametrize("full", ["b", "bc", "d"])
def test_a_fork_is_not_missed_by_a_node_whose_disk_was_full(mesh, full):
    a, b, c, d = mesh
    mesh.part(a, b, d)
    mesh.part(c, b, d)
    mesh.run()
    one = Liar(d)
    other = one.twin()
    assert mesh.inject(d, b, one.says("left")) and mesh.inject(a, c, other.says("right"))
    mesh.run()
    for name in full:
        mesh[name].disk.full = True
    mesh.join(b, c)
    mesh.run()
    for name in full:
        mesh[name].disk.full = False
    mesh.until(lambda: all(one.log in node.process.replica.state.forks for node in mesh))


def test_a_known_fork_does_not_hide_an_earlier_one(mesh):
    a, b, c, d = mesh
    a.crash()
    mesh.part(d, b, c)
    one = Liar(a)
    early, trunk = one.twin(), one.says("trunk")
    late = one.twin()
    assert mesh.inject(c, b, trunk, one.says("left"))
    assert mesh.inject(b, c, trunk, late.says("right"))
    mesh.until(lambda: one.log in b.process.replica.state.forks)
    d.process.store.append(Batch.verify(early.says("early").batch), lambda _: None)
    d.process.store.add_fork(b.process.replica.state.forks[one.log])
    mesh.run()
    d.restart()
    mesh.join(d, b)
    mesh.run(10)
    assert [node.unread("bob") for node in (b, c, d)] == [[], [], []]
