"""What `status`, `peer list` and the log say about links."""

import re
import socket
import threading

import pytest

from meshnode import __version__
from meshnode.lab.mesh import wait_for
from tests.e2e.fleet.steps import (
    peers,
    refused,
    send,
    wait_for_links,
    wait_for_log,
    wait_for_problem,
)
from tests.e2e.rig import ask, cli, stop

pytestmark = pytest.mark.processes

FULL = ("--senders", "*", "--namespaces", "**")


def row(text, name):
    return next(re.split("  +", line) for line in text.splitlines() if line.startswith(f"{name}  "))


def test_status_and_peer_list_show_a_link_and_why_it_went_down(rig):
    a, b = rig.joined("ab")
    alice = a.agent("alice")
    rig.converge()
    wait_for("a round trip", lambda: peers(a)["b"]["round_trip_ms"] and peers(a)["b"]["version"])
    text = cli(a, "status").out
    headings = ["peer", "role", "link", "round trip", "lag", "last seen", "clock offset"]
    assert row(text, "peer") == [*headings, "version"]
    *cells, version = row(text, "b")
    assert re.fullmatch(r"b,member,up,[\d.]+ ms,0,now,[+-][\d.]+ s", ",".join(cells))
    assert version == __version__
    status = ask(a, "status")
    assert (status["name"], status["held"], status["unreplicated"]) == ("a", 0, 0)
    (listed,) = ask(b, "peer", "list")["peers"]
    assert (listed["name"], listed["role"], listed["connected"]) == ("a", "root", True)
    assert status["fingerprint"] in cli(b, "peer", "list").out
    assert "Discovery is off" in refused(a, "peer", "discover")

    stop(b)
    wait_for_log(a, "link with b is down: the peer closed it: it is stopping")
    assert "link with a is down: this node is stopping" in b.home.log.read_text()
    assert re.search(r"^\d{4}-\S+Z WARNING link with b", a.home.log.read_text(), re.MULTILINE)
    send(alice, "bob", "hello")
    wait_for_problem(a, "b", "nothing listens there")
    text = cli(a, "status").out
    assert re.fullmatch(rf"b,member,down,-,1,.+ ago,-,{version}", ",".join(row(text, "b")))
    assert f"b is down: {b.config.listen}: nothing listens there" in text
    assert "this node is stopped" in cli(b, "peer", "list").out

    b.start()
    wait_for_links(a, "b")
    b.kill()
    wait_for_log(a, "link with b is down: the connection was lost")


def test_both_sides_say_that_a_stranger_was_refused_and_say_it_once(rig):
    a, b = rig.running("ab")
    enrolled = ask(a, "peer", "enroll", cli(b, "peer", "card").out, *FULL)
    assert (enrolled["connected"], enrolled["warnings"]) == (False, [])
    wait_for_problem(a, "b", "it has not enrolled this node")
    assert "`meshnode peer enroll` there" in cli(a, "status").out

    wait_for_log(a, "it has not enrolled this node")
    wait_for_log(b, "in the TLS handshake")
    b.enroll(a)
    wait_for_links(a, "b")
    assert a.home.log.read_text().count("it has not enrolled this node") == 1
    assert b.home.log.read_text().count("in the TLS handshake") == 1
    assert "in the TLS handshake" not in a.home.log.read_text()


def test_a_wrong_address_is_not_taken_for_a_refusal(rig):
    a, other = rig.running(["a", "other"])
    card = cli(rig.add("b", listen=None), "peer", "card").out

    with socket.create_server(("127.0.0.1", 0)) as door:
        slamming = threading.Thread(target=hang_up_on_all, args=(door,))
        slamming.start()
        try:
            addresses = f"{other.config.listen},127.0.0.1:{door.getsockname()[1]}"
            cli(a, "peer", "enroll", card, *FULL, "--address", addresses)
            wait_for_problem(a, "b", f"{other.config.listen}: another node")
            wait_for_problem(a, "b", "it hung up before it said who it is")
        finally:
            door.shutdown(socket.SHUT_RDWR)
            slamming.join()
    assert "refused" not in a.home.log.read_text()


def hang_up_on_all(door):
    try:
        while True:
            door.accept()[0].close()
    except OSError:
        return
