"""No image is built here. The containers' own script runs as plain processes, on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from meshnode import Client
from meshnode.client.connection import answers
from meshnode.lab.mesh import PATIENCE_S, LabNode, wait_for
from meshnode.model.home import Home
from meshnode.node.config import Config
from tests.e2e.rig import arrived, cli, run, stop
from tests.ops import wheel
from tests.ops.programs import OPS, ROOT, check

pytestmark = pytest.mark.processes(fresh=True)

ENTRYPOINT = OPS / "docker/entrypoint.sh"


def environment(**variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {"PATH": path, "HOME": os.environ["HOME"], **variables}


class Compose:
    """Each volume is a folder, and each port a free one."""

    def __init__(self, rig):
        resolved = check(
            "docker-compose", "-f", OPS / "docker/compose.yaml", "config", "--format=json"
        )
        self.services = json.loads(resolved)["services"]
        self.processes = {}
        self._rig = rig
        self._variables = {name: self._translated(name) for name in self.services}

    def up(self):
        for name, variables in reversed(self._variables.items()):  # the founder last
            self.processes[name] = subprocess.Popen([ENTRYPOINT], env=environment(**variables))
        homes = [Home(Path(each["MESHNODE_HOME"])) for each in self._variables.values()]
        for home in homes:
            wait_for(home.path.name, lambda home=home: self._is_up(home), 2 * PATIENCE_S)
        nodes = [LabNode(home, Config.load(home.config)) for home in homes]
        wait_for("links", lambda: all(self._links(node) == 3 for node in nodes))
        return nodes

    def down(self):
        for process in self.processes.values():
            process.terminate()
        return [process.wait(PATIENCE_S) for process in self.processes.values()]

    def _is_up(self, home):
        assert all(process.poll() is None for process in self.processes.values())
        return home.api_socket.exists() and answers(home)

    def _links(self, node):
        return sum(peer["connected"] for peer in node.status()["peers"])

    def _translated(self, name):
        service, listen = self.services[name], self._rig.free_address()
        assert service["environment"]["NODE_ADVERTISE"] == f"{name}:9077"
        volumes = {each["target"]: self._rig.path / each["source"] for each in service["volumes"]}
        for folder in volumes.values():
            folder.mkdir(0o700, exist_ok=True)
        variables = {
            **service["environment"],
            "MESHNODE_HOME": str(volumes["/var/lib/meshnode"]),
            "NODE_LISTEN": str(listen),
            "NODE_ADVERTISE": f"localhost:{listen.port}",
            "NODE_HTTP": str(self._rig.free_address()),
        }
        for key in variables.keys() & {"NODE_INVITE_TO", "NODE_JOIN_FROM"}:
            path = Path(variables[key])
            variables[key] = str(volumes[str(path.parent)] / path.name)
        return variables


@pytest.fixture
def compose(rig):
    compose = Compose(rig)
    yield compose
    compose.down()


@pytest.mark.timeout(400)
def test_the_compose_file_gives_a_joined_mesh_that_outlives_a_restart(compose, rig):
    nodes = compose.up()
    assert [node.name for node in nodes] == ["node-1", "node-2", "node-3", "node-4"]
    with nodes[1].agent("alice") as alice, nodes[3].agent("bob") as bob:
        receipt = alice.notify("bob", "hello", allow_unknown=True, quorum=4, timeout_s=PATIENCE_S)
        assert receipt.quorum_met
        assert arrived(bob, receipt).payload == "hello"
    assert compose.down() == [0, 0, 0, 0]

    nodes = compose.up()
    with Client("bob", home=nodes[3].home.path) as bob:
        assert arrived(bob, receipt).payload == "hello"
    assert not list((rig.path / "invite").iterdir())


def test_revoking_a_node_leaves_it_no_new_invite(rig):
    a, _ = rig.joined("ab")
    cli(a, "peer", "revoke", "b")
    stop(a)
    token = rig.path / "token"
    variables = {"MESHNODE_HOME": str(a.home.path), "NODE_INVITE_TO": str(token), "NODE_PEERS": "1"}
    with subprocess.Popen([ENTRYPOINT], env=environment(**variables)) as founder:
        try:
            wait_for("the founder", lambda: answers(a.home))
        finally:
            founder.terminate()
    assert not token.exists()


def test_plain_http_is_published_on_loopback_only(compose):
    ports = [port for service in compose.services.values() for port in service["ports"]]
    assert [(port["host_ip"], port["target"]) for port in ports] == [("127.0.0.1", 9078)] * 4


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"NODE_JOIN_FROM": "missing", "NODE_JOIN_TRIES": "1"}, "No invite in missing has worked"),
        ({"NODE_INVITE_TO": "token", "NODE_PEERS": "three"}, "NODE_PEERS should be a number"),
        ({"MESHNODE_HOME": ""}, "Set MESHNODE_HOME"),
    ],
)
def test_the_entrypoint_starts_no_node_that_is_set_up_wrongly(tmp_path, variables, said):
    usual = {"MESHNODE_HOME": str(tmp_path), "NODE_LISTEN": "off", "NODE_HTTP": "off"}
    assert said in run([ENTRYPOINT], env=environment(**usual | variables), status=1).err


def test_a_build_is_sent_just_what_the_dockerfile_copies():
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in patterns
    assert sorted(each[1:] for each in patterns if each.startswith("!")) == sorted(wheel.copied())
