import shutil
import socket
from dataclasses import replace

import pytest

from meshnode.lab.mesh import free_address, wait_for
from meshnode.model.addresses import Address
from tests.e2e.fleet.steps import (
    peers,
    reconfigure,
    send,
    wait_for_alert,
    wait_for_links,
    wait_for_log,
    wait_for_mail,
)
from tests.e2e.rig import ask, cli, stop
from tests.needs import need


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_a_node_that_moves_is_found_by_one_that_it_cannot_dial(rig):
    a, b, laptop = rig.add("a"), rig.add("b"), rig.add("laptop", listen=None)
    rig.start(rig.nodes)
    rig.join_all()
    rig.converge()

    moved = free_address(node.config.listen for node in rig.nodes)
    reconfigure(b, replace(b.config, listen=moved))
    wait_for("the new address", lambda: peers(laptop)["b"]["addresses"] == [str(moved)])
    wait_for_links(laptop, "ab")

    stop(laptop)
    stop(a)
    laptop.start()
    wait_for_links(laptop, "b")


@pytest.mark.parametrize("host", ["::1", "localhost"])
def test_a_node_is_reached_by_ipv6_or_by_name(rig, host):
    need(host != "::1" or has_ipv6(), "IPv6 on loopback")
    address = Address(host, free_address().port)
    a, b = rig.add("a", listen=address), rig.add("b", listen=None)
    rig.start(rig.nodes)
    rig.join_all()
    alice = a.agent("alice")
    assert send(b.agent("bob"), "alice", "hello").quorum_met
    assert wait_for_mail(alice, "hello") == ["hello"]
    assert peers(b)["a"]["addresses"] == [str(address)]


@pytest.mark.processes
def test_an_agents_state_crosses_a_relay_and_ends_with_its_lease_or_its_host(rig):
    _, b, c = rig.add("a"), rig.add("b", listen=None), rig.add("c", listen=None)
    rig.start(rig.nodes)
    rig.join_all()
    bob, carol = b.agent("bob"), c.agent("carol")

    def wait_until_bob_is(state):
        wait_for(state, lambda: ("bob", state) in [(x.agent_id, x.state) for x in carol.agents()])

    cli(b, "agents", "state", "--agent-id", "bob", "--set", "blocked")
    wait_until_bob_is("blocked")
    rows = map(str.split, cli(c, "agents", "list").out.split("\n"))
    assert ["bob", "-", "b", "blocked", "-"] in rows
    bob.set_state("running_tool", lease_s=2)
    wait_until_bob_is("running_tool")
    wait_until_bob_is("offline")

    rig.stream(b, "wake-listen", "--agent-id", "bob")
    wait_until_bob_is("idle")
    b.kill()
    wait_until_bob_is("offline")


def test_one_agent_id_on_two_hosts_is_pointed_out_and_both_get_its_mail(rig):
    a, b = rig.joined("ab")
    here, there = a.agent("bob"), b.agent("bob")
    for node in (a, b):
        wait_for_alert(node, "Agent bob is registered on a, b")
    assert "Alert: Agent bob" in cli(a, "status").out
    send(a.agent("alice"), "bob", "hello")
    assert wait_for_mail(here, "hello") == wait_for_mail(there, "hello") == ["hello"]

    cli(b, "agents", "revoke-key", "--agent-id", "bob")
    wait_for("the alert to end", lambda: not a.status()["alerts"])


@pytest.mark.processes
def test_two_live_processes_with_one_key_raise_an_alert_and_a_restart_does_not(rig):
    a, b = rig.joined("ab")
    b.kill()
    b.start()
    rig.converge()
    assert ask(a, "status")["alerts"] == []

    twin = rig.add("b")
    for name in ("node.key", "trust.json"):
        shutil.copy(b.home.path / name, twin.home.path / name)
    twin.start()
    wait_for_alert(a, "Two live processes use the key of b")
    wait_for_log(a, "two live processes use the key of b")
    wait_for_log(twin, "link with a is up")
    assert twin.home.log.read_text().count("link with a is up") == 1
