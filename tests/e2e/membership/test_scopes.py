"""Enrolling peers, and what their scopes let in and out."""

import shlex

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import arrived, ask, cli, payloads, refused, send_many, woken_until

EVERYTHING = ("--senders", "*", "--namespaces", "**")


def card(node):
    return cli(node, "peer", "card").out


def on_disk(node):
    return b"".join(path.read_bytes() for path in node.home.path.rglob("*") if path.is_file())


@pytest.mark.processes
def test_enrolment_is_one_way_and_prints_the_other_way(rig, tmp_path):
    a, b = rig.running("ab")
    file = tmp_path / "b.card"
    file.write_text(card(b))
    assert file.read_text().count("\n") == 1
    printed = cli(a, "peer", "enroll", str(file), *EVERYTHING).out
    [peer] = ask(a, "peer", "list")["peers"]
    assert (peer["name"], peer["connected"]) == ("b", False)
    assert ask(b, "peer", "list")["peers"] == []

    program, *words = shlex.split(printed.splitlines()[-1])
    assert program == "meshnode"
    cli(b, *words)
    rig.converge()
    assert "link with b is up" in a.home.log.read_text()


def test_peers_are_managed_while_the_node_is_stopped(rig):
    a, b = rig.add("a"), rig.add("b")
    scope = ("--senders", " ai:* , ci", "--senders", "ops", "--namespaces", "team/**")
    extras = ("--address", "127.0.0.1:1", "--admin")
    cli(a, "peer", "enroll", "-", *scope, *extras, stdin=card(b).encode())
    [peer] = ask(a, "peer", "list")["peers"]
    assert (peer["role"], peer["addresses"]) == ("root", ["127.0.0.1:1", str(b.config.listen)])
    assert sorted(peer["senders"]) == ["ai:*", "ci", "ops"]
    assert (peer["mail_to"], peer["read"]) == (["*"], ["team/**"])

    changed = ask(a, "peer", "allow", peer["fingerprint"], "--senders", "ci", "--read", "**")
    assert [changed[key] for key in ("senders", "namespaces", "read")] == [
        ["ci"],
        ["team/**"],
        ["**"],
    ]
    assert ask(a, "peer", "held")["held"] == []
    assert "nobody" in refused(a, "peer", "remove", "nobody")
    cli(a, "peer", "remove", "b")
    assert "Removed: b" in cli(a, "peer", "list").out
    a.start()
    assert a.status()["peers"] == []


def test_a_sender_outside_the_scope_is_held_until_it_is_allowed(rig, listen):
    a, b = rig.running("ab")
    a.enroll(b)
    b.enroll(a, senders="alice")
    rig.converge()
    with a.agent("alice") as alice, a.agent("eve") as eve, b.agent("bob") as bob:
        wakes = listen(b, bob)
        send = (
            "--agent-id",
            "eve",
            "notify",
            "--to",
            "bob",
            "--payload",
            "held",
            "--timeout",
            "30",
        )
        receipt = ask(a, *send, status=3)
        [refusal] = receipt["refused_by"]
        assert (receipt["acks"], refusal["node"]) == (1, "b")
        assert "sender eve is not allowed from a" in refusal["reason"]
        [held] = [each for each in ask(b, "peer", "held")["held"] if each["id"] == receipt["id"]]
        assert (held["origin"], held["sender"], held["namespace"]) == ("a", "eve", "_inbox/bob")
        assert held["reason"] == refusal["reason"]
        assert receipt["id"] in cli(b, "peer", "held").out

        flood = send_many(a, eve, bob, 500)
        inside = alice.notify("bob", "inside", timeout_s=30)
        assert inside.quorum_met
        assert woken_until(wakes, inside) == [inside.id]
        assert payloads(bob.inbox()) == ["inside"]
        assert b.status()["held"] == 502  # with eve's own record

        cli(b, *shlex.split(refusal["reason"].partition("meshnode ")[2]))
        last = alice.notify("bob", "last")
        assert woken_until(wakes, last) == [receipt["id"], *(r.id for r in flood), last.id]
        assert b.status()["held"] == 0


def test_an_inbox_outside_the_scope_is_held(rig):
    a, b = rig.running("ab")
    a.enroll(b)
    cli(b, "peer", "enroll", card(a), *EVERYTHING, "--mail-to", "desk")
    rig.converge()
    with a.agent("alice") as alice, b.agent("boss") as boss, b.agent("desk"):
        receipt = alice.notify("boss", "held", timeout_s=30)
        assert (receipt.quorum_met, receipt.acks) == (False, 1)
        assert "b holds it: namespace _inbox/boss is outside the mail-to list" in receipt.reason
        assert alice.notify("desk", "let in", timeout_s=30).quorum_met
        assert payloads(boss.inbox()) == []


def test_a_body_outside_the_read_scope_never_reaches_the_disk(rig):
    a, b, c = rig.running("abc")
    for full, other in ((a, b), (b, a)):
        full.enroll(other)
        full.enroll(c, senders="carol", namespaces="pub/**")
        c.enroll(full)
    rig.converge()
    with a.agent("alice") as alice, b.agent("bob"), c.agent("carol") as carol:
        receipt = alice.notify("bob", "PRIVATE-PAYLOAD", title="PRIVATE-TITLE", quorum=3)
        assert not receipt.quorum_met
        assert "_inbox/bob is outside the read scope of c" in receipt.reason
        arrived(carol, alice.notify("carol", "HER-OWN-PAYLOAD"))
    rig.converge()
    assert b"PRIVATE-PAYLOAD" in on_disk(b)
    assert b"HER-OWN-PAYLOAD" in on_disk(c)
    assert b"PRIVATE" not in on_disk(c)


def test_a_node_cannot_ack_for_an_agent_that_it_may_not_speak_for(rig):
    a, b = rig.running("ab")
    a.enroll(b, senders="mallory")
    b.enroll(a)
    rig.converge()
    with a.agent("bob") as bob, b.agent("bob") as impostor:
        receipt = bob.notify("bob", "keep me unread")
        arrived(impostor, receipt)
        assert impostor.ack(receipt.id) == 1
        wait_for("the ack to be held", lambda: a.status()["held"] == 2)
        assert {each["kind"] for each in ask(a, "peer", "held")["held"]} == {"agent", "ack"}
        assert payloads(bob.inbox()) == ["keep me unread"]


def test_mail_outlasts_the_narrowing_and_removal_of_its_origin(rig):
    a, b = rig.enrolled("ab")
    with a.agent("alice") as alice, b.agent("bob") as bob:
        bob.ack(arrived(bob, alice.notify("bob", "acked")))
        arrived(bob, alice.notify("bob", "unread"))
        cli(b, "peer", "allow", "a", "--senders", "someone-else")
        assert alice.notify("bob", "too late", timeout_s=30).refused_by
        cli(b, "peer", "remove", "a")
        wait_for("the link to close", lambda: not a.status()["peers"][0]["connected"])
        assert [(m.payload, m.read) for m in bob.inbox(include_acked=True)] == [
            ("acked", True),
            ("unread", False),
        ]
