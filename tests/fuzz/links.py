"""What a member can put on a link, into a simulated node. A failed commit raises there."""

from unittest.mock import patch

from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Role
from meshnode.wire.v1 import link_pb2
from meshnode.wire.v1.link_pb2 import Body, BodyList, Cursor, Envelope, Frame
from meshnode.wire.v1.log_pb2 import ForkProof
from tests.fuzz.samples import MESSAGE_ID, drafts, encoded, sealed
from tests.fuzz.target import target
from tests.sim.mesh import Mesh


class _Unchecked:
    """In place of the checker of promises, which knows only what was written through it."""

    def __getattr__(self, _):
        return self

    def __call__(self, *_, **__):
        return None


def _linked():
    """The same two nodes each time, so that the seeds name their keys and logs."""
    with patch("tests.sim.mesh.Checker", lambda _: _Unchecked()):
        mesh = Mesh("ab", tracing=False)
    sender, receiver = mesh
    receiver.allow(sender, EVERYTHING, Role.ROOT)
    for node in mesh:
        node.send("alice", "dave", f"from {node.name}").wait()
    return mesh, sender, receiver


def _deliver(mesh, sender, receiver, data):
    process = receiver.process
    link = process.replica.state.links[sender.key].id
    process.driver.receive_frames(link, process.driver.decode(link, data))
    mesh.run(0.3)
    assert "from b" in receiver.unread("dave")


def _envelopes():
    mesh, sender, receiver = _linked()
    mesh.run(0.3)
    log = receiver.process.replica.writer.log
    one, other = (sealed(sender.signing_key, bytes(16), each) for each in drafts(sender.key)[1:3])
    query = link_pb2.TraceQuery(
        query_id=b"q", message_id=MESSAGE_ID, entry=Cursor(log=log, after=1)
    )
    frames = [
        *{each.WhichOneof("type"): each for each in mesh.paths[sender, receiver].frames}.values(),
        Frame(want=Cursor(log=log, after=1)),
        Frame(unwant=log),
        Frame(replay=Cursor(log=log, after=1)),
        Frame(replayed=one),
        Frame(fork=ForkProof(one=one, other=other)),
        Frame(ask_bodies=BodyList(bodies=[Body(log=log, position=1)])),
        Frame(bodies=BodyList(bodies=[Body(log=log, position=1, content=b"text", erased=True)])),
        Frame(trace_query=query),
        Frame(bye=link_pb2.Bye(reason="done")),
    ]
    return encoded(*(Envelope(frames=[frame]) for frame in frames), Envelope(frames=frames[1:4]))


@target(_envelopes, examples=30)
def envelope(data):
    _deliver(*_linked(), data)


@target(lambda: drafts(_linked()[1].key), examples=10)
def signed_batch(data):
    mesh, sender, receiver = _linked()
    frame = Frame(batch=sealed(sender.signing_key, bytes(16), data))
    _deliver(mesh, sender, receiver, Envelope(frames=[frame]).SerializeToString())
    before = sorted(receiver.inbox("bob")), receiver.memories()
    receiver.crash()
    receiver.rebuild()
    receiver.start()
    assert (sorted(receiver.inbox("bob")), receiver.memories()) == before
    receiver.erase()
    return len(receiver.held())
