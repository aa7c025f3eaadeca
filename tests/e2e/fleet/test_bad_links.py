"""Slow links, slow name servers and long splits, with real processes."""

import sys
import time

import pytest

from meshnode.lab.mesh import wait_for
from meshnode.model.errors import DeniedError
from tests.e2e.fleet.steps import (
    admit,
    links,
    peers,
    send,
    wait_for_alert,
    wait_for_links,
    wait_for_mail,
    wait_for_problem,
    within,
)
from tests.e2e.fleet.tunnel import Tunnel
from tests.e2e.rig import ask, cli, stop

pytestmark = pytest.mark.processes

SLOW_LOOKUPS = """
import runpy, socket, sys, time
def look_up(host, *arguments, _real=socket.getaddrinfo, **options):
    if not host.endswith(".invalid"):
        return _real(host, *arguments, **options)
    print("looking up", host, file=sys.stderr, flush=True)
    time.sleep(3600)
socket.getaddrinfo = look_up
sys.argv = sys.argv[3:]
runpy.run_module("meshnode", run_name="__main__")
"""


def test_a_large_message_crosses_a_slow_tunnel_once_and_a_black_hole_is_still_noticed(rig):
    entrance = rig.free_address()
    a, b = rig.add("a", advertise=(entrance,)), rig.add("b", listen=None)
    rig.start(rig.nodes)
    with Tunnel(entrance, a.config.listen, kbit_s=256) as tunnel:
        admit(a, b)
        alice, bob = a.agent("alice"), b.agent("bob")
        rig.converge()
        before, logged, large = tunnel.carried, len(a.home.log.read_text()), "x" * 400_000
        began = time.monotonic()
        send(alice, "bob", large, quorum=1)
        send(alice, "bob", "behind it", quorum=1)
        assert send(bob, "alice", "the other way", timeout_s=6).quorum_met
        assert wait_for_mail(bob, "behind it") == [large, "behind it"]
        print(f"measured: {time.monotonic() - began:.1f} s, and 12.5 s on the wire")
        assert tunnel.carried - before < 1.2 * len(large)
        assert "is down" not in a.home.log.read_text()[logged:]
        assert abs(peers(a)["b"]["clock_offset_ms"]) < 100

        tunnel.is_black_hole = True
        within(10, "a black hole to be noticed", lambda: not links(a) and not links(b))


def test_names_that_hang_cost_one_lookup_and_one_line_each_and_delay_no_write(rig):
    a, b = rig.add("a"), rig.add("b")
    a.wrapper = [sys.executable, "-c", SLOW_LOOKUPS]
    rig.start([a, b])
    rig.enroll_all()
    for name in ("gone", "lost"):
        card = cli(rig.add(name, listen=None), "peer", "card").out
        cli(
            a, "peer", "enroll", card, "--senders=*", "--namespaces=**", f"--address={name}.invalid"
        )
    alice = a.agent("alice")
    wait_for_links(a, "b")
    for name in ("gone", "lost"):
        wait_for_problem(a, name, "its host name does not resolve")
    assert all(send(alice, "bob", str(number)).quorum_met for number in range(14))
    stop(a)
    log = a.home.log.read_text()
    assert log.count("looking up") == log.count("does not resolve") == 2


def test_a_peer_is_dialled_by_its_name(rig):
    a, b = rig.add("a", listen=None), rig.add("b")
    rig.start(rig.nodes)
    b.enroll(a)
    card, address = cli(b, "peer", "card").out, f"--address=localhost:{b.config.listen.port}"
    cli(a, "peer", "enroll", card, "--senders=*", "--namespaces=**", address)
    wait_for_links(a, "b")


def test_ephemeral_members_hand_over_what_they_wrote_while_their_root_was_away(rig):
    entrance = rig.free_address()
    root, e, f = rig.add("root", advertise=(entrance,)), rig.add("e"), rig.add("f")
    rig.start(rig.nodes)
    with Tunnel(entrance, root.config.listen, kbit_s=100_000):
        for node in (e, f):
            admit(root, node, "--ephemeral", "3s")
        bob, erin, fred = root.agent("bob"), e.agent("erin"), f.agent("fred")
        rig.converge()
        for node in (e, f):
            stop(node)
        wait_for("the root to remove both", lambda: not peers(root))
    rig.start([e, f])
    wait_for_links(e, "f")
    assert send(erin, "bob", "met its quorum").quorum_met
    e.kill()

    with Tunnel(entrance, root.config.listen, kbit_s=100_000):
        assert wait_for_mail(bob, "met its quorum") == ["met its quorum"]
        wait_for_alert(f, "removed from the mesh for absence")
        with pytest.raises(DeniedError, match="meshnode join"):
            send(fred, "bob", "refused")
        listed = ask(root, "peer", "list")
        assert not listed["peers"] and all(each["handover_until"] for each in listed["former"])

        admit(root, f)
        assert send(fred, "bob", "back").quorum_met
        assert not f.status()["alerts"]
