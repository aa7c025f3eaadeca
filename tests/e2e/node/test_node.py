"""`init`, `serve`, `up`, `down`, and the home."""

import os
import signal
import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode import Client, MeshnodeError, WakeListener
from meshnode.ipc.frames import FrameReader
from meshnode.lab.mesh import PATIENCE_S, free_address
from meshnode.model.home import Home
from meshnode.node.background import stop
from meshnode.node.config import Config
from meshnode.wire.v1.api_pb2 import Response
from meshnode.wire.v1.hub_pb2 import HubEvent
from tests.e2e.rig import acting, ask, cli, next_wake, payloads, refused, run

pytestmark = pytest.mark.processes(fresh=True)

NOBODY = 65534


def meshnode(home, *words, **options):
    return run([sys.executable, "-m", "meshnode", "--home", str(home.path), *words], **options)


@pytest.fixture
def home(tmp_path):
    """Longer than a socket's address can be, and with spaces."""
    home = Home(tmp_path / ("Application Support " * 6) / "größe's node")
    yield home
    stop(home)


def test_init_has_the_documented_defaults(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    made = run([sys.executable, "-m", "meshnode", "init", "--json"]).json
    assert made["home"].startswith(str(tmp_path))
    config = Config.load(Home.locate().config)
    assert (str(config.listen), str(config.http_listen)) == ("0.0.0.0:9077", "127.0.0.1:9078")
    assert (config.name, config.quorum, config.discovery) == (made["name"], None, False)


def test_init_takes_its_flags_and_never_overwrites(home):
    flags = ("--name", "n1", "--listen", "127.0.0.1:7", "--http", "off", "--quorum", "3")
    made = meshnode(home, "init", *flags, "--advertise", "n1.example", "--json").json
    assert (made["created"], made["addresses"]) == (True, ["n1.example:9077"])
    config = Config.load(home.config)
    assert (config.name, config.listen.port, config.http_listen, config.quorum) == (
        "n1",
        7,
        None,
        3,
    )

    before = home.config.read_bytes(), home.node_key.read_bytes()
    assert meshnode(home, "init", *flags, "--json").json == {**made, "created": False}
    assert "Nothing was changed" in meshnode(home, "init", "--name", "n2", status=1).err
    assert (home.config.read_bytes(), home.node_key.read_bytes()) == before


def test_up_and_down_in_a_long_path_with_spaces(home):
    listen = str(free_address())
    meshnode(home, "init", "--listen", listen, "--http", "off")
    with ThreadPoolExecutor() as threads:
        ups = list(threads.map(lambda _: meshnode(home, "up", "--json").json, range(2)))
    assert ups[0]["pid"] == ups[1]["pid"]
    assert sorted(up["started"] for up in ups) == [False, True]
    assert f"Peers dial {listen}" in meshnode(home, "up").out

    with Client("bob", home=home.path) as bob:
        bob.register()
        with WakeListener(bundle=bob.delegate()) as wakes:
            assert bob.notify("bob", "hi").id == next_wake(wakes).inbox_row_id
    for path in (home.path, *home.path.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path

    assert meshnode(home, "down", "--json").json == {"stopped": True}
    assert not list(home.path.glob("*.sock"))
    assert meshnode(home, "down", "--json").json == {"stopped": False}
    assert "Traceback" not in home.log.read_text()


def test_serve_prints_its_addresses_and_stops_cleanly(rig):
    a = rig.add("a")
    serving = rig.stream(a, "serve")
    assert serving.next()["addresses"] == [str(a.config.listen)]
    with a.agent("bob") as bob:
        bob.notify("bob", "kept")
        serving.process.send_signal(signal.SIGTERM)
        ended = serving.ended()
        assert (ended.status, ended.out) == (0, "")
        assert "a has stopped" in ended.err
        a.start()
        assert payloads(bob.inbox()) == ["kept"]


def test_a_second_node_on_one_home_is_refused(node):
    assert f"already running in {node.home.path} (pid {node.process.pid})" in refused(node, "serve")
    assert ask(node, "status")["pid"] == node.process.pid


def test_a_second_node_on_one_port_is_refused(rig, node):
    second = rig.add("second", listen=node.config.listen)
    said = refused(second, "up")
    assert f"Cannot listen on {node.config.listen}" in said
    assert "config.toml" in said
    assert not list(second.home.path.glob("*.sock"))


def test_a_mistake_in_the_config_is_named(rig):
    a = rig.add("a")
    a.home.config.write_text("qourum = 2\n" + a.home.config.read_text())
    for command in ("serve", "up"):
        assert "unknown key 'qourum'. Did you mean quorum?" in refused(a, command)


def test_a_killed_node_is_reported_as_stopped(rig, new_agent):
    [a] = rig.running("a")
    bob = new_agent(a)
    a.kill()
    send = ("notify", "--to", bob.agent_id, "--payload", "hi")
    for words in (("status",), send, ("inbox",), ("wake-listen",), ("wake-hub", "--health")):
        assert f"not running. Start it with: {a.home.command('up')}" in refused(
            a, *words, *acting(bob)
        )


def test_a_lost_key_is_not_replaced_in_silence(rig):
    a = rig.add("a")
    cli(a, "agents", "list")
    a.home.node_key.unlink()
    assert "has a store but no node.key" in refused(a, "up")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can connect as another user")
@pytest.mark.parametrize(("name", "farewell"), [("api.sock", Response), ("hub.sock", HubEvent)])
def test_another_user_is_refused_even_if_the_modes_let_it_in(node, monkeypatch, name, farewell):
    monkeypatch.chdir(node.home.path)
    frames = FrameReader(4096)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE_S)
        node.home.path.chmod(0o711)
        (node.home.path / name).chmod(0o666)
        os.seteuid(NOBODY)
        try:
            connection.connect(name)
        finally:
            os.seteuid(0)
            node.home.path.chmod(0o700)
        while received := connection.recv(4096):
            frames.feed(received)
    _, last = frames
    assert "belongs to another user" in farewell.FromString(last).failure.message


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
def test_another_user_is_told_whose_home_it_is(node, bob):
    os.seteuid(NOBODY)
    try:
        with pytest.raises(MeshnodeError, match="belongs to another user"):
            bob.inbox()
    finally:
        os.seteuid(0)
