"""A binding says which agent the CLI sessions in a folder act as. `meshnode install` writes them.

Every hook loads this module, so it imports little.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from meshnode.model.decoding import read_json_file
from meshnode.model.errors import InvalidError
from meshnode.model.home import Home, write_private
from meshnode.model.names import is_agent_id

CLI_VARIABLE = "MESHNODE_CLI"
"""Tells the MCP server which CLI started it. `install` sets it in that CLI's settings."""


class Binding(NamedTuple):
    folder: str
    """An absolute path with symlinks resolved."""
    cli: str
    agent_id: str
    start: str = ""
    settings: str = ""
    """The settings file that holds the hooks. A CLI can have several, as with CLAUDE_CONFIG_DIR."""


class Start(NamedTuple):
    """The shell command that starts a session of an agent, and the folder to run it in."""

    command: str
    folder: Path


def agent_at(home: Home, folder: Path, cli: str | None = None) -> str | None:
    """The agent that is bound to this folder or, failing that, to its nearest bound parent.

    A folder can have a binding for each CLI. The one for `cli` wins, or failing that the newest.
    """
    if not (bindings := read(home)):
        return None
    cli = cli or os.environ.get(CLI_VARIABLE)
    real = Path(os.path.realpath(folder))
    for candidate in map(str, (real, *real.parents)):
        if here := [each for each in bindings if each.folder == candidate]:
            return ([each for each in here if each.cli == cli] or here)[-1].agent_id
    return None


def start_of(home: Home, agent_id: str) -> Start | None:
    """The command that `install --start` last recorded for this agent."""
    for binding in reversed(read(home)):
        if binding.agent_id == agent_id and binding.start:
            return Start(binding.start, Path(binding.folder))
    return None


def read(home: Home) -> list[Binding]:
    """Returns the bindings, oldest first. A damaged file raises InvalidError."""
    try:
        rows = json.loads(read_json_file(home.bindings))["bindings"]
        bindings = [Binding(**row) for row in rows]
        if all(isinstance(field, str) for each in bindings for field in each) and all(
            is_agent_id(each.agent_id) for each in bindings
        ):
            return bindings
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise InvalidError(
        f"{home.bindings} is damaged. Delete it, and run `meshnode install` again in each folder."
    )


def write(home: Home, bindings: list[Binding]) -> None:
    document = {"bindings": [each._asdict() for each in bindings]}
    write_private(home.bindings, json.dumps(document, indent=2).encode() + b"\n", replace=True)


@contextmanager
def locked(home: Home) -> Iterator[None]:
    """Hold this from `read` to `write`, so that concurrent installs lose no binding."""
    import fcntl

    descriptor = os.open(home.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
