from meshnode.lab.mesh import wait_for
from tests.e2e.fleet.steps import admit, invite, peers, refused, send, wait_for_links, wait_for_mail
from tests.e2e.rig import ask, cli, stop, unread


def test_an_admin_admits_members_while_the_root_is_away(rig):
    root, admin, member = rig.running(["root", "admin", "member"])
    assert admit(root, admin, "--admin")["role"] == "admin"
    stop(root)

    assert "Only a root" in refused(admin, "peer", "invite", "--admin")
    admit(admin, member)
    assert {name: p["role"] for name, p in peers(member).items()} == {
        "root": "root",
        "admin": "admin",
    }
    assert "Run this on admin or root" in refused(member, "peer", "invite")
    assert "Only a root" in refused(admin, "peer", "allow", "member", "--admin")
    assert "Only a root" in refused(member, "peer", "revoke", "admin")

    root.start()
    wait_for_links(root, ["admin", "member"])


def test_a_root_makes_and_unmakes_an_admin(rig):
    a, b, c = rig.joined("abc")
    d, e = rig.add("d"), rig.add("e")
    assert ask(a, "peer", "allow", "b", "--admin")["mesh_wide"]
    wait_for("b to be an admin", lambda: b.status()["role"] == "admin")
    token = invite(b, "--uses", "2")
    cli(d, "join", token)

    cli(a, "peer", "allow", "b", "--no-admin")
    wait_for("b to step down", lambda: b.status()["role"] == peers(c)["b"]["role"] == "member")
    assert "void" in refused(e, "join", token)
    assert peers(c).keys() == {"a", "b", "d"}


def test_a_member_that_calls_itself_a_root_admits_nobody_to_the_mesh(rig):
    a, b = rig.joined("ab")
    (c,) = rig.running("c")
    alice = a.agent("alice")
    cli(b, "peer", "allow", "b", "--admin")
    admit(b, c)
    assert send(c.agent("carol"), "alice", "from c").quorum_met

    send(b.agent("bob"), "alice", "from b")
    assert wait_for_mail(alice, "from b") == ["from b"]
    assert peers(a).keys() == {"b"}
    assert {entry["reason"] for entry in ask(a, "peer", "held")["held"]} == {
        "b is not an admin here"
    }


def test_narrowing_and_widening_for_the_whole_mesh(rig):
    a, b, c = rig.joined("abc")
    bob, eve = b.agent("bob"), c.agent("eve")
    send(eve, "bob", "early", quorum=3)
    narrowed = cli(a, "peer", "allow", "c", "--senders", "carol")
    assert "Changed c for the whole mesh" in narrowed.out
    wait_for("b to follow", lambda: peers(b)["c"]["senders"] == ["carol"])

    late = send(eve, "bob", "late")
    assert {refusal.node for refusal in late.refused_by} == {"a", "b"}
    assert unread(bob) == ["early"]
    (held,) = ask(b, "peer", "held")["held"]
    assert (held["id"], held["origin"], held["sender"]) == (late.id, "c", "eve")
    assert held["namespace"] == "_inbox/bob"
    text = cli(b, "peer", "held").out
    assert late.id in text
    assert "meshnode peer allow c --senders carol,eve" in text
    assert "Held: 1 entry" in cli(b, "status").out

    cli(a, "peer", "allow", "c", "--senders", "carol,eve")
    assert wait_for_mail(bob, "late") == ["early", "late"]
    assert "Nothing is held" in cli(b, "peer", "held").out


def test_a_local_change_stays_local_and_does_not_spoil_a_later_one_for_the_mesh(rig):
    a, b, c = rig.joined("abc")
    bob = b.agent("bob")
    send(c.agent("eve"), "bob", "early", quorum=3)

    local = cli(a, "peer", "allow", "c", "--local", "--senders", "carol", "--mail-to", "alice")
    assert "on this node only" in local.out
    rig.converge()
    assert (peers(a)["c"]["senders"], peers(b)["c"]["senders"]) == (["carol"], ["*"])

    cli(a, "peer", "allow", "c", "--senders", "carol")
    wait_for("b to follow", lambda: peers(b)["c"]["senders"] == ["carol"])
    assert unread(bob) == ["early"]
    assert (peers(a)["c"]["mail_to"], peers(b)["c"]["mail_to"]) == (["alice"], ["*"])

    assert not ask(a, "peer", "remove", "c", "--local")["mesh_wide"]
    wait_for_links(c, "b")
    assert ask(a, "peer", "remove", "c")["mesh_wide"]
    wait_for_links(c, "")
    assert unread(bob) == ["early"]


def test_a_removed_member_keeps_its_mail_and_can_be_invited_again(rig):
    a, b, c = rig.joined("abc")
    bob, carol = b.agent("bob"), c.agent("carol")
    send(carol, "bob", "before", quorum=3)
    assert "on this node only" in cli(b, "peer", "allow", "a", "--mail-to", "bob").out

    assert "Removed c for the whole mesh" in cli(a, "peer", "remove", "c").out
    wait_for_links(c, "")
    assert "Removed: c" in cli(b, "peer", "list").out
    assert "invite it again" in refused(a, "peer", "allow", "c", "--senders", "*")
    assert "This node's peers: b" in refused(a, "peer", "remove", "nobody")
    assert unread(bob) == ["before"]

    admit(a, c)
    wait_for_links(c, "ab")
    send(carol, "bob", "after")
    assert wait_for_mail(bob, "after") == ["before", "after"]


def test_making_and_unmaking_a_root_on_one_host_says_what_it_did(rig):
    a, _, c = rig.joined("abc")
    assert not ask(a, "peer", "allow", "b", "--admin")["warnings"]
    wait_for("the grant", lambda: peers(c)["b"]["role"] == "admin")
    made = ask(c, "peer", "allow", "b", "--admin", "--local")
    assert "no revocation of it counts here" in made["warnings"][0]
    undone = ask(c, "peer", "allow", "b", "--no-admin")
    assert undone["role"] == "admin" and "still an admin" in undone["warnings"][0]
