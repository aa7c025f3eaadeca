"""Mail gets there, once, and wakes its recipient."""

from meshnode.features.mail.kinds import InboxCache
from meshnode.model import limits
from meshnode.model.errors import ConflictError
from meshnode.replication.sender import LAZY_S, WINDOW_BATCHES, WINDOW_BYTES
from meshnode.trust.scope import EVERYTHING, Scope

YEAR_S = 365 * 86_400


def test_a_message_reaches_every_node_and_wakes_only_its_host(mesh):
    receipt = mesh["a"].send("alice", "bob", "hello").wait()
    mesh.run()
    assert receipt.met
    assert [node.unread("bob") for node in mesh] == [["hello"]] * 4
    assert [node.wakes for node in mesh] == [[], [receipt.id], [], []]


def test_a_spare_replica_gets_several_messages_as_one_batch(mesh):
    a, b, c, d = mesh
    for text in ("first", "second", "third"):
        a.send("alice", "bob", text).wait()
    assert len(b.wakes) == 3
    assert c.unread("bob") == d.unread("bob") == []
    assert mesh.until(lambda: c.unread("bob")) <= LAZY_S
    assert c.unread("bob") == ["first", "second", "third"]


def test_a_relay_between_unlinked_nodes_is_prompt(mesh):
    a, b, _, _ = mesh
    mesh.part(a, b)
    mesh.run()
    for text in ("first", "second", "third"):
        receipt = a.send("alice", "bob", text)
        assert mesh.until(lambda id_=receipt.id: id_ in b.wakes) < 0.012


def test_a_chain_of_relays_carries_mail_and_acks(mesh):
    a, b, c, d = mesh
    mesh.part(a, b, d)
    mesh.part(b, c)
    mesh.run()
    receipt = a.send("alice", "bob", "far")
    assert mesh.until(lambda: b.wakes) < 0.05
    b.ack("bob", receipt.id)
    assert mesh.until(lambda: not a.unread("bob")) < 0.05


def test_a_silent_origin_link_is_passed_over(mesh):
    a, b, _, _ = mesh
    mesh.paths[a, b].stalled = True
    receipt = a.send("alice", "bob", "around")
    assert mesh.until(lambda: receipt.met) < 0.02
    assert mesh.until(lambda: b.wakes) < 1


def test_catch_up_holds_wakes_for_mail_acked_elsewhere(mesh):
    a, b, c, _ = mesh
    b.crash()
    handled, fresh = a.send("alice", "bob", "handled"), a.send("alice", "bob", "fresh").wait()
    c.ack("bob", handled.id).wait()
    mesh.run()
    b.start()
    mesh.run()
    assert b.wakes == [fresh.id]


def test_a_retry_after_a_miss_is_one_message_and_meets_quorum(mesh):
    a, b, _, _ = mesh
    mesh.isolate(a)
    missed = a.send("alice", "bob", "once").wait()
    assert missed.outcome.reason == "no link with b, c, d"
    mesh.heal()
    mesh.run()
    retried = a.send("alice", "bob", "once").wait()
    mesh.run()
    assert retried.met and retried.draft.duplicate
    assert (b.unread("bob"), b.wakes) == (["once"], [missed.id])


def test_other_content_under_a_known_key_is_refused(mesh):
    mesh["a"].send("alice", "bob", "one", key="k")
    other = mesh["a"].send("alice", "bob", "two", key="k").wait()
    mesh.run()
    assert isinstance(other.outcome, ConflictError)
    assert mesh["b"].unread("bob") == ["one"]


def test_a_clock_a_year_ahead_neither_blocks_nor_drags(mesh):
    a, b, _, _ = mesh
    a.skew_s = YEAR_S
    ahead = a.send("alice", "bob", "ahead").wait()
    mesh.run()
    a.skew_s = 0
    normal, reply = a.send("alice", "bob", "normal").wait(), b.send("bob", "alice", "re").wait()
    assert b.unread("bob") == ["ahead", "normal"]
    assert max(normal.header.clock, reply.header.clock) < ahead.header.clock - YEAR_S * 0.9e6


def test_a_slow_peer_costs_one_window_and_catches_up_without_the_origin(mesh):
    a, _, _, d = mesh
    mesh.paths[d, a].stalled = True
    sent_before = len(mesh.paths[a, d].batches())
    for number in range(300):
        a.send("alice", "carol", f"{number}")
        mesh.run(0.016)
    assert len(a.process.replica.state.links[d.key].in_flight) == WINDOW_BATCHES
    assert 0 < len(mesh.paths[a, d].batches()) - sent_before <= WINDOW_BATCHES
    a.crash()
    mesh.until(lambda: len(d.unread("carol")) == 300)


def test_large_mail_to_a_stalled_peer_is_bounded_in_bytes(mesh):
    a, _, _, d = mesh
    mesh.paths[a, d].stalled = True
    for number in range(10):
        assert a.send("alice", "bob", "x" * limits.PAYLOAD_BYTES, key=f"{number}").wait().met
    mesh.run()
    sent = sum(batch.ByteSize() for batch in mesh.paths[a, d].batches())
    assert sent < WINDOW_BYTES + limits.BATCH_BODY_BYTES
    mesh.heal()
    mesh.until(lambda: d.process.store.cache(InboxCache).get("bob", (0, 0))[1] == 10)


def test_a_long_backlog_arrives_in_order(mesh):
    a, b, _, _ = mesh
    b.crash()
    texts = [f"{number}" for number in range(2500)]
    for text in texts:
        a.send("alice", "bob", text, w=1)
    mesh.checker.on_settled = lambda _: None
    mesh.run()
    b.start()
    mesh.until(lambda: len(b.wakes) == len(texts))
    assert b.unread("bob") == texts


def test_a_miss_names_the_peer_and_the_rule(mesh):
    a, b, c, d = mesh
    mesh.part(a, c, d)
    b.allow(a, Scope(senders=("alice",), mail_to=("carol",), read=EVERYTHING.read))
    outcome = a.send("alice", "bob", "refused").wait().outcome
    assert outcome.acks == 1
    assert "b holds it: namespace _inbox/bob is outside the mail-to list of a" in outcome.reason


def test_a_write_straight_after_a_start_waits_for_the_first_dials(mesh):
    a, b, _, _ = mesh
    a.restart()
    a.process.replica.on_dialling(b.key)
    assert a.send("alice", "bob", "early").wait().met


def test_an_expired_repeat_does_not_bury_the_message_that_it_repeats(mesh):
    a, b, c, _ = mesh
    mesh.isolate(a)
    receipt = a.send("alice", "bob", "once", w=1)
    mesh.run()
    c.send("alice", "bob", "once", ttl_s=-1)
    mesh.run()
    assert (b.unread("bob"), b.wakes) == ([], [])
    mesh.heal()
    mesh.run(3)
    assert (b.unread("bob"), b.wakes) == (["once"], [receipt.id])
