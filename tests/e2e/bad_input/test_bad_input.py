"""Bad input gets an error that says what to do, and harms nothing."""

import os
import socket
import sys

import pytest

from meshnode.client.connection import call_once
from meshnode.client.identity import Identity
from meshnode.ipc.frames import frame
from meshnode.model.errors import InvalidError
from meshnode.wire.v1.api_pb2 import Ack, Notify, ReadInbox, Request, Response
from meshnode.wire.v1.hub_pb2 import HubEvent
from meshnode.wire.v1.log_pb2 import Mail
from tests.e2e.raw_socket import RawSocket
from tests.e2e.rig import acting, cli, payloads, refused, run, woken_until

NOT_UTF8 = os.fsdecode(b"caf\xe9")
GARBAGE = {
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "not protobuf": b"\0\0\0\3\xff\xff\xff",
    "empty frame": bytes(4),
}


@pytest.fixture(autouse=True)
def nothing_is_harmed(node, bob, listen):
    wakes = listen(node, bob)
    yield
    last = bob.notify(bob.agent_id, "last")
    assert woken_until(wakes, last) == [last.id]
    assert payloads(bob.inbox()) == ["last"]


@pytest.mark.parametrize(
    ("words", "stdin", "advice"),
    [
        pytest.param(("--payload", "-"), b"x" * (2**20 + 1), "limit of 1 MiB", id="oversized"),
        (("--payload", "-"), b"caf\xe9", "Convert it to UTF-8"),
        (("--payload", NOT_UTF8), b"", "Convert it to UTF-8"),
        (("--payload", "hi", "--title", "x" * 513), b"", "limit is 512"),
        (("--payload", "hi", "--to", "../\x1b[2J"), b"", r"'../\x1b[2J' is not an agent id"),
        (("--payload", "hi", "--reply-to", "17"), b"", "not a message id"),
        (("--payload", "hi", "--quorum", "0"), b"", "from 1 to"),
    ],
)
def test_a_bad_message(node, bob, words, stdin, advice):
    to = () if "--to" in words else ("--to", bob.agent_id)
    assert advice in refused(node, "notify", *acting(bob), *to, *words, stdin=stdin)


def test_a_closed_stdin(node, bob):
    send = node.command("notify", *acting(bob), "--to", bob.agent_id, "--payload", "-")
    assert "Standard input is closed" in run(["sh", "-c", '"$@" <&-', "sh", *send], status=1).err


@pytest.mark.parametrize(
    ("words", "status", "advice"),
    [
        (("inbox", "--limit", "1001"), 1, "from 1 to 1000"),
        (("inbox", "--after", "yesterday"), 1, "not a cursor"),
        (("wake-listen", "--poll-secs", "61"), 1, "to 60 s"),
        (("wake-listen", "--bundle", "/dev/null"), 1, "meshnode identity delegate"),
        (("identity", "delegate", "--ttl", "2d"), 1, "at most 24 hours"),
        (("identity", "delegate", "--ttl", "soon"), 2, "such as 15m"),
        (("notify", "--payload", "hi"), 2, "--to"),
        (("ack",), 2, "ids, --through CURSOR, or --all"),
        (("notfy",), 2, "Did you mean 'notify'"),
    ],
)
def test_a_bad_command(node, bob, words, status, advice):
    assert advice in cli(node, *acting(bob), *words, status=status).err


def test_the_home_of_an_unknown_user(bob):
    inbox = [sys.executable, "-m", "meshnode", "inbox", *acting(bob)]
    assert "There is no node in" in run([*inbox, "--home", "~no-such-user/node"], status=1).err


def test_a_broken_card(shared_rig, node):
    card = cli(shared_rig.add("other"), "peer", "card").out.strip()
    scope = ("--senders", "*", "--namespaces", "**")
    for broken, cause in (
        (card[:-20], "cut off"),
        (card[:99] + ("a" if card[99] != "a" else "b") + card[100:], "were changed"),
        (cli(node, "peer", "card").out, "own card"),
    ):
        said = refused(node, "peer", "enroll", broken, *scope)
        assert cause in said
        assert "meshnode peer card" in said
    assert "no file 'b.card'" in refused(node, "peer", "enroll", "b.card", *scope)
    assert node.status()["peers"] == []


@pytest.mark.parametrize("garbage", GARBAGE)
@pytest.mark.parametrize(("name", "farewell"), [("api.sock", Response), ("hub.sock", HubEvent)])
def test_garbage_on_a_socket(node, name, farewell, garbage):
    with RawSocket(node.home.path / name) as wire:
        wire.send(GARBAGE[garbage])
        assert wire.read(farewell).failure.code in ("invalid", "too_large", "denied")
        assert wire.read(farewell) is None


@pytest.mark.parametrize("garbage", GARBAGE)
def test_garbage_after_a_login(node, bob, garbage):
    identity = Identity(node.home, bob.agent_id)
    with RawSocket(node.home.api_socket) as wire:
        wire.send(identity.login(identity.key(), wire.challenge))
        assert not wire.read(Response).HasField("failure")
        wire.send(frame(Request(id=1)))
        assert "does not know that call" in wire.read(Response).failure.message
        wire.send(GARBAGE[garbage])
        assert wire.read(Response).failure.message
        assert wire.read(Response) is None


def test_garbage_on_the_peers_port(node):
    with socket.create_connection((node.config.listen.host, node.config.listen.port), 60) as tcp:
        tcp.sendall(GARBAGE["http"])
        assert b"HTTP" not in tcp.recv(4096)


def test_the_node_checks_what_the_sdk_would_have(node, bob):
    to, mail = bob.agent_id, Mail(dedupe_key="k")
    for request in (
        Request(notify=Notify(to="/bad", mail=mail, allow_unknown=True)),
        Request(notify=Notify(to=to)),
        Request(notify=Notify(to=to, mail=Mail(dedupe_key="k", payload="x" * (2**20 + 1)))),
        Request(notify=Notify(to=to, mail=mail, ttl_ms=2**64 - 1)),
        Request(notify=Notify(to=to, mail=mail, quorum=2**32 - 1)),
        Request(inbox=ReadInbox(limit=2**32 - 1)),
        Request(ack=Ack(status=99, all=True)),
    ):
        with pytest.raises(InvalidError):
            call_once(Identity(node.home, to), request)
