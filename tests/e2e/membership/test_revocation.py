import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.fleet.steps import (
    admit,
    invite,
    links,
    peers,
    refused,
    send,
    wait_for_links,
    wait_for_log,
    wait_for_mail,
    wait_for_problem,
    within,
)
from tests.e2e.rig import ask, cli, stop, unread


@pytest.mark.processes
def test_a_revoked_node_is_shut_out_for_good_and_its_earlier_mail_stays(rig):
    a, b, thief = rig.joined(["a", "b", "laptop"])
    bob, eve = b.agent("bob"), thief.agent("eve")
    send(eve, "bob", "before", quorum=3)
    unused = invite(a)

    assert "Revoked laptop, for good" in cli(a, "peer", "revoke", "laptop").out
    within(2, "a revoked node to lose its links", lambda: not links(thief))
    for node in (a, b):
        wait_for_log(node, "link with laptop is down: it was revoked")
    assert "Revoked: laptop" in cli(b, "peer", "list").out
    wait_for_log(thief, "this node was revoked")

    stop(thief)
    thief.start()
    assert not send(eve, "bob", "in a new log").quorum_met
    for name in "ab":
        wait_for_problem(thief, name, "refused this node's certificate")
    assert "revoked for good" in refused(thief, "join", unused)
    card = cli(thief, "peer", "card").out
    assert "permanent" in refused(b, "peer", "enroll", card, "--senders=*", "--namespaces=**")
    send(a.agent("alice"), "bob", "later")
    assert wait_for_mail(bob, "later") == ["before", "later"]


@pytest.mark.processes
def test_an_absent_member_follows_when_it_hears_from_another_and_relays_nothing(rig):
    a, b, absent, thief = rig.joined(["a", "b", "absent", "laptop"])
    bob, dora, eve = b.agent("bob"), absent.agent("dora"), thief.agent("eve")
    send(eve, "dora", "before", quorum=4)
    stop(absent)
    stop(thief)
    cli(a, "peer", "revoke", "laptop")
    wait_for("b to follow", lambda: "laptop" not in peers(b))
    a.kill()
    b.kill()

    rig.start([absent, thief])
    wait_for_links(absent, ["laptop"])
    send(eve, "bob", "through a relay")
    send(eve, "dora", "past the cut")
    assert wait_for_mail(dora, "past the cut") == ["before", "past the cut"]

    b.start()
    within(2, "an absent member to follow", lambda: "laptop" not in peers(absent))
    wait_for_links(thief, "")
    assert unread(dora) == ["before"]
    send(dora, "bob", "later")
    assert wait_for_mail(bob, "later") == ["later"]


def test_a_revoked_admin_cannot_come_back_with_an_invite_that_it_made_earlier(rig):
    a, thief, early, fresh = rig.running(["a", "laptop", "early", "fresh"])
    admit(a, thief, "--admin")
    token = invite(thief, "--uses", "2")
    cli(early, "join", token)
    wait_for_links(a, ["laptop", "early"])
    alice = a.agent("alice")
    stop(thief)
    cli(a, "peer", "revoke", "laptop")
    wait_for("early to follow", lambda: "laptop" not in peers(early))

    # It was away, so it still takes itself for an admin.
    thief.start()
    cli(fresh, "join", token)
    send(fresh.agent("eve"), "alice", "under a new key")
    for name in ("a", "early"):
        wait_for_problem(fresh, name, "refused this node's certificate")
    send(early.agent("erin"), "alice", "later")
    assert wait_for_mail(alice, "later") == ["later"]
    assert peers(a).keys() == {"early"}


@pytest.mark.parametrize("heir", ["member", "admin"])
@pytest.mark.processes
def test_a_root_is_removed_on_each_host_and_another_takes_its_place(rig, heir):
    a, b, c = rig.joined("abc")
    if heir == "admin":
        cli(a, "peer", "allow", "b", "--admin")
        wait_for("the grant", lambda: b.status()["role"] == peers(c)["b"]["role"] == "admin")
    d = rig.add("d")
    key = a.status()["fingerprint"]
    a.kill()
    assert "Only a" in refused(c, "peer", "revoke", "b")
    assert f"meshnode peer remove {key}" in refused(b, "peer", "revoke", "a")

    for node in (b, c):
        cli(node, "peer", "remove", key)
    assert (peers(b).keys(), peers(c).keys()) == ({"c"}, {"b"})
    cli(b, "peer", "allow", "b", "--admin")
    assert ask(c, "peer", "allow", "b", "--admin", "--local")["role"] == "root"

    assert admit(b, d, "--admin")["role"] == "admin"
    rig.start([a, d])
    wait_for_links(d, "bc")
    wait_for_problem(a, "b", "refused")
    assert peers(d).keys() == {"b", "c"}


def test_an_admin_that_is_left_without_a_link_is_told_that_nobody_may_have_heard(rig):
    a, b, c = rig.joined(["a", "b", "c"])
    stop(b)
    stop(c)
    wait_for("the links to end", lambda: not links(a))
    assert "no link now" in ask(a, "peer", "revoke", "c")["warnings"][0]
