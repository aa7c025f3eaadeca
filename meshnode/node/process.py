"""A node as a process: in the foreground, or just long enough to answer one request."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable
from logging.handlers import RotatingFileHandler
from typing import Any

import uvloop

from meshnode import __version__
from meshnode.doors.http import http_limits
from meshnode.model import limits
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.node.home_lock import lock_home
from meshnode.node.homes import check_owner, network_warning
from meshnode.wire.v1.api_pb2 import Request, Response

# gRPC reads these when it is first imported. The system's resolver knows .local names and VPNs.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from meshnode.doors.calls import Caller
from meshnode.node.node import open_node

log = logging.getLogger(__name__)

PREDECESSOR_S = 1.5
"""How long a start waits for the home's lock, in case the last node is still stopping."""
LOG_BYTES = 8 * limits.MIB
DESCRIPTORS = 4 * limits.SESSIONS
_NOTIFY_S = 2.0

Ready = Callable[[dict[str, Any]], None]
"""Called when the node is ready, with the addresses on which it listens."""


def serve(home: Home, on_ready: Ready, *, to_stderr: bool) -> None:
    """Runs the node in this process until SIGTERM, SIGINT or SIGHUP."""
    # The variable is removed, so that no child process can report in the node's name.
    systemd = os.environ.pop("NOTIFY_SOCKET", "")
    config = Config.load(home.config)
    os.umask(0o077)
    with lock_home(home, PREDECESSOR_S, serving=True):
        _start_logging(home, config, to_stderr)
        if warning := network_warning(home):
            log.warning("%s", warning)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = DESCRIPTORS + (http_limits.CONNECTIONS if config.http_listen else 0)
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        uvloop.run(_serve(home, config, on_ready, systemd))


def answer_offline(home: Home, request: Request) -> Response:
    """Opens a stopped node to answer one request. Raises HomeBusyError if the home is locked."""
    check_owner(home)
    config = Config.load(home.config)
    os.umask(0o077)

    async def answer() -> Response:
        async with open_node(home, config, online=False) as node:
            return await node.calls.answer(Caller.on_socket(), request)

    with lock_home(home, 0.0, serving=False):
        return uvloop.run(answer())


async def _serve(home: Home, config: Config, on_ready: Ready, systemd: str) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_node(home, config, online=True) as node:
        log.info("%s has started: meshnode %s, pid %d", config.name, __version__, os.getpid())
        # Reference counting frees nearly all garbage here, so the collector need rarely run.
        gc.freeze()
        gc.set_threshold(50_000, 20, 20)
        on_ready(dict(node.endpoints))
        _notify_systemd(systemd, "READY=1")
        await stop.wait()
        _notify_systemd(systemd, "STOPPING=1")
    log.info("%s has stopped", config.name)


def _notify_systemd(address: str, state: str) -> None:
    """Sends a state as sd_notify(3) does. A failure is only logged: the node can serve anyway."""
    if not address:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(_NOTIFY_S)
            abstract = address.startswith("@")
            channel.sendto(state.encode(), "\0" + address[1:] if abstract else address)
    except OSError as fault:
        log.warning("%s was not sent to NOTIFY_SOCKET=%r: %s", state, address, fault)


def _start_logging(home: Home, config: Config, to_stderr: bool) -> None:
    handlers: list[logging.Handler] = [
        RotatingFileHandler(home.log, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    ]
    if to_stderr:
        handlers.append(logging.StreamHandler(sys.stderr))
    logging.Formatter.converter = time.gmtime
    logging.raiseExceptions = False  # a full disk is reported by the store, once
    logging.basicConfig(
        format="%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S",
        handlers=handlers,
    )
    logging.getLogger("meshnode").setLevel(config.log_level.upper())
