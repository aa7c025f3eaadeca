import os
import socket
from contextlib import contextmanager

import psutil
import pytest

from meshnode.client.connection import answers
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.node.background import stop
from tests.e2e.rig import cli

pytestmark = pytest.mark.processes(fresh=True)


@contextmanager
def listening(address):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(address.replace("@", "\0"))
        supervisor.settimeout(PATIENCE_S)
        yield supervisor


def assert_silent(supervisor):
    supervisor.setblocking(False)
    with pytest.raises(BlockingIOError):
        supervisor.recv(100)


@pytest.mark.parametrize("abstract", [False, True], ids=["path", "abstract"])
def test_the_node_says_when_it_answers_and_when_it_stops(rig, monkeypatch, abstract):
    address = f"{'@' * abstract}{rig.path}/notify"
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    node = rig.add("a")
    with listening(address) as supervisor:
        node.launch()
        assert supervisor.recv(100) == b"READY=1"
        assert answers(node.home)

        with node.agent("alice") as alice:
            alice.memory.search("anything")
        [index] = psutil.Process(node.process.pid).children()
        assert "HOME" in index.environ()
        assert "NOTIFY_SOCKET" not in index.environ()

        node.process.terminate()
        assert supervisor.recv(100) == b"STOPPING=1"
        assert node.process.wait(PATIENCE_S) == 0


def test_a_node_that_cannot_start_never_says_ready(rig, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(rig.path / "notify"))
    node = rig.add("a")
    taken = socket.create_server((node.config.listen.host, node.config.listen.port))
    with taken, listening(os.environ["NOTIFY_SOCKET"]) as supervisor:
        cli(node, "serve", status=1)
        assert_silent(supervisor)


def test_a_node_serves_even_if_nobody_listens(rig, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(rig.path / "gone"))
    [node] = rig.running(["a"])
    wait_for("a warning", lambda: "READY=1 was not sent" in node.home.log.read_text())
    assert answers(node.home)


def test_up_does_not_speak_for_the_service_that_called_it(rig, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(rig.path / "notify"))
    node = rig.add("a")
    with listening(os.environ["NOTIFY_SOCKET"]) as supervisor:
        try:
            cli(node, "up")
        finally:
            assert stop(node.home)
        assert_silent(supervisor)
