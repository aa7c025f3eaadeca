"""Runs a command under `process_monitor.py`, which ends the command if this process dies."""

import errno
import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from meshnode.model.errors import InvalidError

GRACE_S = 5.0
"""The time between SIGTERM and SIGKILL."""

_MONITOR_SCRIPT = Path(__file__).with_name("process_monitor.py")


class UnrunnableError(InvalidError):
    """The command could not be started, so the failure does not count against any message."""


@dataclass(frozen=True, slots=True)
class ProcessResult:
    status: int | None
    """The exit status, or -N if signal N ended the command, or None if unknown."""
    cause: str = "exit"
    """One of `exit`, `timeout` and `stop`."""

    @property
    def is_success(self) -> bool:
        """A command that was stopped or timed out has failed, even if it exited with 0."""
        return self.cause == "exit" and self.status == 0

    def __str__(self) -> str:
        if self.cause == "timeout":
            return "ran out of time"
        if self.cause == "stop" or self.status is None:
            return "was stopped"
        if self.status >= 0:
            return f"exited with status {self.status}"
        return f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})"


class MonitoredProcess:
    """A running command. Leaving the `with` block ends it, and waits until it is gone.

    `locks` are descriptors that stay locked while it runs. `temp_file` is removed when it ends.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        folder: Path | None = None,
        stdout: IO[Any] | int | None = None,
        stderr: IO[Any] | int | None = None,
        timeout_s: float | None = None,
        grace_s: float = GRACE_S,
        locks: Sequence[int] = (),
        temp_file: Path | None = None,
    ) -> None:
        self._program = command[0]
        self._result: ProcessResult | None = None
        self._control, monitor_end = socket.socketpair()
        self._reports = self._control.makefile("rb", buffering=0)
        config = {
            "control": monitor_end.fileno(),
            "timeout_s": timeout_s,
            "grace_s": grace_s,
            "locks": list(locks),
            "temp_file": temp_file and str(temp_file),
        }
        try:
            with monitor_end:
                self._monitor = subprocess.Popen(
                    [sys.executable, "-P", _MONITOR_SCRIPT, json.dumps(config), *command],
                    env=environment,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=(monitor_end.fileno(), *locks),
                    start_new_session=True,  # so that it survives a kill of our process group
                )
        except OSError as fault:
            self._close()
            raise _spawn_error(self._program, folder, fault) from None
        self.stdout, self.stderr = self._monitor.stdout, self._monitor.stderr
        self.pid = 0

    def __enter__(self) -> Self:
        try:
            report = self._next_report()
            if "errno" in report:
                raise _exec_error(self._program, report["errno"])
        except BaseException:
            self.__exit__()
            raise
        self.pid = report.get("pid", 0)
        return self

    def __exit__(self, *_: object) -> None:
        self._close()
        self._monitor.wait()

    def wait(self, timeout_s: float | None = None, stop: int | None = None) -> ProcessResult | None:
        """The result, or None if the timeout passes or the fd `stop` becomes readable first."""
        if self._result:
            return self._result
        with selectors.DefaultSelector() as selector:
            selector.register(self._control, selectors.EVENT_READ)
            if stop is not None:
                selector.register(stop, selectors.EVENT_READ)
            if all(key.fileobj is not self._control for key, _ in selector.select(timeout_s)):
                return None
        if not (report := self._next_report()) and self.pid:  # the monitor was killed
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._result = ProcessResult(report.get("status"), report.get("cause", "stop"))
        return self._result

    def _next_report(self) -> dict[str, Any]:
        return dict(json.loads(self._reports.readline() or "{}"))

    def _close(self) -> None:
        self._reports.close()
        self._control.close()


def check_runnable(program: str, environment: Mapping[str, str]) -> None:
    """Raises UnrunnableError if the program is missing or not executable, without running it."""
    if not shutil.which(program, path=environment.get("PATH")):
        is_there = os.sep in program and os.path.exists(program)  # noqa: PTH110 (Path.exists can raise)
        raise _exec_error(program, errno.EACCES if is_there else errno.ENOENT)


def _exec_error(program: str, number: int) -> UnrunnableError:
    if number == errno.ENOEXEC:
        reason = "it is not a program. If it is a script, begin it with a line such as #!/bin/sh."
    elif number == errno.EACCES:
        reason = "it is not an executable file. Use chmod +x, or put its interpreter before it."
    elif number != errno.ENOENT:
        reason = f"{os.strerror(number)}. Check the file and this host's limits."
    elif shutil.which(program):
        reason = (
            "the interpreter on its #! line is missing. Check that line, and that it has no CR."
        )
    elif " " in program:
        reason = "there is no such program. Give it and its arguments as separate words."
    elif os.sep not in program and os.path.isfile(program):  # noqa: PTH113
        reason = f"it is not on PATH. For the file in this folder, write ./{program}."
    else:
        reason = "there is no such program. Check its name and PATH."
    return UnrunnableError(f"{program[:200]!r} cannot be run: {reason}")


def _spawn_error(program: str, folder: Path | None, fault: OSError) -> UnrunnableError:
    if folder and fault.filename in (folder, str(folder)):
        return UnrunnableError(
            f"The folder {folder} cannot be entered: {fault.strerror}. Make it, or name another."
        )
    return UnrunnableError(
        f"No process can be started for {program[:200]!r}: {fault.strerror}. Check this host's"
        " limits."
    )
