"""File locks that allow one `run` and one `supervise` for each agent on a host.

The kernel releases them when their holder dies, so a crash leaves nothing to clean up.
"""

import fcntl
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from meshnode.model.errors import ConflictError, DeniedError
from meshnode.runners.workers.connection import AgentConnection


@dataclass(frozen=True, slots=True)
class JobLock:
    path: Path
    """The lock file. The job's other files have the same name with other suffixes."""
    token: str
    """A random id kept in the lock file, so all successive holders of this lock share it."""

    @property
    def batch_file(self) -> Path:
        return self.path.with_suffix(".json")

    @property
    def child_lock_file(self) -> Path:
        return self.path.with_suffix(".work")

    @contextmanager
    def child_lock(self) -> Iterator[int | None]:
        """Yields a locked descriptor for a child to inherit, or None if an earlier child has it."""
        with _opened(self.child_lock_file) as descriptor:
            yield descriptor if _try_lock(descriptor) else None


@contextmanager
def hold_job_lock(agent: AgentConnection, job: str) -> Iterator[JobLock]:
    name = hashlib.sha256(f"{agent.url}\0{agent.agent_id}".encode()).hexdigest()[:32]
    path = _lock_folder(agent) / f"{name}-{job}.lock"
    with _opened(path) as descriptor:
        is_mine = _try_lock(descriptor)
        holder = re.match(rb"([0-9a-f]{12}) +([0-9]+)\n", os.pread(descriptor, 64, 0))
        if not is_mine:
            pid = f" (pid {holder[2].decode()})" if holder else ""
            raise ConflictError(
                f"Another `meshnode {job}`{pid} has {agent.agent_id} on this host, and two would"
                " handle the same mail. Stop that one, or use another agent id."
            )
        token = holder[1].decode() if holder else os.urandom(6).hex()
        os.pwrite(descriptor, f"{token} {os.getpid():10}\n".encode(), 0)
        yield JobLock(path, token)


def _lock_folder(agent: AgentConnection) -> Path:
    """A private folder in the home or, over HTTP, in TMPDIR, which even a container can write."""
    if agent.home:
        folder = agent.home.path / "runners"
    else:
        folder = Path(tempfile.gettempdir()) / f"meshnode-runners-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        other = "" if agent.home else ", or set TMPDIR to another folder"
        raise DeniedError(
            f"{folder} is not a private folder of yours, and mail would be written there. Remove"
            f" it{other}."
        )
    return folder


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
