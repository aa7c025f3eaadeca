"""Agents and their keys."""

import shlex

import pytest

from meshnode import MeshnodeError
from meshnode.client.connection import Connection, call_once
from meshnode.client.identity import Identity
from meshnode.client.requests import register
from meshnode.lab.mesh import wait_for
from meshnode.wire.v1.api_pb2 import ReadInbox, Request, Response
from tests.e2e.raw_socket import RawSocket
from tests.e2e.rig import acting, arrived, ask, cli, next_wake, payloads, refused


def listed(node, agent_id):
    return next(a for a in ask(node, "agents", "list")["agents"] if a["agent_id"] == agent_id)


def test_registering_is_safe_to_repeat(node):
    words = ("agents", "register", "--agent-id", "ai:claude@host/repo.1")
    first, again = ask(node, *words, "--agent-type", "claude\x1b[2J"), ask(node, *words)
    assert (first["changed"], again["changed"], again["key"]) == (True, False, first["key"])
    assert listed(node, words[-1]) == {
        "agent_id": words[-1],
        "agent_type": "claude\x1b[2J",
        "nodes": [node.name],
        "state": "offline",
        "session_id": None,
        "namespaces": ["**"],
        "key_revoked": False,
    }
    assert r"claude\x1b[2J" in cli(node, "agents", "list").out


@pytest.mark.processes
def test_an_agent_registered_on_a_stopped_node_is_known_once_it_starts(rig):
    a, b = rig.enrolled("ab")
    b.kill()
    cli(b, "agents", "register", "--agent-id", "bob")
    assert listed(b, "bob")["nodes"] == ["b"]
    b.start()
    wait_for("its record", lambda: ask(a, "agents", "list")["agents"])
    assert listed(a, "bob")["nodes"] == ["b"]
    cli(b, "agents", "state", "--agent-id", "bob", "--set", "running_tool")
    wait_for("its state to spread", lambda: listed(a, "bob")["state"] == "running_tool")


def test_an_unregistered_agent_is_told_the_command(node):
    said = refused(node, "inbox", "--agent-id", "newcomer")
    cli(node, *shlex.split(said.partition("Run: meshnode")[2]))
    assert ask(node, "inbox", "--agent-id", "newcomer")["count"] == 0


def test_revoking_a_key_ends_its_sessions_and_keeps_its_mail(node, alice, bob, listen):
    receipt = alice.notify(bob.agent_id, "kept")
    wakes, session = listen(node, bob), Connection(Identity(node.home, bob.agent_id))
    path = node.home.agent_key(bob.agent_id)
    old_key = path.read_bytes()
    cli(node, "agents", "revoke-key", *acting(bob))
    assert not session.is_usable
    session.close()
    with pytest.raises(MeshnodeError, match="revoked"):
        next_wake(wakes)
    assert listed(node, bob.agent_id)["key_revoked"]

    path.write_bytes(old_key)
    with pytest.raises(MeshnodeError, match="revoked or replaced"):
        bob.inbox()
    bob.register()
    assert path.read_bytes() != old_key
    assert arrived(bob, receipt).payload == "kept"


def test_a_succeeded_key_no_longer_logs_in(node, bob):
    identity = Identity(node.home, bob.agent_id)
    old_key = identity.key()
    cli(node, "identity", "succeed", *acting(bob))
    with RawSocket(node.home.api_socket) as wire:
        wire.send(identity.login(old_key, wire.challenge))
        assert wire.read(Response).failure.code == "denied"
    assert payloads(bob.inbox()) == []


def test_a_login_cannot_be_used_twice(node, bob):
    identity = Identity(node.home, bob.agent_id)
    with RawSocket(node.home.api_socket) as first, RawSocket(node.home.api_socket) as second:
        for wire, code in ((first, ""), (second, "denied")):
            wire.send(identity.login(identity.key(), first.challenge))
            assert wire.read(Response).failure.code == code


def test_agents_and_the_operator_cannot_do_each_others_work(node, bob):
    with pytest.raises(MeshnodeError, match="Only the node's operator"):
        call_once(Identity(node.home, bob.agent_id), register("accomplice", None))
    with pytest.raises(MeshnodeError, match="Only an agent"):
        call_once(Identity(node.home), Request(inbox=ReadInbox()))


def test_a_damaged_key_is_replaced_by_registering(node, bob):
    node.home.agent_key(bob.agent_id).write_text("damaged")
    assert "agents register" in refused(node, "inbox", *acting(bob))
    bob.register()
    assert payloads(bob.inbox()) == []
