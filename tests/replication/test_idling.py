"""What cannot be had or stored is asked for again when that may help, and no more often."""

import pytest

from meshnode.model import limits
from meshnode.replication import streams
from meshnode.trust.scope import EVERYTHING, Scope
from meshnode.wire.v1.link_pb2 import Body, BodyList, Frame
from tests.sim import rest
from tests.sim.liar import Liar
from tests.sim.mesh import Mesh


def asked(mesh, one, other):
    return sum(len(frame.ask_bodies.bodies) for frame in mesh.paths[one, other].frames)


def erased_before_two_join(count):
    a, b, c, d = mesh = Mesh(tracing=False)
    mesh.isolate(c)
    mesh.isolate(d)
    ids = [a.send("alice", "bob", str(number)).id for number in range(count)]
    mesh.run()
    for start in range(0, count, limits.ACK_IDS):
        b.ack("bob", *ids[start : start + limits.ACK_IDS])
    mesh.run()
    assert a.erase() == b.erase() == count
    return mesh


@pytest.mark.parametrize("version", [1, 2])
def test_joiners_after_retention_go_quiet_and_stay_so_on_a_new_link(version, monkeypatch):
    monkeypatch.setattr(streams, "VERSION", version)
    _, _, c, d = mesh = erased_before_two_join(600)
    mesh.heal()
    rest.check_quiet(mesh)
    mesh.snap(c, d)
    mesh.run(5)
    before = asked(mesh, c, d)
    c.restart()
    mesh.run(5)
    assert asked(mesh, c, d) == before > 0


def test_a_peer_that_lacks_a_body_is_asked_again_only_when_it_has_gained_some():
    a, b, c = mesh = Mesh("abc")
    mesh.part(a, c)
    a.allow(b, Scope(senders=("x",)))
    a.send("alice", "bob", "withheld", w=1)
    rest.check_quiet(mesh)
    assert asked(mesh, c, b) and not c.unread("bob")
    a.allow(b, EVERYTHING)
    mesh.until(lambda: c.unread("bob") == ["withheld"], 3)


def test_a_peer_with_a_longer_retention_still_supplies_acked_mail():
    a, b, c = mesh = Mesh("abc")
    mesh.isolate(c)
    b.ack("bob", a.send("alice", "bob", "kept by b").wait().id)
    mesh.run()
    assert a.erase()
    mesh.join(a, c)
    mesh.run(5)
    mesh.join(b, c)
    mesh.until(lambda: [shown.text for shown in c.inbox("bob")] == ["kept by b"])


@pytest.mark.parametrize("as_late_bodies", [False, True])
def test_a_full_disk_does_not_download_its_backlog_over_and_over(as_late_bodies):
    a, b = mesh = Mesh("ab", tracing=False)
    if as_late_bodies:
        a.allow(b, Scope(senders=("x",)))
    else:
        mesh.isolate(b)
    for number in range(60):
        a.send("alice", "bob", "x" * 200_000, key=str(number), w=1).wait()
        if number % 10 == 9:
            a.restart()
    mesh.run()
    b.disk.full = True
    mesh.join(a, b)
    a.allow(b, EVERYTHING)
    mesh.run(60)
    before = mesh.paths[a, b].sent_bytes
    mesh.run(120)
    assert 0 < mesh.paths[a, b].sent_bytes - before < 20 * limits.MIB
    b.disk.full = False
    mesh.run(3)
    assert len(b.unread("bob")) == 60


def test_a_live_memory_that_a_peer_once_called_erased_is_asked_for_again():
    a, b = mesh = Mesh("ab")
    a.allow(b, Scope(senders=("x",)))
    a.remember("alice", "notes", "a fact", w=1)
    mesh.run()
    erased = Body(log=a.process.replica.writer.log, position=1, erased=True)
    assert mesh.inject(a, b, Frame(bodies=BodyList(bodies=[erased])))
    mesh.run()
    a.allow(b, EVERYTHING)
    mesh.until(b.memories, 3)


def test_a_comparison_that_a_peer_could_not_serve_is_made_again(monkeypatch):
    a, b, c = mesh = Mesh("abc")
    mesh.part(b, c)
    mesh.run()
    pen = Liar(a)
    for node, each in ((b, pen.twin()), (c, pen)):
        assert mesh.inject(a, node, each.says(f"for {node.name}"))
        monkeypatch.setattr(node.process.store, "read_batch", lambda *asked: asked[-1](None))
    mesh.run(0.01)
    a.crash()
    mesh.join(b, c)
    mesh.run(5)
    assert not b.process.replica.state.forks
    monkeypatch.undo()
    mesh.until(lambda: b.process.replica.state.forks, 40)
