"""Receipts are honest about outages, and nothing is lost in one."""

import shutil
import signal

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import arrived, ask, cli, next_wake, payloads, send_many, woken_until

pytestmark = pytest.mark.processes

FOR_EVER = "300"
"""A timeout longer than the tests' patience: a command that waited for it would fail the test."""


def linked(node):
    return [peer["name"] for peer in node.status()["peers"] if peer["connected"]]


def test_two_of_four_are_a_quorum_and_one_is_not(rig, new_agent, listen):
    a, b, c, d = rig.enrolled("abcd")
    alice, bob = new_agent(a), new_agent(d)
    wakes = listen(d, bob)
    rig.converge()
    send = ("--agent-id", alice.agent_id, "notify", "--to", bob.agent_id, "--timeout", FOR_EVER)

    c.kill()
    d.kill()
    met = ask(a, *send, "--payload", "two up")
    assert (met["quorum_met"], met["acks"], met["needed"]) == (True, 2, 2)

    b.kill()
    alone = (*send, "--payload", "one up", "--dedupe-key", "k")
    ran = cli(a, *alone, "--json", status=3)
    missed = ran.json
    assert (missed["quorum_met"], missed["acks"], missed["refused_by"]) == (False, 1, [])
    assert missed["reason"] == "no link with b, c, d"
    assert "Do not resend" in ran.err
    assert a.status()["unreplicated"] == 1
    assert "link with b is down: " in a.home.log.read_text()

    rig.start([d])
    # Catch-up may end before the listener is back. Then the hub replays it.
    assert [next_wake(wakes).inbox_row_id for _ in range(2)] == [met["id"], missed["id"]]
    rig.start([b, c])
    rig.converge()

    retried = ask(a, *alone)
    assert (retried["id"], retried["quorum_met"], retried["duplicate"]) == (
        missed["id"],
        True,
        True,
    )
    last = alice.notify(bob.agent_id, "last")
    assert woken_until(wakes, last) == [last.id]
    assert payloads(bob.inbox()) == ["two up", "one up", "last"]


def test_a_miss_still_wakes_a_local_recipient(node, alice, bob, listen, monkeypatch):
    wakes = listen(node, bob)
    send = ("--agent-id", alice.agent_id, "notify", "--to", bob.agent_id, "--payload", "hi")
    assert ask(node, *send)["needed"] == 1
    monkeypatch.setenv("MESHNODE_QUORUM", "2")
    missed = ask(node, *send, status=3)
    assert (missed["needed"], missed["reason"]) == (2, "this node has only 0 peers")
    assert ask(node, *send, "--quorum", "1")["quorum_met"]
    assert missed["id"] in [next_wake(wakes).inbox_row_id for _ in range(3)]

    cli(node, "agents", "register", "--agent-id", "stored-anyway")
    assert ask(node, "ack", "--all", "--agent-id", bob.agent_id)["count"] == 3


def test_a_peer_enrolled_twice_counts_once(rig, new_agent):
    a, b = rig.enrolled("ab")
    b.kill()
    b.home.config.write_text(b.home.config.read_text().replace('name = "b"', 'name = "alias"'))
    b.start()
    a.enroll(b)
    rig.converge()
    alice = new_agent(a)
    receipt = alice.notify(alice.agent_id, "hi", quorum=3)
    assert (receipt.quorum_met, len(a.status()["peers"])) == (False, 1)
    assert receipt.acks <= 2


def test_a_slow_peer_gets_everything_without_the_origin(rig, new_agent):
    a, b, c = rig.enrolled("abc")
    alice, bob = new_agent(a), new_agent(c)
    rig.converge()
    c.process.send_signal(signal.SIGSTOP)
    late = alice.notify(alice.agent_id, "needs c", quorum=3, timeout_s=0.2)
    assert not late.quorum_met
    assert "no answer in time from" in late.reason
    receipts = send_many(a, alice, bob, 500)
    assert all(receipt.quorum_met for receipt in receipts)
    a.kill()
    c.kill()  # with whatever was waiting in its sockets
    c.start()

    assert arrived(bob, receipts[-1]).origin == "a"
    assert payloads(bob.inbox(limit=1000)) == list(map(str, range(500)))
    assert linked(c) == [b.name]


def test_a_restored_or_wiped_node_gets_its_own_mail_back(rig, new_agent):
    a, b = rig.enrolled("ab")
    alice, bob = new_agent(a), new_agent(b)
    rig.converge()
    cli(a, "down")
    backup = shutil.copytree(a.home.path, rig.path / "backup")

    def restart():
        a.start()
        wait_for("the agents' records", lambda: len(ask(a, "agents", "list")["agents"]) == 2)
        rig.converge()

    def restart_and_send(text):
        restart()
        for recipient in (alice, bob):
            assert alice.notify(recipient.agent_id, text, timeout_s=30).quorum_met
        a.kill()
        for file in a.home.path.glob("store.db*"):
            file.unlink()

    restart_and_send("after the backup")
    shutil.copytree(backup, a.home.path, dirs_exist_ok=True)
    restart_and_send("after the restore")
    restart_and_send("after the wipe")
    restart()
    everything = ["after the backup", "after the restore", "after the wipe"]
    assert payloads(bob.inbox()) == everything
    wait_for("its own mail", lambda: sorted(payloads(alice.inbox())) == everything)
    assert a.status()["alerts"] == b.status()["alerts"] == []


def test_a_node_that_only_dials_out_is_a_full_member(rig, new_agent):
    [a] = rig.running("a")
    [b] = rig.running("b", listen=None)
    rig.enroll_all()
    rig.converge()
    alice, bob = new_agent(a), new_agent(b)
    receipt = alice.notify(bob.agent_id, "through the NAT", timeout_s=30)
    assert receipt.quorum_met
    assert arrived(bob, receipt).origin == "a"
