"""Nodes and commands that run in the test's own process, with real sockets, TLS and SQLite."""

import asyncio
import io
import logging
import os
import sys
import threading
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import uvloop

import meshnode.node.process  # noqa: F401 (it sets what gRPC reads on its import)
from meshnode.cli.entry import main
from meshnode.lab.mesh import PATIENCE_S, LabNode
from meshnode.node.config import Config
from meshnode.node.home_lock import lock_home
from meshnode.node.node import open_node
from tests.e2e import fork_server

_NEEDS_PROCESS = "Only a process can do this. Mark the test or its module with `processes`."
_PROCESS_COMMANDS = {
    *("serve", "up", "down", "service", "demo", "bench", "gate", "install", "uninstall"),
    *("run", "supervise", "watch", "wake-listen", "mcp", "hook", "console"),
}
"""These handle signals, start processes, use the real streams or keep state in a module."""


@cache
def _loop():
    """All nodes share one event loop, because grpc.aio does not work in two loops at once."""
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="nodes", daemon=True).start()
    return loop


class InProcessNode(LabNode):
    """It can be started and stopped cleanly, but not killed."""

    popen = fork_server.Popen
    _serving = None

    @property
    def is_started(self):
        return self._serving is not None

    def launch(self):
        assert not self.wrapper and "command" not in vars(self), _NEEDS_PROCESS
        self._settled, self._stopping = threading.Event(), asyncio.Event()
        self._serving = asyncio.run_coroutine_threadsafe(self._serve(), _loop())
        self._serving.add_done_callback(lambda _: self._settled.set())

    def wait_until_up(self):
        assert self._settled.wait(PATIENCE_S), f"{self.name} did not start"
        if self._serving.done():
            serving, self._serving = self._serving, None
            serving.result()

    def kill(self):
        assert not self.is_started, _NEEDS_PROCESS

    async def _serve(self):
        config = Config.load(self.home.config)
        # With `serving`, the lock would name this process, and `meshnode down` would end it.
        with lock_home(self.home, 0, serving=False), _logging_to(self.home.log, config.log_level):
            async with open_node(self.home, config, online=True):
                self._settled.set()
                await self._stopping.wait()


def stop(nodes):
    """Stops the nodes that run, all at once, and raises what any of them has raised."""
    endings = []
    for node in nodes:
        if node.is_started:
            _loop().call_soon_threadsafe(node._stopping.set)
            endings.append(node._serving)
            node._serving = None
    for ending in endings:
        ending.exception(PATIENCE_S)
    for ending in endings:
        ending.result()


@contextmanager
def _logging_to(path, level):
    """Logging is global, so the file also gets the lines of every other node in this process."""
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(lambda record: record.thread != threading.main_thread().ident)
    logger = logging.getLogger("meshnode")
    logger.setLevel(min(logger.getEffectiveLevel(), logging.getLevelName(level.upper())))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        handler.close()


def can_run(words):
    """The standard streams are global, so only the main thread may replace them."""
    return (
        threading.current_thread() is threading.main_thread()
        and all(isinstance(word, str) and word not in _PROCESS_COMMANDS for word in words)
        and fork_server.is_usual(os.environ)
    )


def run(words, stdin):
    """Runs `meshnode WORDS`. Returns its exit status, stdout and stderr."""
    files = {"stdin": io.BytesIO(stdin), "stdout": io.BytesIO(), "stderr": io.BytesIO()}
    streams = {name: io.TextIOWrapper(file, "utf-8", newline="\n") for name, file in files.items()}
    umask = os.umask(0o022)
    status = 0
    with patch.multiple(sys, argv=["meshnode", *words], **streams):
        try:
            main()
        except SystemExit as ending:
            status = ending.code or 0
        finally:
            os.umask(umask)
    streams["stdout"].flush()
    streams["stderr"].flush()
    return status, files["stdout"].getvalue(), files["stderr"].getvalue()
