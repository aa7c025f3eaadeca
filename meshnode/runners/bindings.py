"""Which agent the sessions in a folder act as. Hooks use this, so it imports little."""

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
"""Set in the entry of the MCP server, which cannot otherwise tell which CLI started it."""


class Binding(NamedTuple):
    folder: str
    """With no symlink in it."""
    cli: str
    agent_id: str
    start: str = ""
    settings: str = ""
    """The file that holds its hooks. One CLI can have several, as with CLAUDE_CONFIG_DIR."""


class Start(NamedTuple):
    command: str
    """For a shell."""
    folder: Path


def agent_at(home: Home, folder: Path, cli: str | None = None) -> str | None:
    """The agent of the nearest bound folder, at or above this one.

    Two CLIs in one folder can be two agents. Then the asking CLI's counts, or else the newest.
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
    """What `install --start` was last given for this agent."""
    for binding in reversed(read(home)):
        if binding.agent_id == agent_id and binding.start:
            return Start(binding.start, Path(binding.folder))
    return None


def read(home: Home) -> list[Binding]:
    """Oldest first. A damaged file raises InvalidError."""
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
    """Held from a read to its write, so that two installs at once lose nothing."""
    import fcntl

    descriptor = os.open(home.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
