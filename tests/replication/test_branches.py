"""Forks in which one branch is wanted after all: by its origin, or because a cut names it."""

import pytest

from meshnode.features.agents.kinds import Registrations
from meshnode.record.reissues import Reissues
from meshnode.replication.chain import Fork
from meshnode.replication.forks import UNSERVED_S
from meshnode.replication.responder import Responder
from meshnode.trust.records import Revocation
from meshnode.wire.v1.link_pb2 import Frame, Heads
from meshnode.wire.v1.log_pb2 import Mark
from tests.replication.test_membership import mesh as fleet
from tests.sim import entries
from tests.sim.injuries import injure
from tests.sim.liar import Liar
from tests.sim.node import Receipt

__all__ = ["fleet"]


@pytest.mark.parametrize("unserved", [False, True])
def test_a_resumed_snapshot_takes_back_no_write_that_met_quorum(mesh, monkeypatch, unserved):
    a = mesh["a"]
    a.send("alice", "bob", "one", w=4).wait()
    log, snapshot = a.process.replica.writer.log, a.disk.copy()
    assert a.send("alice", "bob", "two", w=4).wait().met
    mesh.isolate(a)
    a.crash()
    a.disk = snapshot
    mesh.checker.two_penned.add(log)
    a.start(resumed=log)
    a.send("alice", "bob", "three", w=1).wait()
    mesh.heal()
    if unserved:  # as while the peers' copies are damaged
        answer = Responder.on_batch_read

        def nothing_for_a(answers, link, name, batch):
            answer(answers, link, name, None if link.peer == a.key else batch)

        with monkeypatch.context() as patch:
            patch.setattr(Responder, "on_batch_read", nothing_for_a)
            mesh.run(10)
        assert log in a.process.replica.state.forks and "two" not in a.unread("bob")
        mesh.run(UNSERVED_S)
    mesh.run(10)
    assert all(log in node.process.replica.state.forks for node in mesh)
    assert [sorted(node.unread("bob")) for node in mesh] == [["one", "three", "two"]] * 4


def test_a_revoked_node_cannot_backdate_mail_to_before_its_cut(fleet):
    a, b, c, d = fleet
    d.send("dan", "bob", "one", w=4).wait()
    pen = Liar(d, d.process.replica.writer.log, d.process.replica.writer.tip)
    fleet.isolate(b)
    for text in ("two", "three"):
        d.send("dan", "bob", text, w=3).wait()
    a.log(Revocation(d.key, a.cut_of(d)))
    fleet.run()
    fleet.join(b, d)
    fleet.paths[b, d].stalled = True
    fleet.run(0.5)
    forged = pen.seal(entries.message(fleet.world.random, "dan", "bob", "forged", "f"))
    assert fleet.inject(d, b, Frame(batch=forged.to_wire()))
    fleet.until(lambda: "forged" in b.unread("bob"))
    fleet.heal()
    fleet.run(10)
    assert [node.unread("bob") for node in (a, b, c)] == [["one", "two", "three"]] * 3
    assert b.disk.rows("SELECT header FROM orphans") == [(forged.headers[0],)]


@pytest.mark.parametrize("lengths", [(2, 3), (3, 4), (4, 3)])
@pytest.mark.parametrize("shared", [0, 1])
def test_a_false_branch_is_found_when_both_copies_reach_the_cut(fleet, shared, lengths):
    a, b, c, d = fleet
    for node in (b, c, d):
        fleet.isolate(node)
    pen = Liar(d)

    def write(pen, texts):
        return [pen.seal(entries.message(fleet.world.random, "dan", "bob", t, t)) for t in texts]

    start = write(pen, ["true 0"][:shared])
    branches = {
        node: start + write(pen.twin(), [f"{word} {n}" for n in range(shared, length)])
        for node, word, length in zip((a, b), ("true", "false"), lengths, strict=True)
    }
    for node, batches in branches.items():
        for batch in batches:
            assert node.run(lambda ledger, batch=batch: ledger.entries.append(batch)).chained
    revocation = a.log(Revocation(d.key, {pen.log: branches[a][1].head})).wait()
    copy = Liar(a).seal((revocation.header, revocation.body))
    assert b.run(lambda ledger: ledger.entries.append(copy)).chained
    for node in (a, b):
        node.restart()
    fleet.join(a, b)
    fleet.run(10)
    assert a.unread("bob") == b.unread("bob") == ["true 0", "true 1"]


def test_a_graft_never_replaces_what_is_shown(mesh):
    a, b, _, _ = mesh
    other = Liar(a, a.process.replica.writer.log)
    a.send("alice", "bob", "true", w=4).wait()
    branch = other.seal(entries.message(mesh.world.random, "alice", "bob", "false", "f"))
    assert b.run(lambda ledger: ledger.entries.replace_branch(branch)) is None
    assert b.unread("bob") == ["true"]


def test_a_log_whose_graft_took_away_a_signature_can_still_be_relayed(fleet):
    """The batches on either side of the lost signature are too large to go under one."""
    a, b, c, d = fleet
    dice = fleet.world.random

    def large(count):
        return [entries.ack("dan", [dice.randbytes(20) for _ in range(256)]) for _ in range(count)]

    for node in (b, d):
        fleet.isolate(node)
    d.crash()
    pen, shared = Liar(d), large(80)
    twin = pen.twin()
    branches = {b: [pen.seal(*shared, *large(1))], a: [twin.seal(*shared), twin.seal(*large(80))]}
    for node, batches in branches.items():
        for batch in batches:
            assert node.run(lambda ledger, batch=batch: ledger.entries.append(batch)).chained
        node.restart()
    fleet.isolate(c)
    a.log(Revocation(d.key, a.cut_of(d)))
    fleet.join(a, b)
    fleet.run(10)
    assert b.disk.rows("SELECT count(*) FROM orphans") == [(1,)]
    fleet.join(b, c)
    fleet.until(lambda: c.process.replica.state.head(pen.log).position == 160)


def test_false_heads_for_a_forked_log_do_not_have_its_origin_search_again(mesh, monkeypatch):
    a, b, c, _ = mesh
    twin = Liar(a, a.process.replica.writer.log)
    a.send("alice", "bob", "one", w=4).wait()
    mesh.inject(c, b, twin.says("another"))
    mesh.run(5)
    searches, search = [], Reissues._not_admitted
    monkeypatch.setattr(
        Reissues, "_not_admitted", lambda *args: searches.append(1) or search(*args)
    )
    for _ in range(50):
        mark = Mark(log=twin.log, position=5, head=mesh.world.random.randbytes(32))
        mesh.inject(c, a, Frame(heads=Heads(marks=[mark])))
        mesh.run(0.01)
    assert len(searches) < 5 and len(a.process.replica.state.links[c.key].walked_branches) < 5


def test_a_reissued_entry_keeps_its_header_and_does_not_queue_behind_new_writes(mesh):
    a, b, _, _ = mesh
    header, body = entries.message(mesh.world.random, "alice", "bob", "again", "k")
    header.clock = 7
    signed, outcomes = header.SerializeToString(), []
    a.send("alice", "bob", "new", w=4)
    mesh.checker.on_write(Receipt(a, header, body))
    a.process.outbox.reissue([(header, body)], outcomes.append)
    mesh.run(1)
    assert [outcome.met for outcome in outcomes] == [True]
    assert b.unread("bob") == ["again", "new"]
    assert (signed,) in b.disk.rows("SELECT header FROM entries")


def test_damaged_entries_lose_their_effect_when_their_branch_is_replaced(fleet):
    a, b, _, d = fleet
    dice = fleet.world.random
    b.register("dan")
    sent = b.send("bob", "dan", "never acked", w=1).wait()
    fleet.isolate(b)
    pen = Liar(d)
    true = pen.twin().seal(entries.message(dice, "dan", "bob", "true", "t"))
    false = pen.seal(entries.ack("dan", [sent.id]), entries.agent_record(dice, d.key, "eve"))
    b.run(lambda ledger: ledger.entries.append(false))
    for raw in false.headers:
        ((key,),) = b.disk.rows("SELECT key FROM entries WHERE header = ?", (raw,))
        injure(b.disk, key, "header", dice)
    revocation = a.log(Revocation(d.key, {pen.log: true.head})).wait()
    copy = Liar(a).seal((revocation.header, revocation.body))
    b.run(lambda ledger: ledger.entries.add_fork(Fork.between(false, true)))
    b.run(lambda ledger: ledger.entries.append(copy))
    registrations = b.process.store.cache(Registrations)
    assert (b.unread("dan"), list(registrations["eve"])) == ([], [d.key])
    b.wakes.clear()
    assert b.run(lambda ledger: ledger.entries.replace_branch(true)).chained
    fleet.run()
    assert (b.unread("dan"), list(registrations["eve"])) == (["never acked"], [])
    assert sent.id in b.wakes


def test_an_entry_that_takes_the_place_of_erased_mail_does_not_expire_a_retry_of_it(fleet):
    a, b, _, d = fleet
    dice = fleet.world.random
    fleet.isolate(b)
    pen = Liar(d)
    true = pen.twin().seal(entries.message(dice, "dan", "bob", "expired", "e", 1))
    false = pen.seal(entries.message(dice, "dan", "bob", "retried", "r"))
    ack = pen.seal(entries.ack("bob", [false.fields[0].object_id]))
    for batch in (false, ack):
        b.run(lambda ledger, batch=batch: ledger.entries.append(batch))
    assert b.erase() == 1
    revocation = a.log(Revocation(d.key, {pen.log: true.head})).wait()
    copy = Liar(a).seal((revocation.header, revocation.body))
    b.run(lambda ledger: ledger.entries.add_fork(Fork.between(false, true)))
    b.run(lambda ledger: ledger.entries.append(copy))
    assert b.run(lambda ledger: ledger.entries.replace_branch(true)).chained
    b.send("dan", "bob", "retried", key="r", w=1).wait()
    assert b.unread("bob") == ["retried"]
