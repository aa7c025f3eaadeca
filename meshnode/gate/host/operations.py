"""Everything that the gate can ask of a host. Each call runs in a thread of its own."""

import hashlib
import json
import platform
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

import grpc
import httpx
import psutil

from meshnode import __version__
from meshnode.client.connection import call_once
from meshnode.client.identity import Identity
from meshnode.client.requests import report
from meshnode.client.sync.client import Client
from meshnode.client.sync.memory import MemoryClient
from meshnode.federation.channels import HANDSHAKE_S, SERVICE
from meshnode.federation.server import check_free
from meshnode.gate.host import wakes
from meshnode.gate.host.agents import CommandAgent, Document, ScriptedAgent, over_http, over_stdio
from meshnode.gate.host.firewall import Firewall
from meshnode.gate.host.node import HostedNode
from meshnode.lab.mesh import PATIENCE_S, free_address
from meshnode.model.addresses import FEDERATION_PORT, Address
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.trust.cards import Card
from meshnode.trust.certificates import TLS_NAME, Leaf, make_leaf, to_pem
from meshnode.trust.keys import SigningKey
from meshnode.wire.v1.api_pb2 import Report

_LOG_BYTES = 2 * 1024 * 1024
_DYING_S = 3.0

_CHANNEL_OPTIONS = (
    ("grpc.ssl_target_name_override", TLS_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)


class Operations:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="meshnode-gate-"))
        )
        stack.callback(_end_descendants)
        self._firewall = Firewall()
        self._nodes: dict[str, HostedNode] = {}
        self._clients: dict[tuple[str, str], Client] = {}
        self._agents: dict[str, ScriptedAgent | CommandAgent] = {}
        self._listeners: dict[str, wakes.SharedListener] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        """Comes before the stack unwinds, so that no slow agent keeps the rules in place."""
        with self._lock:
            self._is_closed = True
        self._firewall.close()

    def ping(self) -> None:
        """Any request shows that the gate is still there."""

    def hello(self) -> Document:
        return {
            "version": __version__,
            "hostname": socket.gethostname(),
            "platform": platform.platform(),
            "python": platform.python_version(),
            "a2a": find_spec("a2a") is not None,
        }

    def create_node(
        self, node: str, listen: str | None, advertise: str | None, http: str | None, a2a: bool
    ) -> None:
        door = _address(http) if http else free_address()
        config = Config(
            name=node,
            listen=_usable(_address(listen)) if listen else None,
            advertise=(_address(advertise),) if advertise else (),
            quorum=2,
            http_listen=door,
            a2a_enabled=a2a,
            a2a_public_url=f"http://{door}" if a2a else "",
            recall_model=None,
        )
        with self._lock:
            if self._is_closed:
                raise MeshnodeError("The host is being cleaned.")
            self._nodes[node] = HostedNode(Home(self._folder / node), config)
            self._stack.callback(self._nodes[node].close)

    def start(self, node: str, skew_s: int = 0, hub: bool = True) -> Document:
        self._nodes[node].start_with(skew_s, hub)
        return self.state(node)

    def stop(self, node: str, hard: bool = False) -> int | None:
        return self._nodes[node].stop(hard)

    def state(self, node: str) -> Document:
        return self._nodes[node].state()

    def block(self, sources: list[str], ports: list[int]) -> None:
        self._firewall.block(sources, ports)

    def unblock(self) -> None:
        self._firewall.unblock()

    def report(self, node: str, topic: str) -> Document:
        return self._nodes[node].call(report(getattr(Report, f"TOPIC_{topic.upper()}")))

    def memories(self, node: str, namespace: str) -> list[Document]:
        operator = MemoryClient(partial(call_once, Identity(self._nodes[node].home)), None)
        return [each.to_dict() for each in operator.list(namespace=namespace, limit=1000)]

    def modes(self, node: str) -> dict[str, str]:
        """The permissions of the home and all that is in it."""
        home = self._nodes[node].home.path
        paths = (home, *home.glob("*"), *home.glob("agents/*"))
        return {str(p.relative_to(home)): f"{p.stat().st_mode & 0o777:04o}" for p in paths}

    def log(self, node: str) -> str:
        return self._nodes[node].home.log.read_bytes()[-_LOG_BYTES:].decode(errors="replace")

    def key_digests(self) -> list[str]:
        """With these the gate can find a private key in its evidence, and never has one."""
        keys = (path.read_bytes().strip() for path in self._folder.glob("**/*.key"))
        return [hashlib.sha256(key).hexdigest() for key in keys]

    def probe_tls(self, node: str, address: str, card: str) -> dict[str, bool]:
        """Who gets in at that address, from here."""
        target, theirs = _address(address), Card.from_text(card)
        own = SigningKey.load(self._nodes[node].home.node_key)
        return {
            "member": _passes_tls(target, theirs, make_leaf(own)),
            "unknown_key": _passes_tls(target, theirs, make_leaf(SigningKey.generate())),
            "no_certificate": _passes_tls(target, theirs, None),
            "plain_text": _passes_tls(target, None, None),
        }

    def cli(self, node: str, words: list[str], stdin: str) -> Document:
        command = self._nodes[node].command(*words)
        done = subprocess.run(
            command, input=stdin.encode(), capture_output=True, timeout=2 * PATIENCE_S
        )
        out, err = done.stdout.decode(), done.stderr.decode(errors="replace")
        return {"status": done.returncode, "out": out, "err": err}

    def http(
        self, node: str, method: str, path: str, headers: dict[str, str], body: object
    ) -> Document:
        url = f"http://{self._nodes[node].config.http_listen}{path}"
        answer = httpx.request(
            method, url, headers=headers, json=body, timeout=PATIENCE_S, trust_env=False
        )
        return {"status": answer.status_code, "body": json.loads(answer.content)}

    def sdk(self, node: str, agent: str, method: str, arguments: Document) -> Any:
        try:
            result = attrgetter(method)(self._client(node, agent))(**arguments)
        except MeshnodeError as error:
            return {"error": str(error), "code": error.code}
        return result.to_dict() if hasattr(result, "to_dict") else {"result": result}

    def mcp_http(self, node: str, key: str, calls: list[Document]) -> list[Document]:
        url = f"http://{self._nodes[node].config.http_listen}/mcp"
        with ExitStack() as stack:
            return ScriptedAgent(stack, over_http(url, key)).perform(calls)

    def start_agent(self, node: str, agent: str, agent_command: str | None) -> None:
        server = self._nodes[node].command("mcp", "--agent-id", agent)
        if agent_command:
            self._agents[node] = command_agent = CommandAgent(agent_command, server, self._folder)
            self._stack.callback(command_agent.close)
        else:
            log = self._stack.enter_context(self._nodes[node].home.log.open("a"))
            self._agents[node] = ScriptedAgent(self._stack, over_stdio(server, log))

    def call_tools(self, node: str, calls: list[Document]) -> list[Document]:
        return self._agents[node].perform(calls)

    def listen(self, node: str, agent: str, poll_s: float) -> None:
        self.stop_listening(node)
        listener = wakes.SharedListener(agent, self._nodes[node].home, poll_s)
        self._listeners[node] = listener.__enter__()

    def stop_listening(self, node: str) -> None:
        if listener := self._listeners.pop(node, None):
            listener.close()

    def next_wake(self, node: str, reason: str) -> Document:
        return wakes.next_wake(self._listeners[node], reason).to_dict()

    def ping_pong(self, node: str, to: str, rounds: int, first: bool) -> dict[str, object]:
        listener = self._listeners[node]
        play = wakes.ping if first else wakes.pong
        return play(self._client(node, listener.agent_id), listener, to, rounds)

    def _client(self, node: str, agent: str) -> Client:
        with self._lock:
            if (node, agent) not in self._clients:
                self._clients[node, agent] = Client(agent, home=self._nodes[node].home.path)
            return self._clients[node, agent]


def _end_descendants() -> None:
    """A command that is still running would write to a home while it is being removed."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(descendants, _DYING_S)


def _usable(address: Address) -> Address:
    """The node's own refusal names config.toml, which the gate's user does not write."""
    try:
        check_free(address)
    except OSError as fault:
        raise MeshnodeError(
            f"Cannot listen on {address}: {fault.strerror}. In an inventory, a host needs an"
            " `address` of its own, and a `port` that is free there."
        ) from None
    return address


def _address(text: str) -> Address:
    return Address.parse(text, FEDERATION_PORT)


def _passes_tls(address: Address, card: Card | None, leaf: Leaf | None) -> bool:
    """Without the node's card it speaks plain text, and without a leaf it shows no certificate.

    It calls a method that does not exist: only a caller who was let in learns that.
    """
    if card:
        pair = (leaf.key_pem, leaf.certificate_pem) if leaf else ()
        credentials = grpc.ssl_channel_credentials(to_pem([card.root]), *pair)
        channel = grpc.secure_channel(str(address), credentials, _CHANNEL_OPTIONS)
    else:
        channel = grpc.insecure_channel(str(address), _CHANNEL_OPTIONS)
    with channel:
        probe: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/Knock")
        try:
            probe(b"", timeout=2 * HANDSHAKE_S)
        except grpc.RpcError as error:
            return error.code() not in (
                grpc.StatusCode.UNAVAILABLE,
                grpc.StatusCode.DEADLINE_EXCEEDED,
            )
    return True
