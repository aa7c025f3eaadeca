"""Nodes of any version, driven only as a user can: by the command line, config.toml and HTTP."""

import json
import random
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx
import tomlkit

from tests.release.releases import PATIENCE_S, run

_PORTS = range(20_000, 32_000)
"""Below the ports that outgoing connections get, so that a stopped node keeps its own."""


def wait_for(what, condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.05)
    return result


class Host:
    """A home, and the installation that is used on it. To upgrade it, replace `installation`."""

    def __init__(self, name, installation, home, http_address):
        self.name = name
        self.installation = installation
        self.home = home
        self.url = f"http://{http_address}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False)
        self.process = None

    def command(self, *words, using=None):
        program = (using or self.installation).command
        return [str(word) for word in (program, "--home", self.home, *words)]

    def cli(self, *words, using=None, **options):
        """The JSON that a command prints."""
        return json.loads(run(self.command("--json", *words, using=using), **options).stdout)

    def configure(self, settings):
        """Sets keys such as `quorum` and `a2a.enabled`, and keeps the rest of the file."""
        path = self.home / "config.toml"
        document = tomlkit.parse(path.read_text())
        for name, value in settings.items():
            table, _, key = name.rpartition(".")
            (document.setdefault(table, {}) if table else document)[key] = value
        path.write_text(tomlkit.dumps(document))

    def launch(self, command=None):
        with (self.home / "node.log").open("ab") as log:
            self.process = subprocess.Popen(
                command or self.command("serve", "--quiet"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_up(self):
        def answers():
            assert self.process.poll() is None, self.log()
            with suppress(httpx.TransportError):
                return self.http.get("/api/v1/health").is_success

        wait_for(f"{self.name} to start", answers)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log()

    def log(self):
        with suppress(FileNotFoundError):
            return (self.home / "node.log").read_text()
        return ""

    def join(self, inviter, *flags):
        self.cli("join", inviter.cli("peer", "invite", *flags)["token"])

    def peers(self):
        return {peer["name"]: peer for peer in self.cli("status")["peers"]}

    def wait_until_level(self, *others):
        """Waits until this node is linked with the others, and they have all its entries."""

        def is_level():
            peers = self.peers()
            found = [peers.get(other.name, {}) for other in others]
            return all(peer.get("connected") and peer["lag"] == 0 for peer in found)

        wait_for(f"the peers of {self.name} to catch up", is_level)

    @cached_property
    def operator_key(self):
        return self.cli("agents", "token", "--operator")["token"]

    def request(self, method, path, agent="", **options):
        headers = {"X-API-Key": self.operator_key, "X-Agent-Id": agent, "A2A-Version": "1.0"}
        return self.http.request(method, path, headers=headers, **options)

    def rest(self, route, agent="", **fields):
        """The answer to a route such as `GET /inbox`, which must succeed."""
        method, path = route.split()
        path = path if path.startswith("/a2a/") else f"/api/v1{path}"
        options = {"json": fields} if method in ("POST", "PUT") else {"params": fields}
        response = self.request(method, path, agent, **options)
        assert response.is_success, response.text
        return response.json()

    def register(self, *agents):
        for agent in agents:
            self.rest("POST /agents", agent_id=agent)

    def send(self, sender, recipient, text, **fields):
        fields = {"allow_unknown": True, "timeout_secs": 30, **fields}
        return self.rest("POST /notify", sender, to=recipient, content=text, **fields)

    def received(self, agent, receipt):
        """The message, once it is here. It is not marked as shown."""

        def read():
            return self.rest("GET /inbox", agent, id=receipt["id"], peek=True)["messages"]

        return wait_for(f"the message to reach {self.name}", read)[0]

    def memory(self, id_):
        """Returns the memory with its conflicts, or None if this node shows no such memory."""
        response = self.request("GET", f"/api/v1/memories/{id_}")
        assert response.status_code in (200, 404), response.text
        return response.json() if response.is_success else None

    def wait_for_memory(self, id_, content):
        def is_shown():
            return (found := self.memory(id_)) and found["memory"]["content"] == content

        wait_for(f"{self.name} to show {content[:40]!r}", is_shown)


class Fleet:
    """Hosts in a scratch folder, whose nodes are ended on exit."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="meshnode-")
        self.path = Path(self._folder.name)
        self.hosts = []
        self._ports = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            host.http.close()
            if host.process:
                host.process.kill()
                host.process.wait()
        logs = [(host.name, host.log()) for host in self.hosts]
        self._folder.cleanup()
        for name, log in logs:
            print(f"--- log of {name}\n{log[-4000:]}")
            assert "Traceback" not in log

    def add(self, name, installation, *, listens=True, a2a=False):
        """A new home, made by that installation. Its node is not started."""
        http = self._free_address()
        host = Host(name, installation, self.path / f"{len(self.hosts)}-{name}", http)
        self.hosts.append(host)
        listen = self._free_address() if listens else "off"
        host.cli("init", "--name", name, "--listen", listen, "--http", http)
        host.configure({"recall.model": "off"})  # so that it downloads nothing
        if a2a:
            host.configure(
                {"a2a.enabled": True, "a2a.public_url": host.url, "a2a.push_hosts": ["127.0.0.1"]}
            )
        return host

    def _free_address(self):
        while True:
            port = random.SystemRandom().choice(_PORTS)
            if port not in self._ports:
                self._ports.add(port)
                with socket.socket() as probe, suppress(OSError):
                    probe.bind(("127.0.0.1", port))
                    return f"127.0.0.1:{port}"


def start(*hosts):
    for host in hosts:
        host.launch()
    for host in hosts:
        host.wait_until_up()


def ask_mcp(command, method, params, **options):
    """The result of one request to an MCP server on standard input and output."""
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": method, "params": params},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            if "id" in message:
                answer = json.loads(server.stdout.readline())
    return answer["result"]
