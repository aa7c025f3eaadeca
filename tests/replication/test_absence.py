"""A timer ends an ephemeral node's membership, and hides nothing that it wrote."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from meshnode.features.membership import maintenance
from meshnode.features.membership.maintenance import MembershipMaintenance
from meshnode.model.errors import DeniedError
from meshnode.record.trusted_clock import note_time
from meshnode.trust.policy import HANDOVER_S
from meshnode.trust.records import Revocation
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.link_pb2 import Body, BodyList, Cursor, Frame, TraceQuery
from tests.replication.test_membership import newcomer
from tests.sim.disk import finish
from tests.sim.liar import Liar
from tests.sim.mesh import Mesh
from tests.sim.network import Line

ABSENCE_S = 3


def founded(lasting, ephemeral):
    mesh = Mesh("a", enrolled=False)
    for name in lasting + ephemeral:
        mesh["a"].grant(
            newcomer(mesh, name).card, Term(EVERYTHING), ABSENCE_S * (name in ephemeral)
        )
    mesh.run()
    return mesh


@pytest.fixture
def mesh(monkeypatch):
    """The root, a, has removed e, which is still with b on the far side of a split."""
    monkeypatch.setattr(maintenance, "STEADY_S", 5)
    a, b, c, e = mesh = founded("bc", "e")
    mesh.part(a, b, e)
    mesh.part(c, b, e)
    assert e.send("erin", "bob", "early").wait().met
    mesh.until(lambda: e.key not in a.policy.peers)
    assert e.send("erin", "bob", "late").wait().met
    assert e.remember("erin", "notes", "a fact").wait().met
    yield mesh
    mesh.stop()


def let_days_pass(mesh):
    for node in mesh:
        node.skew_s += HANDOVER_S + 1
    mesh.run(25)


def assert_shown(*nodes, mail=("early", "late")):
    for node in nodes:
        assert (node.unread("bob"), len(node.memories()), node.held()) == (list(mail), 1, [])


@pytest.mark.parametrize("gone", ["b", "e"])
def test_either_holder_hands_over_what_met_its_quorum(mesh, gone):
    a, _, c, e = mesh
    mesh[gone].crash()
    for one in (a, c):
        for other in "be":
            mesh.join(one, mesh[other])
    mesh.run(3)
    assert_shown(a, c)
    assert e.key not in a.policy.peers and e.key not in a.process.replica.state.links


def test_the_node_is_told_and_takes_no_more_writes_until_it_is_invited_again(mesh):
    a, b, c, e = mesh
    mesh.heal()
    mesh.run(3)
    assert_shown(a, b, c)
    refusal = e.send("erin", "bob", "refused").wait().outcome
    assert isinstance(refusal, DeniedError) and "removed from the mesh for absence" in str(refusal)
    a.grant(e.card, Term(EVERYTHING))
    mesh.run(3)
    assert e.send("erin", "bob", "back", w=4).wait().met


def test_a_handover_counts_for_no_quorum_and_a_members_word_stops_no_writes(mesh):
    a, b, _, e = mesh
    mesh.part(b, e)
    mesh.join(a, b)
    mesh.run()
    mesh.join(b, e)
    mesh.run()
    outcome = e.send("erin", "bob", "unaware").wait().outcome
    assert not outcome.met and "removed for absence" in outcome.reason


def test_a_node_that_has_left_is_sent_nothing_of_the_mesh(mesh):
    a, _, _, e = mesh
    mesh.isolate(e)
    a.send("alice", "bob", "secret").wait()
    path, log = mesh.paths[a, e], a.process.replica.writer.log
    before = len(path.frames)
    mesh.join(a, e)
    mesh.run()
    wanted = BodyList(bodies=[Body(log=log, position=position) for position in range(1, 9)])
    questions = (Frame(want=Cursor(log=log)), Frame(replay=Cursor(log=log)))
    trace = Frame(trace_query=TraceQuery(query_id=b"q"))
    assert mesh.inject(e, a, *questions, Frame(ask_bodies=wanted), trace)
    a.send("alice", "bob", "another").wait()
    mesh.run(40)
    sent = path.frames[before:]
    harmless = {"hello", "bye", "ping", "access", "follow", "heads", "want", "unwant", "credit"}
    assert {frame.WhichOneof("type") for frame in sent} <= {*harmless, "stored"}
    assert not any(a.key in frame.SerializeToString() for frame in sent)


def test_a_lone_root_that_was_offline_gets_what_its_members_wrote_to_each_other():
    a, e, f = mesh = founded("", "ef")
    mesh.isolate(a)
    mesh.until(lambda: not a.policy.peers)
    assert e.send("erin", "bob", "between them").wait().met
    e.crash()
    mesh.join(a, f)
    mesh.until(lambda: a.unread("bob") == ["between them"])
    assert isinstance(f.send("fred", "bob", "told").wait().outcome, DeniedError)


def test_the_cut_comes_after_the_days_and_only_once_every_member_was_heard(mesh):
    a, b, c, e = mesh
    let_days_pass(mesh)
    assert e.key in a.policy.departed
    mesh.join(a, e)
    mesh.run(3)
    assert not a.unread("bob")  # its own time is over

    mesh.heal()
    mesh.until(lambda: e.key not in {*a.policy.departed, *b.policy.departed, *b.policy.peers})
    assert_shown(a, b, c)
    assert mesh.inject(b, a, Liar(e).says("too late"))
    mesh.run()
    assert_shown(a)


def test_the_cut_waits_for_a_handover_that_is_still_being_relayed(mesh):
    a, b, c, e = mesh
    assert e.send("erin", "bob", "x" * 400_000, key="large").wait().met
    e.crash()
    let_days_pass(mesh)
    mesh.paths[b, c].line = Line(8000)
    mesh.join(b, c)
    mesh.until(lambda: e.key not in a.policy.departed, 200)
    mesh.run(60)
    assert [len(node.unread("bob")) for node in (a, b, c)] == [3, 3, 3]


def test_a_lone_root_does_not_believe_a_leap_of_its_clock():
    a, e = mesh = founded("", "e")
    mesh.isolate(e)
    mesh.until(lambda: a.policy.departed)
    member, logged = a.policy.departed[e.key], []

    async def run(job):
        return a.run(job)

    async def grant(*record):
        logged.append(record)

    store = Mock(run=run, policy=a.policy, local=a.disk.local, watchers=[])
    parts = Mock(store=store, policy=a.policy, now_ms=lambda: a.now_ms)
    upkeep = MembershipMaintenance(parts, Mock(lock=nullcontext(), grant=grant))
    for days, is_cut in ((0, False), (60, False), *((60 + day, None) for day in range(2, 12, 2))):
        a.skew_s = days * 86_400
        a.run(lambda ledger: note_time(ledger.db, a.now_ms, None))
        finish(upkeep._write_change(member, None, member.left_at_ms))
        assert is_cut in (None, bool(logged))
    assert logged


def test_an_admin_whose_clock_is_ahead_does_not_cut(mesh):
    a, _, _, e = mesh
    mesh.heal()
    a.skew_s = 60 * 86_400
    mesh.run(40)
    assert e.key in a.policy.departed


@pytest.mark.parametrize("revoking", [False, True])
def test_a_revocation_or_a_removal_ends_the_handover_at_once(mesh, revoking):
    a, b, c, e = mesh
    a.log(Revocation(e.key, a.cut_of(e))) if revoking else a.grant(e.card, None)
    mesh.heal()
    mesh.run(3)
    assert not any(node.unread("bob") or node.policy.departed for node in (a, b, c))
    assert e.key not in a.process.replica.state.sources


def test_a_removal_by_hand_outranks_a_later_timer_that_did_not_know_of_it():
    a, b, c, e = mesh = founded("bc", "e")
    a.grant(b.card, Term(EVERYTHING, Role.ADMIN))
    mesh.run()
    mesh.isolate(b)
    mesh.isolate(e)
    b.grant(e.card, None)
    mesh.until(lambda: e.key in a.policy.departed)
    mesh.heal()
    mesh.run(3)
    assert not any(e.key in {*n.policy.departed, *n.policy.peers} for n in (a, b, c))
    assert c.policy.members[e.key].generation == 3  # said again, for the first release
