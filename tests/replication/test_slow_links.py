"""Large messages on slow links: they arrive once, in about the time that the link needs."""

import pytest

from meshnode.replication import streams
from meshnode.replication.state import LinkChanged
from meshnode.trust.scope import EVERYTHING, Scope
from meshnode.wire.v1.link_pb2 import Frame, Piece
from tests.sim.mesh import Mesh
from tests.sim.network import Line

SIZE = 1_000_000
LARGE = "x" * SIZE


def linked(names):
    mesh = Mesh(names, tracing=False)
    mesh["b"].register("bob")
    mesh.run()
    return mesh


def throttle(mesh, pairs, kbit_s, delay_s=0.02):
    """These paths share one line. Returns the time that it needs for the large message."""
    line = Line(kbit_s * 125)
    for one, other in pairs:
        mesh.paths[one, other].line = line
        mesh.paths[one, other].delay_s = mesh.paths[other, one].delay_s = delay_s
    return SIZE / line.bytes_per_s


def drops(mesh):
    notices = (notice for node in mesh for notice in node.notices)
    reasons = [notice.down_because for notice in notices if isinstance(notice, LinkChanged)]
    return [reason for reason in reasons if reason and streams.DUPLICATE not in reason]


def received(mesh, node):
    return sum(mesh.paths[other, node].sent_bytes for other in mesh)


@pytest.mark.parametrize(("kbit_s", "delay_s"), [(64, 0.02), (64, 0.3), (256, 0.02), (1000, 0.1)])
def test_a_large_message_arrives_once_in_about_the_wire_time(kbit_s, delay_s):
    a, b = mesh = linked("ab")
    wire_s = throttle(mesh, [(a, b)], kbit_s, delay_s)
    throttle(mesh, [(b, a)], kbit_s, delay_s)
    a.send("alice", "bob", LARGE, key="large")
    a.send("alice", "bob", "behind it")
    assert mesh.until(lambda: len(b.wakes) == 2, 2 * wire_s) < 1.3 * wire_s
    mesh.run(20)
    assert b.unread("bob") == [LARGE, "behind it"]
    assert received(mesh, b) < 1.05 * SIZE and not drops(mesh)


def test_a_busy_link_carries_acks_and_shows_no_false_clock_offset():
    a, b = mesh = linked("ab")
    throttle(mesh, [(a, b)], 64)
    a.send("alice", "bob", LARGE, key="large")
    mesh.run(10)
    for number in range(10):
        assert b.send("bob", "alice", str(number)).wait().met
        mesh.run(5)
        for node, peer in ((a, b), (b, a)):
            assert abs(node.process.replica.state.links[peer.key].clock_offset_s) < 0.05
    assert not b.wakes
    b.skew_s = 100
    mesh.run(15)
    assert 98 < a.process.replica.state.links[b.key].clock_offset_s < 102


def test_a_node_behind_a_slow_link_does_not_fetch_it_from_its_other_peers_too():
    a, b, c, d = mesh = linked("abcd")
    wire_s = throttle(mesh, [(a, b), (c, b), (d, b)], 64)
    assert a.send("alice", "bob", LARGE, key="large").wait().met
    assert mesh.until(lambda: b.wakes, 2 * wire_s) < 1.3 * wire_s
    mesh.run(20)
    assert received(mesh, b) < 1.05 * SIZE and not drops(mesh)


def test_a_slow_uplink_serves_the_recipient_first():
    a, b, c, d = mesh = linked("abcd")
    wire_s = throttle(mesh, [(a, b), (a, c), (a, d)], 64)
    receipt = a.send("alice", "bob", LARGE, key="large")
    assert mesh.until(lambda: b.wakes, 4 * wire_s) < 1.3 * wire_s
    mesh.until(lambda: c.has_admitted(receipt) and d.has_admitted(receipt), 10)
    assert not drops(mesh)


@pytest.mark.parametrize("size", [60_000, 300_000])
def test_many_peers_do_not_choke_a_slow_uplink(size):
    a, b, *_ = mesh = linked("abcdefgh")
    throttle(mesh, [(a, other) for other in mesh], 64)
    a.send("alice", "bob", "x" * size, key="large")
    mesh.until(lambda: b.wakes, 2 * size / 8000)
    mesh.run(30)
    assert not drops(mesh)


def test_many_small_messages_do_not_hold_up_the_other_direction():
    a, b = mesh = linked("ab")
    throttle(mesh, [(a, b)], 64)
    for number in range(100):
        a.send("alice", "bob", "x" * 3000, key=str(number))
        mesh.run(0.01)
    mesh.run(5)
    assert b.send("bob", "alice", "back").wait().met


def test_a_quick_relay_takes_over_from_a_slow_link():
    a, b, _ = mesh = linked("abc")
    throttle(mesh, [(a, b)], 64)
    for number in range(40):
        a.send("alice", "bob", "x" * 20_000, key=str(number))
        mesh.run(1)
    assert len(b.wakes) >= 38


def test_a_late_body_is_asked_for_once_over_a_slow_link():
    a, b = mesh = linked("ab")
    a.allow(b, Scope(senders=("x",)))
    a.send("alice", "bob", LARGE, key="large", w=1)
    mesh.run()
    wire_s = throttle(mesh, [(a, b)], 256)
    a.allow(b, EVERYTHING)
    assert mesh.until(lambda: b.wakes, 2 * wire_s) < 1.3 * wire_s
    mesh.run(20)
    assert received(mesh, b) < 1.05 * SIZE


def test_a_body_that_a_scoped_relay_lacks_is_fetched_once_from_far_away():
    a, b, c, relay = mesh = linked("abcr")
    mesh.part(a, b)
    mesh.part(c, relay)
    a.allow(relay, Scope(senders=("x",)))
    throttle(mesh, [(c, b)], 256, delay_s=0.2)
    mesh.run(12)
    a.send("alice", "bob", LARGE, key="large", w=1)
    mesh.run(100)
    assert b.wakes and mesh.paths[c, b].sent_bytes < 1.05 * SIZE


def test_a_long_but_wide_link_needs_few_round_trips():
    a, b = mesh = linked("ab")
    throttle(mesh, [(a, b)], 100_000, delay_s=0.1)
    mesh.run(11)
    a.restart()
    mesh.run(5)
    assert a.send("alice", "bob", LARGE, key="large").wait().met


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("offset_s", [0.0, 0.6, 1.9])
def test_a_black_hole_is_noticed_within_ten_seconds(busy, offset_s):
    a, b = mesh = linked("ab")
    throttle(mesh, [(a, b)], 64)
    a.send("alice", "bob", LARGE if busy else "small", key="k")
    mesh.run(5 + offset_s)
    mesh.paths[a, b].stalled = mesh.paths[b, a].stalled = True
    mesh.until(lambda: not (a.process.replica.state.links or b.process.replica.state.links), 10)


def test_a_peer_of_version_1_is_sent_no_pieces(monkeypatch):
    monkeypatch.setattr(streams, "VERSION", 1)
    a, b = mesh = linked("ab")
    assert a.send("alice", "bob", LARGE, key="large").wait().met
    assert not any(frame.HasField("piece") for frame in mesh.paths[a, b].frames)


@pytest.mark.parametrize(
    ("pieces", "fault"),
    [
        ([Piece(content=bytes(streams.FRAME_BYTES // 2 + 1))] * 2, "past the limit"),
        ([Piece(content=Frame(piece=Piece(last=True)).SerializeToString(), last=True)], "within"),
    ],
)
def test_pieces_that_make_no_frame_end_the_link(pieces, fault):
    a, b = mesh = linked("ab")
    assert mesh.inject(a, b, *(Frame(piece=piece) for piece in pieces))
    mesh.run(0.01)
    assert any(fault in reason for reason in drops(mesh))
