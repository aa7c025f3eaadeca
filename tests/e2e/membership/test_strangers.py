"""Nothing gets in or out of a node under a false name."""

from datetime import UTC, datetime, timedelta

import grpc
import pytest

from meshnode.lab.mesh import wait_for
from meshnode.trust.certificates import make_leaf
from meshnode.trust.keys import SigningKey
from meshnode.wire.v1.link_pb2 import Cursor, Follow, OriginDigest
from meshnode.wire.v1.log_pb2 import Header
from tests.e2e.fake_peer import FakePeer, LogWriter, leaf_naming, mail_entry
from tests.e2e.rig import cli, next_wake, payloads, woken_until

pytestmark = pytest.mark.processes


def enrolled_key(rig, node, name, **scope):
    """The key of a peer that never runs."""
    peer = rig.add(name, listen=None)
    node.enroll(peer, **scope)
    return SigningKey.load(peer.home.node_key)


@pytest.fixture(scope="module")
def trusted(shared_rig, node):
    return enrolled_key(shared_rig, node, "trusted")


@pytest.fixture(scope="module")
def limited(shared_rig, node):
    return enrolled_key(shared_rig, node, "limited", senders="mallory", namespaces="pub/**")


@pytest.fixture(autouse=True)
def no_link_is_left(node):
    yield
    wait_for("links to close", lambda: not any(p["connected"] for p in node.status()["peers"]))


@pytest.fixture
def bob_heard_nothing(node, bob, listen):
    wakes = listen(node, bob)

    def check():
        last = bob.notify(bob.agent_id, "last", quorum=1)
        return (woken_until(wakes, last), payloads(bob.inbox())) == ([last.id], ["last"])

    return check


@pytest.mark.parametrize("who", ["no certificate", "unenrolled", "false issuer"])
def test_a_stranger_gets_no_link(node, bob, bob_heard_nothing, trusted, limited, who):
    leaf = {
        "no certificate": None,
        "unenrolled": make_leaf(SigningKey.generate()),
        "false issuer": leaf_naming(trusted, limited, "issuer"),
    }[who]
    with FakePeer(node, leaf) as caller:
        caller.send(batch=LogWriter(trusted).message("alice", bob.agent_id, "let me in"))
        with pytest.raises(grpc.RpcError) as refusal:
            next(caller.frames)
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    assert bob_heard_nothing()


def test_a_peer_is_the_key_that_signed_its_leaf(
    node, alice, bob, bob_heard_nothing, trusted, limited
):
    alice.notify(alice.agent_id, "PRIVATE", quorum=1)
    origin = SigningKey.load(node.home.node_key).public
    with FakePeer(node, leaf_naming(trusted, limited, "subject")) as caller:
        assert caller.expect("access").scope.senders == ["mallory"]
        assert [p["name"] for p in node.status()["peers"] if p["connected"]] == ["limited"]

        caller.send(batch=LogWriter(limited).message("alice", bob.agent_id, "as alice"))
        stored = caller.expect("stored")
        assert not stored.admitted
        assert "sender alice is not allowed from limited" in stored.refused[0].reason

        caller.send(follow=Follow(origins=[OriginDigest(origin=origin)]))
        [mark] = next(frame.heads.marks for frame in caller.frames if frame.heads.marks)
        caller.send(replay=Cursor(log=mark.log, after=mark.position - 1))
        batch = caller.expect("replayed")
        assert Header.FromString(batch.headers[-1]).namespace == f"_inbox/{alice.agent_id}"
        assert b"PRIVATE" not in batch.SerializeToString()

        caller.send(
            batch=LogWriter(limited, trusted.public).message("alice", bob.agent_id, "forged")
        )
        assert "its origin did not sign" in caller.expect("bye").reason
    assert bob_heard_nothing()


@pytest.mark.parametrize(
    ("part", "complaint"),
    [("headers", "its origin did not sign"), ("bodies", "does not match its header")],
)
def test_a_tampered_batch_changes_nothing(node, bob, bob_heard_nothing, trusted, part, complaint):
    batch = LogWriter(trusted).message("alice", bob.agent_id, "pay alice")
    getattr(batch, part)[0] = getattr(batch, part)[0].replace(b"alice", b"carol")
    held = node.status()["held"]
    with FakePeer(node, make_leaf(trusted)) as caller:
        caller.send(batch=batch)
        assert complaint in caller.expect("bye").reason
    assert bob_heard_nothing()
    assert node.status()["held"] == held
    assert complaint in node.home.log.read_text()


def test_a_replayed_batch_wakes_nobody(node, bob, listen, trusted):
    wakes, writer = listen(node, bob), LogWriter(trusted)
    once, later = (writer.message("alice", bob.agent_id, text) for text in ("once", "later"))
    with FakePeer(node, make_leaf(trusted)) as caller:
        caller.send(batch=once)
        assert bob.ack(next_wake(wakes).inbox_row_id) == 1
        caller.send(batch=once)
        caller.send(batch=later)
        wake = next_wake(wakes)
    assert [(m.payload, m.id) for m in bob.inbox()] == [("later", wake.inbox_row_id)]
    assert payloads(bob.inbox(include_acked=True)) == ["once", "later"]


@pytest.mark.parametrize(
    "flaw", [{"kind": 99}, {"object_id": bytes(20)}, {"sender": "\x1b[2J"}], ids=str
)
def test_one_bad_entry_of_three_is_held(node, bob, trusted, flaw):
    first, third = (mail_entry("alice", bob.agent_id, text) for text in ("first", "third"))
    header, body = mail_entry("alice", bob.agent_id, "second")
    header.MergeFrom(Header(**flaw))
    held = node.status()["held"]
    with FakePeer(node, make_leaf(trusted)) as caller:
        caller.send(batch=LogWriter(trusted).batch(first, (header, body), third))
        assert [(span.first, span.last) for span in caller.expect("stored").refused] == [(2, 2)]
    assert payloads(bob.inbox()) == ["first", "third"]
    assert node.status()["held"] == held + 1
    assert "\x1b" not in cli(node, "peer", "held").out


def test_a_clock_a_year_ahead_does_not_drag_this_nodes(node, bob, trusted):
    next_year = datetime.now(UTC) + timedelta(days=365)
    header, body = mail_entry("alice", bob.agent_id, "ahead")
    header.clock = int(next_year.timestamp() * 1e6)
    with FakePeer(node, make_leaf(trusted)) as caller:
        caller.send(batch=LogWriter(trusted).batch((header, body)))
        assert caller.expect("stored").admitted
    bob.notify(bob.agent_id, "on time", quorum=1)
    ahead, on_time = bob.inbox()
    assert (ahead.payload, on_time.payload) == ("ahead", "on time")
    assert on_time.created_at < datetime.now(UTC) + timedelta(minutes=5)


def test_a_peer_that_has_not_said_what_it_has_is_not_reported_as_level(node, bob, trusted):
    with FakePeer(node, make_leaf(trusted)) as caller:
        caller.expect("follow")
        assert [peer["lag"] for peer in node.status()["peers"] if peer["connected"]] == [None]


def test_a_node_does_not_talk_to_another_at_its_peers_address(rig):
    a, impostor = rig.running(["a", "impostor"])
    impostor.enroll(a)
    a.enroll(rig.add("b", listen=impostor.config.listen))
    wait_for("the refusal", lambda: "another node" in a.status()["peers"][0]["problem"])
    wait_for("its own refusal", lambda: "not enrolled" in impostor.status()["peers"][0]["problem"])
    assert "cannot reach b at " in a.home.log.read_text()
    assert a.status()["bytes_sent"] == impostor.status()["bytes_received"] == 0
