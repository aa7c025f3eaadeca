"""Starts and stops a node as a detached process, for `meshnode up` and `down`."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from meshnode.client.connection import answers
from meshnode.model.errors import ConflictError, MeshnodeError
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.node.home_lock import node_pid, pid_in_lock, why_busy

START_S = 120.0
STOP_S = 30.0
_EXITING_S = 1.0
"""Grace for a node that is exiting: it may keep the lock after its open files cannot be listed."""
_POLL_S = 0.02


def serve_command(home: Home) -> list[str]:
    return [sys.executable, "-P", "-m", "meshnode", "--home", str(home.path), "serve", "--quiet"]


def error_in_log(home: Home, offset: int) -> str:
    """The last error message in the log past this offset or, if there is none, the log's tail."""
    with home.log.open("rb") as log:
        log.seek(offset)
        said = log.read()[-2000:].decode(errors="replace").strip()
    return said.rpartition("error: ")[2]


def start(home: Home) -> bool:
    """Returns once a node answers: True if this call started it."""
    if answers(home):
        return False
    Config.load(home.config)
    # If the caller runs under systemd, the node must not report on the caller's socket.
    environment = {name: text for name, text in os.environ.items() if name != "NOTIFY_SOCKET"}
    with os.fdopen(
        os.open(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab"
    ) as output:
        written = home.log.stat().st_size
        child = subprocess.Popen(
            serve_command(home),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_S
    while not answers(home):
        if child.poll() is not None and not node_pid(home):
            cause = error_in_log(home, written) or f"it ended with status {child.returncode}."
            raise MeshnodeError(f"The node did not start. {cause}")
        if time.monotonic() > deadline:
            pid = node_pid(home) or child.pid
            raise MeshnodeError(
                f"The node (pid {pid}) has not answered in {START_S:g} s. See {home.log}."
            )
        time.sleep(_POLL_S)
    if pid_in_lock(home) == child.pid:
        return True
    # Another node locked the home first. Left alive, this child would take over after a `down`.
    child.terminate()
    child.wait()
    return False


def stop(home: Home) -> bool:
    """Stops the home's node, and returns once its lock is released: True if a node was running."""
    began, signalled = time.monotonic(), 0
    while (pid := pid_in_lock(home)) is not None:
        waited_s = time.monotonic() - began
        if signalled and pid not in (0, signalled):
            break  # the init system has already started a new node
        if pid and not signalled:
            if node_pid(home) == pid:
                signalled = pid
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            elif waited_s > _EXITING_S:
                raise ConflictError(f"Nothing was stopped. {why_busy(home)}")
        if waited_s > STOP_S:
            remedy = "Try again."
            if signalled:
                remedy = f"To end it at once, which loses nothing: kill -9 {signalled}"
            raise MeshnodeError(f"{home.path} is still in use after {STOP_S:g} s. {remedy}")
        time.sleep(_POLL_S)
    return bool(signalled)
