"""Nodes of a past release and of this version in one mesh."""

import random
from itertools import permutations

import pytest

from tests.release.hosts import start, wait_for

LARGE = random.Random(1).randbytes(512 * 1024).hex()
"""A payload of the largest size."""


@pytest.fixture(params=["old invites new", "new invites old"])
def versions(request, old, new):
    return (old, new) if request.param == "old invites new" else (new, old)


def exchange_mail(sender, recipient, text="Please review."):
    """Each host has an agent with its name."""
    receipt = sender.send(sender.name, recipient.name, text, priority="high", title="Build 41")
    assert receipt["quorum_met"], receipt
    message = recipient.received(recipient.name, receipt)
    assert (message["payload"], message["origin"]) == (text, sender.name)
    assert (message["priority"], message["title"]) == ("high", "Build 41")
    return receipt


def ack_and_trace(sender, recipient, receipt):
    recipient.rest("POST /inbox/ack", recipient.name, ids=[receipt["id"]])
    trace = wait_for(
        "the ack", lambda: (now := sender.cli("trace", receipt["id"]))["acked"] and now
    )
    assert trace["delivered"] and {sender.name, recipient.name} <= set(trace["stored_on"])


def share_a_memory(writer, editor):
    stored = writer.rest("POST /memories", writer.name, content="Never on Fridays.")
    editor.wait_for_memory(stored["id"], "Never on Fridays.")
    editor.rest(f"PUT /memories/{stored['id']}", editor.name, content=LARGE)
    writer.wait_for_memory(stored["id"], LARGE)
    assert writer.memory(stored["id"]) == editor.memory(stored["id"])
    writer.rest(f"DELETE /memories/{stored['id']}", writer.name)
    wait_for("the delete", lambda: editor.memory(stored["id"]) is None)


def assert_versions_shown(hosts, new):
    for host in hosts:
        status = host.cli("status")
        assert status["version"] == host.installation.version
        if host.installation is new:
            shown = {peer["name"]: peer["version"] for peer in status["peers"]}
            assert shown == {h.name: h.installation.version for h in hosts if h is not host}


def test_two_hosts_share_mail_and_memories_until_one_is_revoked(fleet, versions, new):
    hosts = inviter, member = fleet.add("a", versions[0]), fleet.add("b", versions[1])
    start(*hosts)
    member.join(inviter)
    for host, other in permutations(hosts):
        host.register(host.name)
        host.wait_until_level(other)
    assert_versions_shown(hosts, new)
    for host, other in permutations(hosts):
        ack_and_trace(host, other, exchange_mail(host, other))
        exchange_mail(host, other, LARGE)
        share_a_memory(host, other)

    # What was written while a host was away reaches it as a backlog.
    for host, away in permutations(hosts):
        away.stop()
        missed = [host.send(host.name, away.name, text, quorum=1) for text in (LARGE, "After it.")]
        start(away)
        payloads = [away.received(away.name, receipt)["payload"] for receipt in missed]
        assert payloads == [LARGE, "After it."]

    # A narrower scope holds what follows, and a wider one releases it.
    inviter.cli("peer", "allow", "b", "--senders", "nobody")
    held = member.send("b", "a", "Out of scope.", timeout_secs=5)
    assert not held["quorum_met"] and [each["node"] for each in held["refused_by"]] == ["a"]
    inviter.cli("peer", "allow", "b", "--senders", "*")
    inviter.received("a", held)

    inviter.cli("peer", "revoke", "b")
    wait_for("b to be told", lambda: "revoked" in (member.peers()["a"]["problem"] or ""))
    assert inviter.received("a", held)["payload"] == "Out of scope."


def test_one_version_relays_between_hosts_of_both_and_revokes_for_them(fleet, versions):
    """The hosts that do not listen reach each other only through the first."""
    relay = fleet.add("relay", versions[0])
    unlike = [fleet.add(name, versions[1], listens=False) for name in ("a", "b")]
    ends = [*unlike, fleet.add("c", versions[0], listens=False)]
    start(relay, *ends)
    token = relay.cli("peer", "invite", "--uses", "3")["token"]
    for host in ends:
        host.cli("join", token)
        host.register(host.name)
    a, b, c = ends
    for sender, recipient in ((a, b), (a, c), (c, b)):
        receipt = exchange_mail(sender, recipient, LARGE)
        wait_for("the way", lambda: sender.peers()[recipient.name]["via"] == "relay")  # noqa: B023
        ack_and_trace(sender, recipient, receipt)

    relay.cli("peer", "revoke", "a")
    for host in (b, c):
        [former] = wait_for("the revocation", lambda: host.cli("peer", "list")["former"])  # noqa: B023
        assert (former["name"], former["role"]) == ("a", "revoked")
    exchange_mail(b, c)


def test_an_absent_member_is_removed_and_its_mail_stays(fleet, versions):
    admin, member = fleet.add("admin", versions[0]), fleet.add("member", versions[1])
    runner = fleet.add("runner", versions[1])
    start(admin, member, runner)
    member.join(admin)
    runner.join(admin, "--ephemeral", "5s")
    member.register("member")
    runner.register("runner")
    receipt = exchange_mail(runner, member)
    runner.wait_until_level(admin, member)
    runner.stop()
    wait_for("the removal", lambda: admin.cli("peer", "list")["former"])
    admin.wait_until_level(member)
    assert member.cli("status")["held"] == 0

    admin.cli("peer", "revoke", "runner")
    wait_for("the revocation", lambda: "revoked" in str(member.cli("peer", "list")["former"]))
    assert "runner" not in member.peers()
    assert member.received("member", receipt)["payload"] == "Please review."


def test_an_old_node_that_was_removed_for_absence_hands_over_its_mail(fleet, old, new):
    root, runner = fleet.add("root", new), fleet.add("runner", old)
    start(root, runner)
    runner.join(root, "--ephemeral", "3s")
    for host in (root, runner):
        host.register(host.name)
    exchange_mail(runner, root)
    runner.stop()
    wait_for("the removal", lambda: root.cli("peer", "list")["former"])
    start(runner)
    receipt = runner.send("runner", "root", "Late.", quorum=2, timeout_secs=1)
    assert not receipt["quorum_met"]
    assert root.received("root", receipt)["payload"] == "Late."


def test_a_fleet_is_upgraded_host_by_host_and_loses_nothing(fleet, old, new):
    hosts = [fleet.add(name, old) for name in ("a", "b", "c")]
    start(*hosts)
    token = hosts[0].cli("peer", "invite", "--uses", "2")["token"]
    for host in hosts[1:]:
        host.cli("join", token)
    for host in hosts:
        host.register(host.name)
    sent = {host.name: set() for host in hosts}

    def everyone_writes(running):
        for sender in running:
            sender.wait_until_level(*(host for host in running if host is not sender))
            for recipient in hosts:
                receipt = sender.send(sender.name, recipient.name, "Hello.")
                assert receipt["quorum_met"], receipt
                sent[recipient.name].add(receipt["id"])

    everyone_writes(hosts)
    for host in (hosts[1], hosts[0], hosts[2]):  # so that the founder meets both versions as both
        host.stop()
        everyone_writes([other for other in hosts if other is not host])
        host.installation = new
        start(host)
        everyone_writes(hosts)
        assert_versions_shown(hosts, new)

    for host in hosts:
        host.wait_until_level(*(other for other in hosts if other is not host))
    for host in hosts:
        inbox = host.rest("GET /inbox", host.name, limit=1000)["messages"]
        assert sorted(message["id"] for message in inbox) == sorted(sent[host.name])
        status = host.cli("status")
        assert (status["held"], status["alerts"]) == (0, [])
