"""The folder that holds one node, and how files in it are written."""

import hashlib
import os
from pathlib import Path
from typing import Final


class Home:
    """The paths in a node's folder. Not a dataclass, since importing that slows every hook."""

    def __init__(self, path: Path) -> None:
        self.path: Final = path
        self.config: Final = path / "config.toml"
        self.node_key: Final = path / "node.key"
        self.trust: Final = path / "trust.json"
        self.api_keys: Final = path / "api-keys.json"
        self.bindings: Final = path / "bindings.json"
        self.waiters: Final = path / "waiters.lock"
        self.store: Final = path / "store.db"
        self.index: Final = path / "index"
        """The folder of the search index, all of which can be rebuilt from the store."""
        self.lock: Final = path / "node.lock"
        self.log: Final = path / "node.log"
        self.api_socket: Final = path / "api.sock"
        self.hub_socket: Final = path / "hub.sock"
        self.agent_keys: Final = path / "agents"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Home) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"Home({self.path!r})"

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        """The given folder, else `MESHNODE_HOME`, else the platform's state folder."""
        chosen = given or os.environ.get("MESHNODE_HOME")
        if not chosen:
            import platformdirs

            chosen = platformdirs.user_state_dir("meshnode")
        # As in a shell, and unlike in pathlib, ~name stays as it is if there is no such user.
        return cls(Path(os.path.expanduser(chosen)).absolute())  # noqa: PTH111

    def agent_key(self, agent_id: str) -> Path:
        """The agent's key file. It is named by a hash: ids may have slashes, or differ in case."""
        return self.agent_keys / f"{hashlib.sha256(agent_id.encode()).hexdigest()[:32]}.key"

    def busy_mark(self, agent_id: str) -> Path:
        return self.agent_key(agent_id).with_suffix(".busy")

    def subagents(self, agent_id: str) -> Path:
        return self.path / self.agent_key(agent_id).with_suffix(".subagents").name

    def command(self, words: str) -> str:
        """A command for this home, ready to paste."""
        import shlex

        if self == Home.locate():
            return f"meshnode {words}"
        return f"meshnode --home {shlex.quote(str(self.path))} {words}"


def write_private(path: Path, content: bytes, *, replace: bool) -> None:
    """Write a 0600 file, whole or not at all, and sync it.

    Without `replace`, anything already at the path, a symlink included, raises FileExistsError.
    """
    draft = path.parent / f".{os.urandom(8).hex()}.tmp"
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync_to_disk(path.parent)


def sync_to_disk(path: Path) -> None:
    """Sync a file, or the list of names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
