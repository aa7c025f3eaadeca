"""A mesh of node processes in a temporary folder. Both are gone after its `with` block."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import permutations
from pathlib import Path
from typing import Any, Self, TypeVar

from meshnode.client.connection import answers, call_once
from meshnode.client.identity import Identity
from meshnode.client.requests import report
from meshnode.client.results import document
from meshnode.client.sync.client import Client
from meshnode.model.addresses import Address
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.node.homes import card_of, make_home
from meshnode.wire.v1.api_pb2 import (
    ChangePeer,
    Globs,
    MakeInvite,
    Report,
    Request,
    ScopeChange,
    UseInvite,
)

T = TypeVar("T")

PATIENCE_S = 60.0
"""The timeout for anything that should happen soon. It is long, to suit a busy machine."""
_PORTS = range(20_000, 32_000)
"""These are below the ephemeral range, so no outgoing connection takes a stopped node's port."""


def wait_for(what: str, condition: Callable[[], T | None], timeout_s: float = PATIENCE_S) -> T:
    """Polls until the condition gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise MeshnodeError(f"Waited {timeout_s:g} s in vain for {what}.")
        time.sleep(0.01)
    return result


def free_address(taken: Iterable[Address | None] = ()) -> Address:
    while True:
        address = Address("127.0.0.1", random.SystemRandom().choice(_PORTS))
        with socket.socket() as probe:
            try:
                probe.bind((address.host, address.port))
            except OSError:
                continue
        if address not in taken:
            return address


class LabNode:
    """A node's home, which this creates, and the process that serves it once it is started."""

    popen = subprocess.Popen[bytes]

    def __init__(self, home: Home, config: Config) -> None:
        self.home = home
        self.config = config
        self.name = config.name
        self.process: subprocess.Popen[bytes] | None = None
        self.wrapper: list[str] = []
        """A prefix for each of the node's commands, such as `ip netns exec NAME`."""
        make_home(home, config)

    @property
    def is_started(self) -> bool:
        return self.process is not None

    def command(self, *words: str) -> list[str]:
        program = [*self.wrapper, sys.executable, "-m", "meshnode"]
        return [*program, "--home", str(self.home.path), *words]

    def launch(self) -> None:
        """Starts the process, and does not wait for the node to answer."""
        with self.home.log.open("ab") as log:
            self.process = self.popen(
                self.command("serve", "--quiet"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # so that Ctrl-C reaches only the parent, which then cleans up
            )

    def wait_until_up(self) -> None:
        def is_up() -> bool:
            if self.process is None or self.process.poll() is not None:
                log = self.home.log.read_text()
                raise MeshnodeError(f"{self.name} did not start: {log[-2000:]}")
            return answers(self.home)

        wait_for(f"{self.name} to start", is_up)

    def start(self) -> None:
        self.launch()
        self.wait_until_up()

    def kill(self) -> None:
        """Sends SIGKILL and waits for the exit, if the node was started."""
        process, self.process = self.process, None
        if process:
            process.kill()
            process.wait()

    def call(self, request: Request) -> dict[str, Any]:
        return document(call_once(Identity(self.home), request))

    def status(self) -> dict[str, Any]:
        return self.call(report(Report.TOPIC_STATUS))

    def agent(self, agent_id: str) -> Client:
        client = Client(agent_id, home=self.home.path)
        client.register()
        return client

    def enroll(self, other: "LabNode", senders: str = "*", namespaces: str = "**") -> None:
        scope = ScopeChange(senders=Globs(globs=[senders]), namespaces=Globs(globs=[namespaces]))
        card = card_of(other.home).to_text()
        call = ChangePeer(action=ChangePeer.ACTION_ENROLL, peer=card, scope=scope)
        self.call(Request(change_peer=call))


class LabMesh:
    def __init__(self, node_type: type[LabNode] = LabNode) -> None:
        self.node_type = node_type
        self._folder = tempfile.TemporaryDirectory(prefix="meshnode-")
        self.path = Path(self._folder.name)
        self.nodes: list[LabNode] = []
        self._addresses: list[Address] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
        self._folder.cleanup()

    def free_address(self) -> Address:
        """Returns a free loopback address that this mesh has not handed out before."""
        self._addresses.append(free_address(self._addresses))
        return self._addresses[-1]

    def add(self, name: str, node_type: type[LabNode] | None = None, **settings: Any) -> LabNode:
        settings.setdefault("recall_model", None)  # a scratch node downloads nothing
        listen = self.free_address()
        config = Config(**{"name": name, "listen": listen, "http_listen": None, **settings})
        home = Home(self.path / f"{len(self.nodes)}-{name}")
        self.nodes.append((node_type or self.node_type)(home, config))
        return self.nodes[-1]

    def start(self, nodes: Iterable[LabNode]) -> None:
        """Starts a few nodes at a time, because too many at once would time out for lack of CPU."""
        waiting = list(nodes)
        width = 2 * (os.cpu_count() or 1)
        for first in range(0, len(waiting), width):
            for node in waiting[first : first + width]:
                node.launch()
            for node in waiting[first : first + width]:
                node.wait_until_up()

    def enroll_all(self) -> None:
        for node, other in permutations(self.nodes, 2):
            node.enroll(other)

    def join_all(self) -> None:
        """Joins every other node to the first, with one invite that they share."""
        founder, *others = self.nodes
        token = founder.call(Request(invite=MakeInvite(uses=len(others))))["token"]
        for node in others:
            node.call(Request(join=UseInvite(token=token)))

    def is_converged(self) -> bool:
        """Whether every started node is linked with every other, and none lacks any entry."""
        running = [node for node in self.nodes if node.is_started]
        for node in running:
            in_sync = [p for p in node.status()["peers"] if p["connected"] and p["lag"] == 0]
            if len(in_sync) < len(running) - 1:
                return False
        return True

    def converge(self) -> None:
        wait_for("the nodes to link and catch up", self.is_converged)
