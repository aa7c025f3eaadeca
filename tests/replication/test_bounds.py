"""What a member can make others send, store or wait for."""

import pytest

from meshnode.model import limits
from meshnode.model.entries import hash_body
from meshnode.model.errors import TooLargeError
from meshnode.replication import streams
from meshnode.replication.chain import Fork
from meshnode.replication.effects import Write
from meshnode.replication.sender import WINDOW_BYTES
from meshnode.trust.scope import EVERYTHING, Scope
from meshnode.wire.v1.link_pb2 import Body, BodyList, Frame, Heads
from meshnode.wire.v1.log_pb2 import Header, Mark
from tests.sim import entries
from tests.sim.liar import Liar
from tests.sim.mesh import Mesh


def test_a_false_claim_does_not_make_a_node_open_new_logs(mesh):
    a, b, _, d = mesh
    for number in range(20):
        a.send("alice", "bob", str(number)).wait()
        claim = Mark(log=a.process.replica.writer.log, position=99, head=bytes(32))
        assert mesh.inject(d, a, Frame(heads=Heads(marks=[claim])))
        mesh.run(0.02)
    assert len(b.cut_of(a)) == 1 and len(b.unread("bob")) == 20


def test_a_peer_that_answers_slowly_does_not_keep_bodies_from_coming():
    mesh = Mesh("abd")
    a, b, d = mesh
    b.register("bob")
    a.allow(b, Scope(senders=("x",), mail_to=("*",)))
    mesh.part(a, d)
    a.send("alice", "bob", "real", w=1)
    mesh.run(100)
    decoys = [entries.message(mesh.world.random, "m", "aaa", "", str(n))[0] for n in range(200)]
    d.process.replica._responder.on_request = lambda *_: None
    batch = Liar(d).seal(*[(header, b"") for header in decoys])
    assert mesh.inject(d, b, Frame(batch=batch.to_wire()))
    bodies = b.process.replica._bodies

    def asked_of_d():
        return bodies._sweep and bodies._sweep.link.peer == d.key and bodies._sweep.asked

    mesh.until(asked_of_d)
    a.allow(b, EVERYTHING)
    for _ in range(3):
        if asked := asked_of_d():
            one = Body(log=asked[0].log, position=asked[0].position)
            assert mesh.inject(d, b, Frame(bodies=BodyList(bodies=[one])))
        mesh.run(9)
    assert b.unread("bob") == ["real"]


def test_many_large_fork_proofs_stay_within_the_window(mesh, monkeypatch):
    monkeypatch.setattr(streams, "VERSION", 1)  # so that nothing else holds them back
    a, b, c, _ = mesh
    mesh.isolate(b)
    mesh.isolate(c)
    bulk = [(Header(kind=99, nonce=bytes(limits.HEADER_BYTES - 100)), b"")] * 16
    for _ in range(20):
        one = Liar(a)
        other = one.twin()
        fork = Fork.between(one.seal(*bulk), other.seal((Header(kind=98), b""), *bulk))
        b.process.store.add_fork(fork)
    assert 20 * len(fork.proof) > 2 * WINDOW_BYTES
    mesh.run()
    c.disk.commit_s = 0.05
    mesh.join(b, c)
    path, back = mesh.paths[b, c], mesh.paths[c, b]
    mesh.until(lambda: c.key in b.process.replica.state.links)
    mesh.until(lambda: b.process.replica.state.links[c.key].follows)
    back.stalled = True
    mesh.run(5)
    sent = sum(frame.ByteSize() for frame in path.frames if frame.HasField("fork"))
    assert 0 < sent <= WINDOW_BYTES
    back.stalled = False
    mesh.until(lambda: len(c.process.replica.state.forks) == 20)


def test_an_oversized_late_body_is_not_taken(mesh):
    _, b, _, d = mesh
    header, body = entries.message(mesh.world.random, "alice", "bob", "x" * limits.BODY_BYTES, "k")
    assert header.body_hash == hash_body(body) and len(body) > limits.BODY_BYTES
    batch = Liar(d).seal((header, b""))
    assert mesh.inject(d, b, Frame(batch=batch.to_wire()))
    mesh.until(lambda: b.disk.rows("SELECT * FROM missing"))
    late = Body(log=batch.log, position=1, content=body)
    assert mesh.inject(d, b, Frame(bodies=BodyList(bodies=[late])))
    mesh.run()
    sql = "SELECT held, body FROM entries WHERE header = ?"
    assert b.disk.rows(sql, batch.headers) == [(None, None)]


def test_an_answer_with_bodies_stays_within_a_batch(mesh):
    a, b, _, _ = mesh
    for number in range(5):
        a.send("alice", "bob", "x" * 900_000, key=str(number), w=4).wait()
    log = a.process.replica.writer.log
    asked = [Body(log=log, position=position) for position in [1, 2, 3, 4, 5] * 50]
    assert mesh.inject(b, a, Frame(ask_bodies=BodyList(bodies=asked)))
    mesh.run()
    (answer,) = [frame.bodies for frame in mesh.paths[a, b].frames if frame.HasField("bodies")]
    assert 0 < sum(len(body.content) for body in answer.bodies) <= limits.BATCH_BODY_BYTES


@pytest.mark.parametrize(
    ("header", "body"),
    [(Header(kind=99, nonce=bytes(limits.HEADER_BYTES)), b""), (Header(), bytes(3 * limits.MIB))],
    ids=["header", "body"],
)
def test_a_write_that_peers_would_refuse_is_never_signed(mesh, header, body):
    a, b, _, _ = mesh
    neighbour, oversized = a.send("alice", "bob", "beside it"), a.write(header, body)
    assert isinstance(oversized.wait().outcome, TooLargeError) and neighbour.wait().met

    outcomes = []
    a.process.driver.append([Write(header, body, outcomes.append)], lambda: outcomes.append(None))
    assert a.send("alice", "bob", "after it").wait().met
    assert list(map(type, outcomes)) == [TooLargeError, type(None)]
    assert b.unread("bob") == ["beside it", "after it"]
