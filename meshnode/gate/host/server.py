"""Answers the gate's requests on stdin and stdout, one JSON document a line.

The host cleans up when stdin closes or no request comes for SILENCE_S. So a lost connection or a
killed gate leaves no node, folder or firewall rule behind.
"""

import hashlib
import json
import os
import platform
import signal
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from meshnode import __version__
from meshnode.federation.server import check_free
from meshnode.gate.checks import Document
from meshnode.gate.host.firewall import Firewall
from meshnode.gate.host.node import HostedNode
from meshnode.lab.mesh import free_address
from meshnode.model.addresses import FEDERATION_PORT, Address
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.config import Config

SILENCE_S = 120
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGALRM)
_KILL_WAIT_S = 3.0


def serve() -> None:
    for name in [name for name in os.environ if name.startswith("MESHNODE_")]:
        del os.environ[name]
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with ExitStack() as stack:
        host = Host(stack)
        try:
            # Ends any line that a login script left unfinished, so that the first answer parses.
            print(flush=True)
            signal.alarm(SILENCE_S)
            for line in sys.stdin.buffer:
                signal.alarm(SILENCE_S)
                threading.Thread(target=host.answer, args=(line,), daemon=True).start()
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
            host.close()


class Host:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="meshnode-gate-")))
        stack.callback(_end_descendants)
        self._firewall = Firewall()
        self._nodes: dict[str, HostedNode] = {}
        self._lock = threading.Lock()
        self._output_lock = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        """Ends any partition before the other clean-up, so that a slow agent cannot prolong it."""
        with self._lock:
            self._is_closed = True
        self._firewall.close()

    def answer(self, line: bytes) -> None:
        """Calls the method that a request names: of its `node` if it has one, else of the host."""
        request = json.loads(line)
        answer: Document = {"id": request["id"]}
        try:
            arguments = request["arguments"]
            target = self._nodes[arguments.pop("node")] if "node" in arguments else self
            answer["result"] = getattr(target, request["operation"])(**arguments)
        except MeshnodeError as error:
            answer["error"] = str(error)
        except Exception as fault:
            answer["error"] = repr(fault)
        # The write is unbuffered, so that a thread which is still writing cannot hold up the exit.
        data = memoryview(json.dumps(answer).encode() + b"\n")
        with self._output_lock:
            while data:
                data = data[os.write(sys.stdout.fileno(), data) :]

    def ping(self) -> None:
        """Does nothing. Like any request, it shows the host that the gate is still running."""

    def hello(self) -> Document:
        return {
            "version": __version__,
            "hostname": socket.gethostname(),
            "platform": platform.platform(),
            "python": platform.python_version(),
            "a2a": find_spec("a2a") is not None,
        }

    def create_node(
        self, name: str, listen: str = "", advertise: str = "", http: str = "", a2a: bool = False
    ) -> None:
        http_address = _address(http) if http else free_address()
        config = Config(
            name=name,
            listen=_free_or_fail(_address(listen)) if listen else None,
            advertise=(_address(advertise),) if advertise else (),
            quorum=2,
            http_listen=http_address,
            a2a_enabled=a2a,
            a2a_public_url=f"http://{http_address}" if a2a else "",
            recall_model=None,
        )
        with self._lock:
            if self._is_closed:
                raise MeshnodeError("The host is being cleaned.")
            self._nodes[name] = HostedNode(Home(self._folder / name), config, self._stack)

    def block(self, sources: list[str], ports: list[int]) -> None:
        self._firewall.block(sources, ports)

    def unblock(self) -> None:
        self._firewall.unblock()

    def key_digests(self) -> list[str]:
        """Hashes of this host's private keys, to check that no key leaks into the saved report."""
        keys = (path.read_bytes().strip() for path in self._folder.glob("**/*.key"))
        return [hashlib.sha256(key).hexdigest() for key in keys]


def _end_descendants() -> None:
    """Kills leftover commands, which could otherwise write to a home while it is removed."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(descendants, _KILL_WAIT_S)


def _free_or_fail(address: Address) -> Address:
    """Fails early for a port in use, with advice on the inventory and not on config.toml."""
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
