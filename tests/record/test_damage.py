"""Flipped bytes and lost rows are never shown, served or judged, and are mended from a peer."""

import pytest

from meshnode.features.agents.kinds import Registrations
from meshnode.features.mail.queries.inbox import InboxQueries, Selection
from meshnode.model.names import AGENTS_NAMESPACE
from meshnode.record.log_reads import LogReads
from meshnode.replication.chain import Batch, Fork
from meshnode.trust.local import Enrolment
from meshnode.trust.records import Revocation
from meshnode.trust.scope import EVERYTHING, NOTHING
from meshnode.trust.terms import Term
from meshnode.wire.v1.link_pb2 import Body, Frame
from meshnode.wire.v1.log_pb2 import KIND_AGENT, AgentRecord
from tests.replication.test_membership import mesh as fleet
from tests.sim import entries
from tests.sim.disk import finish
from tests.sim.injuries import PARTS, SEAL_PARTS, injure
from tests.sim.liar import Liar
from tests.sim.records import entries_on

__all__ = ["fleet"]

TEXTS = ["one", "two", "three"]


def write(mesh, texts=TEXTS, w=4):
    return [mesh["a"].send("alice", "bob", text, w=w).wait() for text in texts]


def entry_of(node, receipt):
    raw = receipt.header.SerializeToString()
    return next(entry for entry in entries_on(node.disk) if entry.header == raw)


def hurt(node, receipt, part):
    entry = entry_of(node, receipt)
    injure(node.disk, entry.key, part, node.mesh.world.random)
    return entry


def is_sound(node):
    node.verify()
    node.mesh.run(0.002)
    return not node.disk.rows("SELECT * FROM damaged")


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("which", [0, 1, 2])
@pytest.mark.parametrize("part", PARTS)
def test_damage_is_mended_and_the_log_goes_on(mesh, part, which, restart):
    b = mesh["b"]
    receipts = write(mesh)
    entry = hurt(b, receipts[which], part)
    if restart:
        b.restart()
    assert set(b.unread("bob")) <= set(TEXTS)
    b.verify()
    write(mesh, ["four"], w=2)
    mesh.run(3)
    assert sorted(b.unread("bob")) == sorted([*TEXTS, "four"])
    assert entry_of(b, receipts[which]) == entry and is_sound(b)
    assert not b.process.replica.state.forks
    mesh.checker.check_at_rest()


@pytest.mark.parametrize("part", ["body", "header", "checksum", "entry row"])
def test_a_read_hides_a_damaged_message_and_has_it_mended(mesh, part):
    b = mesh["b"]
    hurt(b, write(mesh)[1], part)
    assert b.unread("bob") == ["one", "three"]
    mesh.run()
    assert sorted(b.unread("bob")) == sorted(TEXTS)


@pytest.mark.parametrize("which", [0, 2])
@pytest.mark.parametrize("part", PARTS)
def test_a_relay_serves_nothing_damaged_and_catches_up_its_peer_once_mended(mesh, part, which):
    _, b, c, _ = mesh
    mesh.isolate(c)
    hurt(b, write(mesh, w=3)[which], part)
    mesh.join(b, c)
    mesh.until(lambda: sorted(c.unread("bob")) == sorted(TEXTS))
    assert all(map(Batch.verify, mesh.paths[b, c].batches()))


def test_a_damaged_body_is_not_given_to_a_peer_that_asks_for_it(mesh):
    _, b, c, _ = mesh
    entry, suspected = hurt(b, write(mesh)[0], "body"), []
    asked = [Body(log=entry.log, position=entry.position)]
    reads = LogReads(b.disk.fetch, b.disk.db, lambda *span: suspected.append(span))
    answer = finish(reads.read_bodies(c.key, asked))
    assert [body for body, _ in answer] == [
        Body(log=entry.log, position=entry.position, awaited=True)
    ]
    assert suspected == [(entry.log, 1, 1)]


@pytest.mark.parametrize("part", ["body", "header"])
def test_a_damaged_entry_is_not_judged_until_it_is_mended(mesh, part):
    a, b, _, _ = mesh
    b.allow(a, NOTHING)
    (receipt,) = write(mesh, ["held"], w=3)
    mesh.run()
    a.allow(b, EVERYTHING)
    hurt(b, receipt, part)
    mesh.isolate(b)
    b.allow(a, EVERYTHING)
    assert not b.disk.rows("SELECT * FROM messages") and not b.wakes
    mesh.heal()
    mesh.until(lambda: b.wakes == [receipt.id])


@pytest.mark.parametrize("part", ["body", "header", "signature", "entry row"])
def test_with_no_peer_that_has_it_nothing_is_thrown_away(mesh, part):
    b = mesh["b"]
    receipts = write(mesh)
    mesh.isolate(b)
    hurt(b, receipts[2], part)
    before = entries_on(b.disk)
    b.verify()
    mesh.run(100)
    b.restart()
    b.erase()
    kept = {value for entry in entries_on(b.disk) for value in (entry.header, entry.body)}
    kept |= {value for (value,) in b.disk.rows("SELECT bytes FROM damaged")}
    assert all({entry.header, entry.body or entry.header} <= kept for entry in before)
    assert b.unread("bob") == TEXTS[: 3 if part in SEAL_PARTS else 2] and not is_sound(b)
    mesh.heal()
    mesh.run(3)
    assert b.unread("bob") == TEXTS and is_sound(b)


@pytest.mark.parametrize("part", ["checksum", "hash"])
def test_what_the_signature_vouches_for_needs_no_peer(mesh, part):
    b = mesh["b"]
    receipts = write(mesh)
    mesh.isolate(b)
    hurt(b, receipts[2], part)
    assert is_sound(b) and b.unread("bob") == TEXTS


def test_a_damaged_ack_keeps_its_effect(mesh):
    b = mesh["b"]
    ack = b.ack("bob", write(mesh, ["read"])[0].id, w=4).wait()
    mesh.isolate(b)
    hurt(b, ack, "header")
    assert not is_sound(b) and not b.unread("bob")


def test_a_log_that_no_peer_can_mend_is_ended(mesh):
    a, b, _, _ = mesh
    mesh.isolate(a)
    hurt(a, write(mesh, ["lost"], w=1)[0], "header")
    assert not is_sound(a)
    mesh.heal()
    mesh.run()
    assert write(mesh, ["later"])[0].met
    assert b.unread("bob") == ["later"]


def test_a_repeated_batch_mends_a_body_before_it_is_acked_again(mesh):
    a, b, _, _ = mesh
    (receipt,) = write(mesh, ["once"])
    hurt(b, receipt, "body")
    mesh.paths[b, a].stalled = True
    assert mesh.inject(a, b, Frame(batch=mesh.paths[a, b].batches()[-1]))
    mesh.run(0.003)
    assert b.has_admitted(receipt)


@pytest.mark.parametrize("part", ["body", "header", "entry row"])
def test_damage_neither_ends_a_grant_nor_undoes_a_revocation(fleet, part):
    a, b, _, d = fleet
    d.send("dan", "bob", "before", w=4).wait()
    a.log(Revocation(d.key, a.cut_of(d)))
    fleet.run()
    fleet.isolate(b)
    policy = b.policy
    for (key,) in b.disk.rows("SELECT entry FROM membership"):
        injure(b.disk, key, part, fleet.world.random)
    b.restart()
    assert not is_sound(b)
    assert b.policy == policy and b.unread("bob") == ["before"]
    b.crash()
    assert b.rebuild() == policy


def test_the_head_of_a_log_that_is_not_pulled_is_mended_by_a_later_signature(mesh):
    a, b, _, _ = mesh
    (first,) = write(mesh, ["one"])
    b.allow(a, None)
    write(mesh, ["two"], w=3)
    hurt(b, first, "signature")
    b.verify()
    mesh.run(3)
    assert is_sound(b) and b.unread("bob") == ["one"]


def test_a_signature_that_a_later_one_covers_needs_no_peer(mesh):
    _, b, c, _ = mesh
    mesh.isolate(c)
    receipts = write(mesh, w=3)
    mesh.isolate(b)
    hurt(b, receipts[0], "signature")
    assert is_sound(b)
    mesh.join(b, c)
    mesh.until(lambda: c.unread("bob") == TEXTS)


def test_the_earliest_copy_speaks_for_a_message_again_once_its_checksum_is_mended(mesh):
    b = mesh["b"]
    entry = hurt(b, write(mesh, ["twice"])[0], "checksum")
    write(mesh, ["twice"])
    assert b.disk.rows("SELECT entry FROM messages") != [(entry.key,)]
    assert is_sound(b)
    assert b.disk.rows("SELECT entry FROM messages") == [(entry.key,)]


def test_an_ack_through_a_cursor_spares_a_message_that_the_read_passed_over(mesh):
    b = mesh["b"]
    hidden = write(mesh)[1]
    hurt(b, hidden, "checksum")
    inboxes = b.process.store.queries(InboxQueries)
    page, _ = finish(inboxes.page(Selection("bob", 50)))
    assert len(page) == 2
    mesh.run(3)
    assert sorted(b.unread("bob")) == sorted(TEXTS)
    covered = finish(inboxes.unread_ids("bob", 0, page[-1].number))
    assert hidden.id not in {id_ for _, id_ in covered}


def rebuilt_with_damage(node, receipt, part):
    node.mesh.run()
    node.mesh.isolate(node)
    hurt(node, receipt, part)
    assert not is_sound(node)
    node.crash()
    node.rebuild()
    node.start()
    node.mesh.run()


@pytest.mark.parametrize("part", ["body", "header"])
def test_a_rebuild_keeps_the_effect_of_a_damaged_key_revocation(mesh, part):
    b, record = mesh["b"], AgentRecord(generation=2, revoked=True)
    address = {"kind": KIND_AGENT, "namespace": AGENTS_NAMESPACE, "sender": "bob"}
    receipt = b.write(*entries.with_body(mesh.world.random, record, **address)).wait()
    rebuilt_with_damage(b, receipt, part)
    assert b.process.store.cache(Registrations)["bob"][b.key].revoked


def test_a_rebuild_keeps_the_effect_of_a_damaged_ack(mesh):
    b = mesh["b"]
    rebuilt_with_damage(b, b.ack("bob", write(mesh, ["one"])[0].id).wait(), "header")
    assert b.unread("bob") == []


def test_damage_to_a_revocation_past_a_fork_brings_nobody_back(fleet):
    _, b, admin, revoked = fleet
    fleet.isolate(admin)
    fleet.isolate(b)
    admin.crash()
    pen = Liar(admin)
    other = pen.twin().says("the other branch")
    revocation = pen.seal(entries.membership(fleet.world.random, Revocation(revoked.key, {})))
    b.run(lambda ledger: ledger.entries.append(revocation))
    fork = Fork.between(revocation, Batch.verify(other.batch))
    b.run(lambda ledger: ledger.entries.add_fork(fork))
    assert revoked.key not in b.policy.peers and b.held()
    ((key,),) = b.disk.rows("SELECT key FROM entries WHERE header = ?", (revocation.headers[0],))
    injure(b.disk, key, "header", fleet.world.random)
    for _ in range(2):
        b.restart()
        fleet.run()
    assert revoked.key not in b.policy.peers


def test_an_absent_body_that_damage_makes_a_number_does_not_stop_a_start(mesh):
    a, b, _, _ = mesh
    batch = Liar(a).seal(entries.message(mesh.world.random, "alice", "bob", "text", "key"))
    mesh.isolate(b)
    b.run(lambda ledger: ledger.entries.append(batch.without_bodies()))
    b.crash()
    b.disk.db.execute("UPDATE entries SET body = 0 WHERE key IN (SELECT entry FROM missing)")
    b.disk.local = b.disk.local.with_enrolment(Enrolment(a.card, (Term(NOTHING),)))
    b.start()
    assert b.disk.rows("SELECT part FROM damaged") == [("body",)]


def test_damage_that_an_agents_new_host_finds_in_its_mail_is_mended_and_wakes(mesh):
    a, c = mesh["a"], mesh["c"]
    sent = a.send("alice", "dana", "text", w=4).wait()
    hurt(c, sent, "checksum")
    c.register("dana")
    mesh.run()
    assert (c.wakes, c.unread("dana")) == ([sent.id], ["text"])


def test_a_sound_copy_wakes_for_mail_whose_damage_hid_it_from_a_new_host(mesh):
    a, c = mesh["a"], mesh["c"]
    hurt(c, a.send("alice", "dana", "text", key="k", w=4).wait(), "header")
    mesh.isolate(c)
    c.register("dana")
    mesh.run()
    assert not c.wakes
    c.send("alice", "dana", "text", key="k", w=1).wait()
    mesh.until(lambda: c.wakes)
    assert c.unread("dana") == ["text"]
