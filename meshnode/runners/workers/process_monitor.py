"""The parent process of one command. Unless that succeeds, it ends all that the command started.

`process.py` runs this file as a script for each command, so it imports little. The two share a
control socket. The monitor writes its reports there as lines of JSON, and ends the command when the
other end closes, which also happens if the process that started the monitor is killed.
"""

import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_POLL_S = 0.02
_KILL_S = 5.0
"""How long SIGKILL is repeated. A process of another user, as under sudo, cannot be killed."""


class _ProcessTree:
    """The command, its process group and, on Linux, every descendant that has left that group."""

    def __init__(self, command: list[str], inherited: list[int]) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # adopt orphaned descendants, in place of init
        self._process = subprocess.Popen(
            command,
            pass_fds=inherited,
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        self.pid = self._process.pid

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def reap(self) -> bool:
        """Collects the processes that have exited, and returns whether any is still running."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._process.returncode = os.waitstatus_to_exitcode(ended[1])
            return True
        return _send_signal(-self.pid, 0)

    def end(self, grace_s: float) -> None:
        """Sends SIGTERM to the command's group, then to other descendants, and at last SIGKILL."""
        deadline = time.monotonic() + grace_s
        _send_signal(-self.pid, signal.SIGTERM)
        _send_signal(-self.pid, signal.SIGCONT)
        while self.reap() and self.status is None and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        for pid in self._outside_group():
            _send_signal(pid, signal.SIGTERM)
        while self.reap() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        while self.reap() and time.monotonic() < deadline + _KILL_S:
            for pid in (-self.pid, *self._outside_group()):
                _send_signal(pid, signal.SIGKILL)
            time.sleep(_POLL_S)

    def _outside_group(self) -> list[int]:
        import psutil

        pids = []
        for descendant in psutil.Process().children(recursive=True):
            with suppress(OSError):
                if os.getpgid(descendant.pid) != self.pid:
                    pids.append(descendant.pid)
        return pids


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _send_signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _report(control: int, **fields: object) -> None:
    with suppress(OSError):
        os.write(control, json.dumps(fields).encode() + b"\n")


def _signal_pipe() -> int:
    """Returns a descriptor from which each signal that arrives can be read as one byte."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reader


def _wait_for_end(tree: _ProcessTree, control: int, signals: int, timeout_s: float | None) -> str:
    """Returns why the command is over or must be ended: `exit`, `timeout` or `stop`."""
    deadline = time.monotonic() + (timeout_s or float("inf"))
    events = select.poll()
    for descriptor in (control, signals):
        events.register(descriptor, select.POLLIN)
    while tree.reap() and tree.status is None:
        if (left_s := deadline - time.monotonic()) <= 0:
            return "timeout"
        for ready, _ in events.poll(min(left_s, 3600) * 1000):
            if ready == control or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                return "stop"
    return "exit"


def _run_command(config: dict[str, Any], command: list[str]) -> dict[str, object]:
    signals = _signal_pipe()
    try:
        tree = _ProcessTree(command, config["locks"])
    except OSError as fault:
        return {"errno": fault.errno}
    _report(config["control"], pid=tree.pid)
    cause = _wait_for_end(tree, config["control"], signals, config["timeout_s"])
    # If a successful command leaves processes running, it presumably means to, so they stay.
    if cause != "exit" or tree.status:
        tree.end(config["grace_s"])
    return {"cause": cause, "status": tree.status}


def main() -> None:
    config = json.loads(sys.argv[1])
    outcome = _run_command(config, sys.argv[2:])
    if config["temp_file"]:
        with suppress(OSError):
            Path(config["temp_file"]).unlink()
    for lock in config["locks"]:
        fcntl.flock(lock, fcntl.LOCK_UN)  # this also unlocks the copies that children inherited
    _report(config["control"], **outcome)


if __name__ == "__main__":
    main()
