"""What systemd and launchd have in common: one service for each home, driven by a program."""

import hashlib
import os
import shlex
import subprocess
from pathlib import Path
from typing import Protocol

from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.background import START_S, STOP_S

MARK = "Written by `meshnode service install`, which replaces any edits."
"""A file without these words is somebody else's."""

_USUAL_HOMES = (".local/state/meshnode", "Library/Application Support/meshnode")


class SupervisorError(MeshnodeError):
    pass


class Supervisor(Protocol):
    """Its hold on one home's node. It restarts a node that fails, and not one that was stopped."""

    title: str
    name: str
    file: Path

    def definition(self) -> str:
        """What `file` should hold."""

    def check(self) -> None:
        """Raises SupervisorError if it cannot be reached."""

    def enable(self) -> None:
        """Take up `file`, and start the node at each login."""

    def remove(self) -> None:
        """Undo `enable`, and delete `file`. The file goes even if the rest fails."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def pid(self) -> int | None: ...

    def warnings(self) -> list[str]: ...


def service_name(home: Home) -> str:
    """The same by whatever path the home is reached."""
    path = home.path.resolve()
    if any(path == (Path.home() / usual).resolve() for usual in _USUAL_HOMES):
        return "meshnode"
    return f"meshnode-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"


def control(*words: str) -> str:
    """Runs a supervisor's program, and returns its output."""
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=START_S + STOP_S,
        )
    except FileNotFoundError:
        raise SupervisorError(f"There is no {words[0]} on the PATH.") from None
    except subprocess.TimeoutExpired:
        raise SupervisorError(f"`{shlex.join(words)}` did not finish.") from None
    if done.returncode:
        said = " ".join(done.stderr.split()).rstrip(".") or f"status {done.returncode}"
        raise SupervisorError(f"`{shlex.join(words)}` failed: {said}.")
    return done.stdout
