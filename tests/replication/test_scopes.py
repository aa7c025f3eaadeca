"""What a node may write is held or shown by each receiver; what it may read, by each holder."""

from dataclasses import replace

import pytest

from meshnode.model import limits
from meshnode.trust.scope import EVERYTHING, Scope
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.link_pb2 import Body, BodyList, Cursor, Frame
from meshnode.wire.v1.log_pb2 import Header, Mail
from tests.sim import entries

ONLY_ALICE = replace(EVERYTHING, senders=("alice",))
BLIND = Scope(senders=("dave",), mail_to=("*",))


def everything_sent_to(mesh, node):
    return b"".join(f.SerializeToString() for peer in mesh for f in mesh.paths[peer, node].frames)


def test_a_held_entry_does_not_count_and_does_not_block(mesh):
    a, b, _, _ = mesh
    b.allow(a, ONLY_ALICE)
    receipts = [a.send(sender, "bob", f"{n}", w=4) for n, sender in enumerate(["eve", "alice"] * 2)]
    assert [receipt.wait().outcome.acks for receipt in receipts] == [3, 4, 3, 4]
    assert b.unread("bob") == ["1", "3"]


def test_widening_admits_held_mail_and_wakes_once(mesh):
    a, b, _, _ = mesh
    b.allow(a, ONLY_ALICE)
    receipt = a.send("eve", "bob", "early")
    mesh.run()
    assert not b.wakes
    b.allow(a, EVERYTHING)
    mesh.run()
    assert (b.unread("bob"), b.wakes, b.held()) == (["early"], [receipt.id], [])


def test_held_bodies_past_the_budget_are_fetched_once_allowed(mesh, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BODY_BYTES", 1500)
    a, b, _, _ = mesh
    b.allow(a, ONLY_ALICE)
    for letter in "xyz":
        a.send("eve", "bob", letter * 1000, key=letter)
    mesh.run()
    assert b.disk.rows("SELECT count(*), count(body) FROM entries WHERE held > ''") == [(3, 1)]
    b.allow(a, EVERYTHING)
    mesh.until(lambda: len(b.wakes) == 3)


@pytest.mark.parametrize("scope", [BLIND, None])
def test_narrowing_or_removal_keeps_earlier_mail_and_acks(mesh, scope):
    a, b, _, _ = mesh
    first = a.send("alice", "bob", "acked").wait()
    a.send("alice", "bob", "kept")
    a.ack("bob", first.id)
    mesh.run()
    b.allow(a, scope)
    a.send("alice", "bob", "late")
    mesh.run()
    b.restart()
    assert [shown.text for shown in b.inbox("bob")] == ["acked", "kept"]
    assert b.unread("bob") == ["kept"]


def test_a_body_outside_a_read_scope_never_travels_until_it_widens(mesh):
    a, b, c, d = mesh
    for holder in (a, b, c):
        holder.allow(d, BLIND)
    secret = a.send("alice", "bob", "the secret", w=4).wait()
    a.send("alice", "dave", "for dave")
    mesh.run()
    log = a.process.replica.writer.log
    for holder in (a, b):
        asked = Frame(ask_bodies=BodyList(bodies=[Body(log=log, position=1)]))
        assert mesh.inject(d, holder, asked, Frame(replay=Cursor(log=log)))
        assert mesh.inject(d, holder, Frame(want=Cursor(log=log)))
    mesh.run()
    assert "outside the read scope of d" in secret.outcome.reason
    assert b"the secret" not in everything_sent_to(mesh, d)
    assert (d.unread("bob"), d.unread("dave")) == ([], ["for dave"])
    c.allow(d, EVERYTHING)
    assert mesh.until(lambda: d.unread("bob") == ["the secret"]) < 0.1


def test_a_held_body_is_not_relayed_until_it_is_admitted(mesh):
    a, b, c, d = mesh
    mesh.isolate(d)
    mesh.part(a, b)
    c.allow(a, ONLY_ALICE)
    mesh.run()
    a.send("eve", "bob", "doubtful")
    mesh.run()
    assert b"doubtful" not in everything_sent_to(mesh, b)
    c.allow(a, EVERYTHING)
    mesh.until(lambda: b.wakes)


@pytest.mark.parametrize("acker", ["mallory", "bob"])
def test_a_node_allowed_only_mallory_cannot_ack_for_bob(mesh, acker):
    a, b, c, _ = mesh
    b.allow(c, replace(EVERYTHING, senders=("mallory",)))
    receipt = a.send("alice", "bob", "unread").wait()
    c.ack(acker, receipt.id, inbox="bob")
    mesh.run()
    assert (b.unread("bob"), len(b.held())) == (["unread"], 1)


def test_malformed_and_unknown_entries_are_held_and_block_nothing(mesh):
    a, b, _, _ = mesh
    random = mesh.world.random
    header, body = entries.message(random, "alice", "bob", "wrong id", "key")
    header.object_id = bytes(20)
    a.write(header, body)
    a.write(Header(kind=99))
    a.write(*entries.with_body(random, Mail(), kind=log_pb2.KIND_MESSAGE, sender="alice"))
    a.write(*entries.ack("bob", [b"short"]))
    a.send("alice", "bob", "fine")
    mesh.run()
    assert [why.split(":")[0] for why in b.held()] == [
        "malformed",
        "unknown kind 99",
        "malformed",
        "malformed",
    ]
    assert b.unread("bob") == ["fine"]
