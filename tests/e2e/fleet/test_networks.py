"""Hosts with addresses and firewalls of their own."""

import os
import shutil
import subprocess

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.fleet.network import Lan
from tests.e2e.fleet.steps import (
    links,
    peers,
    send,
    wait_for_links,
    wait_for_log,
    wait_for_mail,
    wait_for_problem,
    within,
)
from tests.e2e.rig import ask, cli, stop, unread
from tests.needs import need

pytestmark = pytest.mark.processes


@pytest.fixture
def lan(rig):
    need(os.geteuid() == 0, "root, to make network namespaces")
    need(shutil.which("ip") and shutil.which("nft"), "ip and nft (iproute2 and nftables)")
    allowed = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
    need(allowed.returncode == 0, "the right to make network namespaces")
    lan = Lan(rig)
    try:
        lan.open()
        yield lan
    finally:
        lan.close()


def test_two_hosts_behind_firewalls_exchange_mail_through_a_third(rig, lan):
    _, x, y = map(lan.host, ["hub", "x", "y"])
    lan.refuse_inbound(x)
    lan.refuse_inbound(y)
    lan.partition([x], [y])
    rig.start(rig.nodes)
    rig.join_all()
    xena, yuri = x.agent("xena"), y.agent("yuri")

    assert send(xena, "yuri", "ping").quorum_met
    within(1, "mail to pass two firewalls", lambda: unread(yuri) == ["ping"])
    assert send(yuri, "xena", "pong").quorum_met
    assert wait_for_mail(xena, "pong") == ["pong"]
    wait_for("a route", lambda: peers(x)["y"]["via"] == "hub")
    assert links(x) == links(y) == {"hub"}


def test_a_black_hole_is_noticed_and_both_sides_write_and_then_converge(rig, lan):
    a, b, c, d = map(lan.host, "abcd")
    rig.start(rig.nodes)
    rig.join_all()
    alice, dora = a.agent("alice"), d.agent("dora")
    rig.converge()

    lan.partition([a, b], [c, d])
    assert send(alice, "dora", "unaware").quorum_met
    halves = [{"b"}, {"a"}, {"d"}, {"c"}]
    within(10, "a black hole to be noticed", lambda: list(map(links, rig.nodes)) == halves)
    for node, other in ((a, d), (d, a)):
        wait_for_log(node, f"link with {other.name} is down: it stopped answering")
    assert send(alice, "dora", "from the left").quorum_met
    assert send(dora, "alice", "from the right").quorum_met
    wait_for_problem(a, "d", "answer")
    assert unread(alice) == unread(dora) == []

    lan.heal()
    within(
        5,
        "a healed mesh to converge",
        lambda: unread(alice) and unread(dora) and rig.is_converged(),
    )
    assert wait_for_mail(dora, "from the left") == ["unaware", "from the left"]
    assert unread(alice) == ["from the right"]


def test_a_running_host_that_changes_address_tells_its_peers(rig, lan):
    a, b = map(lan.host, "ab")
    rig.start(rig.nodes)
    rig.join_all()
    alice = a.agent("alice")

    moved = lan.move(b, 77)
    wait_for_log(b, f"addresses are now {moved}")
    send(b.agent("bob"), "alice", "moved", quorum=1)
    assert wait_for_mail(alice, "moved") == ["moved"]
    wait_for("the new address", lambda: peers(a)["b"]["addresses"] == [moved])


def test_a_name_that_does_not_resolve_and_a_missing_route_are_told_apart(rig, lan):
    a, b = lan.host("a"), rig.add("b", listen=None)
    a.start()
    card = cli(b, "peer", "card").out
    addresses = "--address=nowhere.invalid,203.0.113.1"
    cli(a, "peer", "enroll", card, "--senders=*", "--namespaces=**", addresses)
    wait_for_problem(a, "b", "nowhere.invalid:9077: its host name does not resolve")
    wait_for_problem(a, "b", "203.0.113.1:9077: there is no route to it")
    assert not links(a)


def test_mdns_finds_a_peer_that_moved_and_lists_a_stranger_without_trusting_it(rig, lan):
    a, b = (lan.host(name, discovery=True) for name in "ab")
    rig.start(rig.nodes)
    rig.join_all()
    rig.converge()

    # Both move while stopped, and there is no third member to ask.
    for node in (a, b):
        stop(node)
    lan.move(a, 101)
    moved = lan.move(b, 102)
    stranger, quiet = lan.host("stranger", discovery=True), lan.host("quiet")
    rig.start(rig.nodes)
    wait_for_links(a, "b")

    def both():
        found = {node["name"]: node for node in ask(a, "peer", "discover")["nodes"]}
        return len(found) >= 2 and found

    found = wait_for("both to be listed", both)
    assert quiet.name not in found
    assert (found["b"]["enrolled"], found["b"]["addresses"]) == (True, [moved])
    assert not found["stranger"]["enrolled"]
    assert stranger.status()["fingerprint"] in cli(a, "peer", "discover").out
    card = cli(a, "peer", "card").out
    cli(stranger, "peer", "enroll", card, "--senders=*", "--namespaces=**")
    wait_for_problem(stranger, "a", "refused this node's certificate")
    assert peers(a).keys() == {"b"}
