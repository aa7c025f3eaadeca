"""Grants and revocations as they spread through a running mesh."""

import pytest

from meshnode.record.sqlite.migrations import MIGRATIONS
from meshnode.trust.local import Enrolment, LocalTrust
from meshnode.trust.records import Grant, Revocation
from meshnode.trust.scope import EVERYTHING, Scope
from meshnode.trust.terms import Role, Term
from tests.sim import entries
from tests.sim.disk import Disk
from tests.sim.liar import Liar
from tests.sim.mesh import Mesh
from tests.sim.node import Node


def guest_of(root):
    enrolment = Enrolment(root.card, (Term(EVERYTHING, Role.ROOT),))
    return Disk(LocalTrust(guest=True).with_enrolment(enrolment))


def newcomer(mesh, name):
    node = mesh.nodes[name] = Node(mesh, name)
    node.disk = guest_of(mesh["a"])
    node.start()
    return node


@pytest.fixture
def mesh():
    """Founded by a, which made c an admin, and b and d members."""
    mesh = Mesh("a", enrolled=False)
    for name, role in zip("bcd", (Role.MEMBER, Role.ADMIN, Role.MEMBER), strict=True):
        mesh["a"].log(Grant(newcomer(mesh, name).card, 1, Term(EVERYTHING, role)))
    mesh["b"].register("bob")
    mesh.run()
    yield mesh
    mesh.stop()


def test_an_admins_grant_links_a_newcomer_with_everyone(mesh):
    e = newcomer(mesh, "e")
    mesh["c"].log(Grant(e.card, 1, Term(EVERYTHING)))
    mesh.run()
    assert e.send("erin", "bob", "hello", w=5).wait().met


def test_a_member_cannot_admit_anyone(mesh):
    e = newcomer(mesh, "e")
    receipt = mesh["d"].log(Grant(e.card, 1, Term(EVERYTHING)))
    mesh.run()
    assert not receipt.met
    assert receipt.outcome.reason == "this node holds it: d is not an admin here"
    assert not any(e.key in mesh[name].policy.members for name in "abcd")
    assert mesh["b"].held() == ["d is not an admin here"]


def test_a_node_gets_its_revocation_though_that_begins_a_log_and_closes_its_link(mesh):
    a, b, c, d = mesh
    mesh.part(b, c, d)
    mesh.paths[b, a].delay_s = 0.2  # so that b asks for the new log only after a's commit
    driver = a.process.driver
    driver.act(lambda now: driver.replica.writer.prepare_revocation(b.key, now))
    revocation = entries.membership(mesh.world.random, Revocation(b.key, a.cut_of(b)))
    a.write(*revocation, hosts=(b.key,))
    mesh.run()
    assert b.policy.members[b.key].revoked


def test_a_revoked_node_cannot_come_back(mesh):
    a, b, c, d = mesh
    c.send("carol", "bob", "before", w=4).wait()
    mesh.part(a, c, d)
    mesh.part(b, c, d)
    a.log(Revocation(c.key, a.cut_of(c))).wait()
    c.skew_s = -365 * 86_400
    c.send("carol", "bob", "backdated").wait()
    c.restart()
    c.send("carol", "bob", "new log")
    e = newcomer(mesh, "e")
    c.log(Grant(e.card, 1, Term(EVERYTHING)))
    c.log(Grant(c.card, 9, Term(EVERYTHING)))
    mesh.run()
    e.send("erin", "bob", "by a late grant")
    assert len(d.unread("bob")) == 3 and e.key in d.policy.peers
    mesh.heal()
    mesh.run(3)
    for node in (a, b, d):
        assert node.unread("bob") == ["before"]
        assert node.process.replica.state.links.keys() == {a.key, b.key, d.key} - {node.key}
    assert len(b.wakes) == 1


def test_a_node_that_joins_after_a_revocation_sees_what_came_before_the_cut(mesh):
    a, b, c, d = mesh
    c.send("carol", "bob", "before", w=4).wait()
    cut = a.cut_of(c)
    c.send("carol", "bob", "after", w=4).wait()
    a.log(Revocation(c.key, cut))
    e = newcomer(mesh, "e")
    a.log(Grant(e.card, 1, Term(EVERYTHING)))
    mesh.run(3)
    assert [node.unread("bob") for node in (a, b, d, e)] == [["before"]] * 4


def test_a_member_admitted_before_its_admin_was_revoked_stays(mesh):
    a, b, c, _ = mesh
    e = newcomer(mesh, "e")
    c.log(Grant(e.card, 1, Term(EVERYTHING)))
    mesh.run()
    a.log(Revocation(c.key, a.cut_of(c)))
    mesh.run()
    b.restart(guest_of(a))
    mesh.run()
    assert e.key in b.policy.peers and c.key not in b.policy.peers


def test_mail_is_woken_when_a_revocation_takes_back_its_only_ack(mesh):
    a, b, _, d = mesh
    cut = a.cut_of(d)
    b.crash()
    receipt = a.send("alice", "bob", "never handled").wait()
    d.ack("bob", receipt.id, w=2).wait()
    b.start()
    mesh.run()
    assert not b.wakes
    a.log(Revocation(d.key, cut))
    mesh.run()
    assert (b.unread("bob"), b.wakes) == (["never handled"], [receipt.id])


def test_an_ack_that_comes_and_goes_in_one_commit_swallows_no_wake(mesh):
    a, b, _, d = mesh
    cut = a.cut_of(d)
    b.disk.commit_s = 0.2
    a.send("alice", "carol", "keeps the disk busy")
    mesh.run(0.05)
    receipt = a.send("alice", "bob", "never handled").wait()
    d.ack("bob", receipt.id)
    mesh.run(0.05)
    a.log(Revocation(d.key, cut))
    mesh.run(2)
    assert (b.unread("bob"), b.wakes) == (["never handled"], [receipt.id])


def test_a_grant_of_an_unknown_revision_admits_nobody(mesh):
    stranger = newcomer(mesh, "e")
    header, body = entries.membership(mesh.world.random, Grant(stranger.card, 1, Term(EVERYTHING)))
    header.revision = 1
    batch = Liar(mesh["c"]).seal((header, body))
    mesh["b"].run(lambda ledger: ledger.entries.append(batch))
    assert mesh["b"].held() and stranger.key not in mesh["b"].policy.peers


def test_an_entry_held_before_a_revocation_keeps_its_own_reason(mesh):
    a, b, _, d = mesh
    a.grant(d.card, Term(Scope(senders=("dora",), mail_to=("*",)))).wait()
    mesh.run()
    d.send("mallory", "bob", "before").wait()
    cut = a.cut_of(d)
    d.send("dora", "bob", "after", w=4).wait()
    a.log(Revocation(d.key, cut))
    mesh.run()
    assert b.held() == [
        "sender mallory is not allowed from d (d has since been removed or revoked)",
        "it lies past the cut that was logged when d was removed or revoked",
    ]

    b.crash()
    b.disk.db.execute("UPDATE entries SET held = 'it was written after d' WHERE held IS NOT NULL")
    b.disk.db.execute(MIGRATIONS[1][MIGRATIONS[1].index("UPDATE judged") :].partition(";")[0])
    b.start()
    assert b.held()[0].startswith("sender mallory")


def test_a_peer_that_may_not_read_a_write_is_not_said_to_hold_it(mesh):
    a, b, _, d = mesh
    a.grant(d.card, Term(Scope(senders=("dora",))))
    b.disk.commit_s = 0.2
    mesh.run()
    outcome = a.send("alice", "bob", "healthy", w=3).wait().outcome
    assert outcome.met and not outcome.refusals
