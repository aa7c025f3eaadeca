"""Memories converge, stay within their scopes, and stay deleted."""

from dataclasses import replace

import pytest

from meshnode.trust.records import Revocation
from meshnode.trust.scope import EVERYTHING, NOTHING
from meshnode.wire.v1.link_pb2 import Frame
from tests.replication.test_membership import mesh as fleet
from tests.replication.test_scopes import everything_sent_to
from tests.sim import entries
from tests.sim.faults import YEAR_S
from tests.sim.liar import Liar
from tests.sim.records import image_of

__all__ = ["fleet"]

PUBLIC = replace(EVERYTHING, namespaces=("pub/**",))
TEXT = "<a secret>"


def texts(node):
    return sorted(memory.text for memory in node.memories().values())


def has_text(node, text=TEXT):
    return text.encode() in image_of(node.disk)


def store(node, batch):
    """As if a peer had just sent it."""
    applied = node.run(lambda ledger: ledger.entries.append(batch))
    assert applied.chained
    return applied


def test_an_edit_by_another_agent_spreads_and_the_creator_stays(mesh):
    a, b, _, _ = mesh
    id_ = a.remember("alice", "pub", "first", w=4).wait().id
    assert b.edit("bob", id_, "second", w=4).wait().met
    for node in mesh:
        memory = node.memories()[id_]
        assert (memory.text, memory.creator, memory.sender) == ("second", "alice", "bob")


def test_concurrent_edits_converge_and_the_loser_shows_until_the_next_edit(mesh):
    a, b, c, _ = mesh
    id_ = a.remember("alice", "pub", "first", w=4).wait().id
    mesh.isolate(a)
    a.edit("alice", id_, "earlier", w=1).wait()
    b.edit("bob", id_, "later").wait()
    mesh.heal()
    mesh.run()
    assert {node.memories()[id_][-2:] for node in mesh} == {("later", ("earlier",))}
    c.edit("carol", id_, "merged", w=4).wait()
    assert {node.memories()[id_][-2:] for node in mesh} == {("merged", ())}


def test_a_later_edit_wins_over_a_clock_that_was_a_year_ahead(mesh):
    a, b, _, _ = mesh
    a.skew_s = YEAR_S
    ahead = a.remember("alice", "pub", "ahead", w=4).wait()
    a.skew_s = 0
    assert a.remember("alice", "pub", "normal", w=4).wait().met
    later = b.edit("bob", ahead.id, "later", w=4).wait()
    assert later.header.clock < ahead.header.clock
    assert [texts(node) for node in mesh] == [["later", "normal"]] * 4
    assert not any(node.memories()[ahead.id].conflicts for node in mesh)


def test_a_retry_meets_its_quorum_and_undoes_no_edit(mesh):
    a, _, _, _ = mesh
    mesh.isolate(a)
    missed = a.remember("alice", "pub", "first").wait()
    a.edit("alice", missed.id, "edited").wait()
    mesh.heal()
    mesh.run()
    assert not missed.met and a.remember("alice", "pub", "first", w=4).wait().met
    assert {node.memories()[missed.id][-2:] for node in mesh} == {("edited", ())}


def test_a_delete_made_while_a_node_is_down_holds_against_its_edit(mesh):
    a, b, _, d = mesh
    id_ = a.remember("alice", "pub", TEXT, w=4).wait().id
    mesh.isolate(d)
    d.edit("dave", id_, f"{TEXT} again", w=1).wait()
    d.crash()
    assert b.delete("bob", id_, w=3).wait().met
    mesh.run(100)
    mesh.heal()
    mesh.run(3)
    assert not any(texts(node) or has_text(node) for node in mesh)
    mesh.checker.check_at_rest()


@pytest.mark.parametrize("with_body", [True, False])
def test_a_delete_that_comes_first_keeps_the_text_out_and_unasked_for(mesh, with_body):
    a, b, c, _ = mesh
    mesh.isolate(b)
    header, body = entries.memory(mesh.world.random, "alice", "pub", TEXT, "k")
    store(b, Liar(c).seal(entries.memory_delete("carol", header)))
    batch = Liar(a).seal((header, body))
    applied = store(b, batch if with_body else batch.without_bodies())
    assert not (texts(b) or has_text(b) or applied.missing or b.disk.rows("SELECT * FROM missing"))


@pytest.mark.parametrize("act", ["edit", "delete"])
@pytest.mark.parametrize("namespace", ["pub/x", "secret/x"])
def test_a_peer_allowed_pub_cannot_touch_a_secret_by_its_id(mesh, act, namespace):
    a, b, c, _ = mesh
    b.allow(c, PUBLIC)
    id_ = a.remember("alice", "secret/x", "untouched", w=4).wait().id
    before, (listed,) = b.memories(), c.listed(id_)
    header, body = {
        "edit": entries.memory_edit(mesh.world.random, "alice", listed, "defaced"),
        "delete": entries.memory_delete("alice", listed.shown.header),
    }[act]
    header.namespace = namespace
    c.write(header, body)
    mesh.run()
    (reason,) = b.held()
    assert ("does not match" if namespace == "pub/x" else "--namespaces") in reason
    assert b.memories() == before


def test_a_miss_names_the_only_live_peer_and_the_rule_that_refuses_the_namespace(mesh):
    a, b, c, d = mesh
    b.allow(a, PUBLIC)
    c.crash()
    d.crash()
    mesh.run()
    outcome = a.remember("alice", "secret/x", "kept").wait().outcome
    assert (outcome.met, outcome.acks, list(outcome.refusals)) == (False, 1, [b.key])
    assert "peer allow a --namespaces 'pub/**,secret/x'" in outcome.refusals[b.key]
    assert (texts(a), texts(b)) == (["kept"], [])


def test_500_memories_outside_a_scope_do_not_block_one_inside(mesh):
    a, b, c, d = mesh
    c.crash()
    d.crash()
    b.allow(a, PUBLIC)
    for number in range(500):
        a.remember("alice", "secret/x", f"{number}", w=1)
    assert a.remember("alice", "pub/x", "inside").wait().met
    assert (texts(b), len(b.held())) == (["inside"], 500)
    b.allow(a, EVERYTHING)
    assert len(texts(b)) == 501


def test_a_text_outside_a_read_scope_never_travels_but_its_expiry_does(mesh):
    a, b, c, d = mesh
    id_ = a.remember("alice", "secret/x", "old", w=4).wait().id
    for holder in (a, b, c):
        holder.allow(d, replace(EVERYTHING, read=("pub/**",)))
    a.edit("alice", id_, TEXT, ttl_s=5)
    mesh.run(3)
    assert texts(d) == ["old"] and TEXT.encode() not in everything_sent_to(mesh, d)
    mesh.run(3)
    assert not texts(d)


def test_an_edit_names_no_creator_until_the_first_version_proves_one(mesh):
    a, b, c, _ = mesh
    b.allow(a, NOTHING)
    id_ = a.remember("alice", "pub", "first", w=3).wait().id
    c.edit("carol", id_, "second", w=4).wait()
    assert b.memories()[id_].creator == "carol"
    b.allow(a, EVERYTHING)
    assert b.memories()[id_].creator == "alice"


def test_a_node_that_may_speak_for_nobody_cannot_delete_without_a_sender(mesh):
    a, b, c, _ = mesh
    b.allow(c, replace(EVERYTHING, senders=()))
    written = a.remember("alice", "pub", "kept", w=4).wait()
    c.write(*entries.memory_delete("", written.header))
    mesh.run()
    assert (texts(a), texts(b), len(b.held())) == ([], ["kept"], 1)


@pytest.mark.parametrize("then", ["runs on", "has a full disk", "is rebuilt"])
def test_a_delete_that_a_cut_holds_is_issued_again_by_the_node_that_applied_it(fleet, then):
    a, b, c, d = fleet
    id_ = a.remember("alice", "pub", TEXT, w=4).wait().id
    for node in (a, c):
        fleet.part(node, b, d)
    d.delete("dan", id_).wait()
    a.log(Revocation(d.key, a.cut_of(d))).wait()
    fleet.join(a, b)
    fleet.until(lambda: b.held())
    if then == "has a full disk":
        b.disk.full = True
        fleet.run(0.0015)
    if then != "runs on":
        b.crash()
    if then == "is rebuilt":
        b.rebuild()
    fleet.heal()
    fleet.run(3)
    assert not any(texts(node) or has_text(node) for node in (a, b, c))
    assert b.disk.rows("SELECT backed FROM tombstones") == [(1,)]
    assert {(w.node, w.header.sender) for w in fleet.checker.unasked} == {(b, "")}


def test_a_delete_reaches_the_text_on_a_branch_that_a_graft_replaced(fleet):
    a, b, _, d = fleet
    id_ = d.remember("dan", "pub", "first", w=4).wait().id
    pen = Liar(d, d.process.replica.writer.log, d.process.replica.writer.tip)
    forged = pen.seal(entries.memory_edit(fleet.world.random, "dan", d.listed(id_)[0], TEXT))
    fleet.isolate(b)
    d.edit("dan", id_, "true", w=3).wait()
    a.log(Revocation(d.key, a.cut_of(d)))
    fleet.run()
    fleet.join(b, d)
    fleet.paths[b, d].stalled = True
    fleet.run(0.5)
    assert fleet.inject(d, b, Frame(batch=forged.to_wire()))
    fleet.until(lambda: texts(b) == [TEXT])
    fleet.heal()
    fleet.run(10)
    assert texts(b) == ["true"] and has_text(b)
    a.delete("alice", id_, w=3).wait()
    assert not has_text(b)
