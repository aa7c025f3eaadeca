"""A node on this host, with the operations that the gate calls on it, each in its own thread."""

import dataclasses
import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from typing import Any

import grpc
import httpx2

from meshnode.client.connection import call_once
from meshnode.client.identity import Identity
from meshnode.client.listener import WakeListener
from meshnode.client.requests import report
from meshnode.client.results import Wake
from meshnode.client.sync.client import Client
from meshnode.client.sync.memory import MemoryClient
from meshnode.federation.channels import HANDSHAKE_S, SERVICE
from meshnode.gate.checks import Document
from meshnode.gate.host.agents import CommandAgent, ScriptedAgent, over_http, over_stdio
from meshnode.lab.mesh import PATIENCE_S, LabNode
from meshnode.model.addresses import FEDERATION_PORT, Address
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.trust.cards import Card
from meshnode.trust.certificates import TLS_NAME, Leaf, make_leaf, to_pem
from meshnode.trust.keys import SigningKey
from meshnode.wire.v1.api_pb2 import Report

WAKE_TIMEOUT_S = 20.0
_LOG_BYTES = 2 * 1024 * 1024
_CHANNEL_OPTIONS = (
    ("grpc.ssl_target_name_override", TLS_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)
_WITH_SKEW = """\
import runpy, sys, time
skew_ns, true_ns = int(sys.argv.pop(1)) * 10**9, time.time_ns
time.time_ns = lambda: true_ns() + skew_ns
time.time = lambda: time.time_ns() / 1e9
runpy.run_module("meshnode", run_name="__main__")
"""
"""Runs meshnode with a shifted clock, without changing the host's own."""


class SharedListener(WakeListener):
    """A listener whose `close` lets a running `wait` finish. A failed scenario can leave one."""

    def __init__(self, agent_id: str, home: Home, poll_s: float) -> None:
        super().__init__(agent_id, home=home.path, poll_s=poll_s)
        self._in_use = threading.Lock()

    def wait(self, timeout_s: float | None = None) -> Wake | None:
        with self._in_use:
            return super().wait(timeout_s)

    def close(self) -> None:
        with self._in_use:
            super().close()


class HostedNode(LabNode):
    _agent: ScriptedAgent | CommandAgent

    def __init__(self, home: Home, config: Config, stack: ExitStack) -> None:
        super().__init__(home, config)
        home.log.touch(0o600)
        stack.callback(self._close)
        self._stack = stack
        self._clients: dict[str, Client] = {}
        self._listener: SharedListener | None = None
        self._skew_s = 0
        self._is_closed = False
        self._lock = threading.Lock()

    def command(self, *words: str) -> list[str]:
        if words[0] == "serve" and self._skew_s:
            program = [sys.executable, "-c", _WITH_SKEW, str(self._skew_s)]
            return [*program, "--home", str(self.home.path), *words]
        return super().command(*words)

    def start_with(self, skew_s: int = 0, hub: bool = True) -> Document:
        self._skew_s = skew_s
        self.home.config.write_text(dataclasses.replace(self.config, hub_enabled=hub).to_text())
        with self._lock:
            if self._is_closed:
                raise MeshnodeError("The host is being cleaned.")
            self.launch()
        self.wait_until_up()
        return self.state()

    def stop(self, hard: bool) -> int | None:
        """Returns the exit status, which is negative if a signal ended the process."""
        if not (process := self.process):
            return None
        process.kill() if hard else process.terminate()
        try:
            return process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise MeshnodeError(f"{self.name} did not stop in {PATIENCE_S:g} s.") from None
        finally:
            self.kill()

    def state(self) -> Document:
        """The pid and, if the process has died without being stopped, its exit status."""
        process = self.process
        return {"pid": process and process.pid, "exit": process and process.poll()}

    def _close(self) -> None:
        with self._lock:
            self._is_closed = True
        self.kill()

    def report(self, topic: str) -> Document:
        return self.call(report(getattr(Report, f"TOPIC_{topic.upper()}")))

    def memories(self, namespace: str) -> list[Document]:
        operator = MemoryClient(partial(call_once, Identity(self.home)), None)
        return [each.to_dict() for each in operator.list(namespace=namespace, limit=1000)]

    def modes(self) -> dict[str, str]:
        """The permission bits of the home and of the files in it, by relative path."""
        home = self.home.path
        paths = (home, *home.glob("*"), *home.glob("agents/*"))
        return {str(p.relative_to(home)): f"{p.stat().st_mode & 0o777:04o}" for p in paths}

    def log(self) -> str:
        return self.home.log.read_bytes()[-_LOG_BYTES:].decode(errors="replace")

    def probe_tls(self, address: str, card: str) -> dict[str, bool]:
        """Connects to a node as four kinds of caller, and returns which of them TLS lets in."""
        target, theirs = Address.parse(address, FEDERATION_PORT), Card.from_text(card)
        own = SigningKey.load(self.home.node_key)
        return {
            "member": _passes_tls(target, theirs, make_leaf(own)),
            "unknown_key": _passes_tls(target, theirs, make_leaf(SigningKey.generate())),
            "no_certificate": _passes_tls(target, theirs, None),
            "plain_text": _passes_tls(target, None, None),
        }

    def cli(self, words: list[str], stdin: str) -> Document:
        done = subprocess.run(
            self.command(*words), input=stdin.encode(), capture_output=True, timeout=2 * PATIENCE_S
        )
        out, err = done.stdout.decode(), done.stderr.decode(errors="replace")
        return {"status": done.returncode, "out": out, "err": err}

    def http(self, method: str, path: str, headers: dict[str, str], body: object) -> Document:
        url = f"http://{self.config.http_listen}{path}"
        answer = httpx2.request(
            method, url, headers=headers, json=body, timeout=PATIENCE_S, trust_env=False
        )
        return {"status": answer.status_code, "body": json.loads(answer.content)}

    def sdk(self, agent: str, method: str, arguments: Document) -> Any:
        try:
            result = attrgetter(method)(self._client(agent))(**arguments)
        except MeshnodeError as error:
            return {"error": str(error), "code": error.code}
        return result.to_dict() if hasattr(result, "to_dict") else {"result": result}

    def mcp_http(self, key: str, calls: list[Document]) -> list[Document]:
        url = f"http://{self.config.http_listen}/mcp"
        with ExitStack() as stack:
            return ScriptedAgent(stack, over_http(url, key)).perform(calls)

    def start_agent(self, agent: str, agent_command: str | None) -> None:
        server = self.command("mcp", "--agent-id", agent)
        if agent_command:
            self._agent = CommandAgent(agent_command, server, self.home.path.parent)
            self._stack.callback(self._agent.close)
        else:
            log = self._stack.enter_context(self.home.log.open("a"))
            self._agent = ScriptedAgent(self._stack, over_stdio(server, log))

    def call_tools(self, calls: list[Document]) -> list[Document]:
        return self._agent.perform(calls)

    def listen(self, agent: str, poll_s: float) -> None:
        self.stop_listening()
        self._listener = SharedListener(agent, self.home, poll_s).__enter__()

    def stop_listening(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    def next_wake(self, reason: str) -> Document:
        """Skips wakes with any other reason, so that a poll is not mistaken for the hub's wake."""
        listener, deadline = self._listener, time.monotonic() + WAKE_TIMEOUT_S
        assert listener
        while wake := listener.wait(max(deadline - time.monotonic(), 0)):
            if wake.reason == reason:
                return wake.to_dict()
        raise MeshnodeError(f"{listener.agent_id} got no {reason} in {WAKE_TIMEOUT_S:g} s.")

    def ping(self, agent: str, to: str, rounds: int) -> Document:
        """Exchanges mail with `pong`. It times round trips, because hosts' clocks may differ."""
        client, sent, woken, round_trips_ms = self._client(agent), [], [], []
        for number in range(rounds):
            began = time.perf_counter()
            sent.append(client.notify(to, f"ping {number}").id)
            woken.append(self.next_wake("wake")["inbox_row_id"])
            round_trips_ms.append(round((time.perf_counter() - began) * 1000, 3))
        return {"sent": sent, "woken": woken, "round_trips_ms": round_trips_ms}

    def pong(self, agent: str, to: str, rounds: int) -> Document:
        client, sent, woken = self._client(agent), [], []
        for number in range(rounds):
            woken.append(self.next_wake("wake")["inbox_row_id"])
            sent.append(client.notify(to, f"pong {number}").id)
        return {"sent": sent, "woken": woken}

    def _client(self, agent: str) -> Client:
        with self._lock:
            if agent not in self._clients:
                self._clients[agent] = Client(agent, home=self.home.path)
            return self._clients[agent]


def _passes_tls(address: Address, card: Card | None, leaf: Leaf | None) -> bool:
    """Calls a method that does not exist. Only a caller that passed TLS gets an answer at all.

    Without `card` it connects in plain text, and without `leaf` it presents no certificate.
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
