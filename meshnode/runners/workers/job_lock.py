"""One holder for each job of an agent on a host, by locks that the kernel drops at a crash."""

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
    """The lock of the holder. The post's other files are beside it."""
    token: str
    """Random, and the same for each holder of this post, so it tells a successor from a rival."""

    @property
    def batch_file(self) -> Path:
        return self.path.with_suffix(".json")

    @property
    def child_lock_file(self) -> Path:
        return self.path.with_suffix(".work")

    @contextmanager
    def child_lock(self) -> Iterator[int | None]:
        """A lock for a child to inherit. None while the child of an earlier holder lives."""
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
    """A client over HTTP has no home, and in a container it may be able to write nowhere else."""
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
