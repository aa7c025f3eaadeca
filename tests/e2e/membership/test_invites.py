import textwrap
import time
from datetime import datetime

import pytest

from meshnode.lab.mesh import free_address, wait_for
from tests.e2e.fleet.steps import (
    admit,
    invite,
    peers,
    refused,
    send,
    wait_for_alert,
    wait_for_links,
    wait_for_log,
    wait_for_mail,
)
from tests.e2e.rig import ask, cli, stop


def test_one_join_links_the_newcomer_with_everyone_even_those_that_were_down(rig):
    a, b = rig.joined("ab")
    bob = b.agent("bob")
    stop(b)
    (c,) = rig.running("c")

    made = cli(a, "peer", "invite")
    assert len(made.out.split()) == 1
    assert str(a.config.listen) in made.err
    assert "It grants everything" in made.err
    assert "c has joined, invited by a" in cli(c, "join", made.out).out
    assert peers(c).keys() == {"a", "b"}

    stop(a)
    b.start()
    # Only an admin's log can vouch for c, and b has yet to hear it from a member that it knows.
    assert peers(b).keys() == {"a"}
    a.start()
    wait_for_links(b, "ac")
    stop(a)
    assert send(c.agent("carol"), "bob", "hello").quorum_met
    assert wait_for_mail(bob, "hello") == ["hello"]


@pytest.mark.processes
def test_a_token_works_however_it_is_pasted_and_only_so_many_times(rig, tmp_path):
    (a,) = rig.running("a")
    token = invite(a, "--uses", "4")
    lines = textwrap.wrap(token, 60)
    file = tmp_path / "the token.txt"
    file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    b, c, d, e, late = map(rig.add, "bcdef")

    assert "Start it" in cli(b, "join", "\n  ".join(lines)).out
    cli(c, "join", *lines)
    cli(d, "join", str(file))
    cli(e, "join", "-", stdin=f" {token}\n".encode())
    assert "spent" in refused(late, "join", token)
    cli(b, "join", token)  # a repeat is no new use
    assert peers(a).keys() == set("bcde")
    wait_for_log(a, "refused a join")

    b.start()
    wait_for_links(b, "a")
    wait_for("b to learn of the others", lambda: peers(b).keys() == set("acde"))


def test_a_bad_token_says_what_is_wrong_with_it(rig):
    (a,) = rig.running("a")
    b = rig.add("b")
    brief = ask(a, "peer", "invite", "--ttl", "0.1s")
    token = invite(a)
    changed = token[:99] + ("b" if token[99] == "a" else "a") + token[100:]

    assert "cut off" in refused(b, "join", token[:-20])
    assert "changed" in refused(b, "join", changed)
    assert "starts with meshnode-invite1-" in refused(b, "join", cli(a, "peer", "card").out)
    assert "This node made this invite" in refused(a, "join", token)
    expiry = datetime.fromisoformat(brief["expires_at"]).timestamp()
    wait_for("the invite to expire", lambda: time.time() > expiry)
    assert "expired" in refused(b, "join", brief["token"])
    assert not peers(a)

    stop(a)
    assert f"{a.config.listen}: nothing listens there" in refused(b, "join", token)
    a.home.trust.unlink()
    a.start()
    assert "no longer knows this invite" in refused(b, "join", token)


def test_an_invite_from_a_stopped_node_with_another_address_works_once_it_runs(rig):
    a, b = rig.add("a", advertise=(free_address(),)), rig.add("b", listen=None)
    made = ask(a, "peer", "invite", "--address", str(a.config.listen))
    assert made["addresses"] == [str(a.config.listen)]
    assert "must be running" in made["warnings"][0]
    assert "does not listen" in refused(b, "peer", "invite")

    rig.start([a, b])
    cli(b, "join", made["token"])
    wait_for_links(b, "a")


def test_the_address_in_an_admins_invite_outlasts_the_first_link(rig):
    root, admin = rig.add("root"), rig.add("admin", advertise=(free_address(),))
    laptop = rig.add("laptop", listen=None)
    rig.start(rig.nodes)
    admit(root, admin, "--admin")
    admit(admin, laptop, "--address", str(admin.config.listen))
    wait_for_links(laptop, ["root", "admin"])

    stop(laptop)
    laptop.start()
    assert str(admin.config.listen) in peers(laptop)["admin"]["addresses"]
    wait_for_links(laptop, ["root", "admin"])


def test_a_scoped_invite_binds_the_newcomer_on_every_member(rig):
    a, b = rig.joined("ab")
    (c,) = rig.running("c")
    joined = admit(a, c, "--senders", "ci:*", "--namespaces", "builds/**", "--mail-to", "bob")
    assert (joined["senders"], joined["read"]) == (["ci:*"], ["builds/**"])
    rig.converge()
    bob, dora, runner = b.agent("bob"), b.agent("dora"), c.agent("ci:1")

    assert not send(c.agent("boss"), "bob", "wrong sender").quorum_met
    assert not send(runner, "dora", "wrong inbox").quorum_met
    assert send(runner, "bob", "built").quorum_met
    assert wait_for_mail(bob, "built") == ["built"]
    assert not dora.inbox().messages

    private = send(bob, "dora", "not for c")
    send(bob, "ci:1", "for c")
    assert wait_for_mail(runner, "for c") == ["for c"]
    copies = {n["name"]: n["custody"] for n in ask(b, "trace", private.id)["nodes"]}
    assert copies["c"] == "header_only"


@pytest.mark.processes
def test_an_ephemeral_member_leaves_after_its_absence_and_can_be_invited_again(rig):
    a, b = rig.joined("ab")
    (c,) = rig.running("c")
    assert "cannot be ephemeral" in refused(a, "peer", "invite", "--admin", "--ephemeral")
    token = invite(a, "--ephemeral", "2s")
    cli(c, "join", token)
    assert "member, ephemeral" in cli(a, "peer", "list").out
    bob = b.agent("bob")
    send(c.agent("job"), "bob", "done", quorum=3)

    c.kill()
    wait_for("c to leave", lambda: "c" not in {*peers(a), *peers(b)})
    wait_for_log(a, "c has left")
    assert wait_for_mail(bob, "done") == ["done"]

    assert "spent" in refused(c, "join", token)
    admit(a, c)
    c.start()
    wait_for_links(c, "ab")
    assert peers(b)["c"]["ephemeral_s"] == 0


def test_a_mesh_enrolled_by_hand_grows_by_invite(rig):
    a, b = rig.enrolled("ab")
    (c,) = rig.running("c")
    made = ask(a, "peer", "invite")
    assert "b will not follow" in made["warnings"][0]
    assert "meshnode peer allow a --admin" in made["warnings"][0]
    cli(c, "join", made["token"])
    assert peers(c).keys() == {"a", "b"}
    assert peers(b).keys() == {"a"}

    cli(b, "peer", "allow", "a", "--admin")
    wait_for_links(c, "ab")
    assert peers(b)["c"]["trusted_by"] == "grant"


def agents_on(node):
    return ask(node, "agents", "list")["agents"]


def test_a_node_whose_store_is_deleted_gets_everything_back(rig):
    a, b, c = rig.joined("abc")
    alice, carol = a.agent("alice"), c.agent("carol")
    send(alice, "carol", "before", quorum=3)

    for lost, away in ((c, a), (a, b)):
        stop(lost)
        stop(away)
        for file in lost.home.path.glob("store.db*"):
            file.unlink()
        lost.start()
        wait_for("its logs to come back", lambda node=lost: len(agents_on(node)) == 2)
        away.start()
        rig.converge()

    assert send(alice, "carol", "after", quorum=3).quorum_met
    assert wait_for_mail(carol, "after") == ["before", "after"]
    assert [node.status()["role"] for node in rig.nodes] == ["root", "member", "member"]


def test_two_nodes_with_one_name_are_pointed_out_and_kept_apart(rig):
    a, first = rig.joined("ab")
    (second,) = rig.running("b")
    assert "also called b" in admit(a, second)["warnings"][0]
    names = [f"b~{node.status()['fingerprint'][:8]}" for node in (first, second)]
    wait_for_links(a, names)
    assert all(name in wait_for_alert(a, "have the name b") for name in names)

    assert "Several nodes match" in refused(a, "peer", "remove", "b")
    cli(a, "peer", "remove", names[0])
    assert peers(a)["b"]["fingerprint"] == second.status()["fingerprint"]
    assert a.status()["alerts"] == []
