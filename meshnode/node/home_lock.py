"""The lock that keeps a second node or command out of a home, and which process has it."""

import fcntl
import os
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from meshnode.ipc import unix
from meshnode.model import limits
from meshnode.model.errors import ConflictError
from meshnode.model.home import Home
from meshnode.node.temp_folders import remove_leftovers
from meshnode.record.sqlite.version import check_sqlite

RESERVE_BYTES = 128 * limits.KIB
"""Disk space that the lock file reserves while it is unlocked. Locking frees this space, so that
even a full disk has the 32 KiB that opening the store needs for the WAL's index."""
_RETRY_S = 0.02


class HomeBusyError(ConflictError):
    pass


@contextmanager
def lock_home(home: Home, timeout_s: float, *, serving: bool) -> Iterator[None]:
    """Locks the home until the block or the process ends. A node puts its pid in the lock file."""
    check_sqlite()
    deadline = time.monotonic() + timeout_s
    while (descriptor := _try_lock(home)) is None:
        if time.monotonic() >= deadline:
            raise HomeBusyError(why_busy(home))
        time.sleep(_RETRY_S)
    try:
        os.ftruncate(descriptor, 0)
        if serving:
            with suppress(OSError):  # a full disk must not keep the node from serving reads
                os.write(descriptor, f"{os.getpid()}\n".encode())
        remove_leftovers(home)
        yield
    finally:
        with suppress(OSError):
            # Random bytes, because zeros take no space on a compressing file system.
            os.write(descriptor, b"\n" + os.urandom(RESERVE_BYTES))
        os.close(descriptor)


def _try_lock(home: Home) -> int | None:
    """The locked file's descriptor, or None if another process has the lock.

    On failure the file is closed, because `node_pid` takes having it open for holding the lock.
    """
    descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    with ExitStack() as unless_locked:
        unless_locked.callback(os.close, descriptor)
        if not _lock(descriptor, fcntl.LOCK_EX):
            return None
        unless_locked.pop_all()
    return descriptor


def node_pid(home: Home) -> int | None:
    """The pid of the home's node, which is safe to signal. None if the home is not locked.

    It is 0 if a command has the lock, or a node on another host or in another container.
    """
    pid = pid_in_lock(home)
    return pid if not pid or _has_lock_open(home, pid) else 0


def pid_in_lock(home: Home) -> int | None:
    """The pid in the lock file, which may be from another host. 0 if none; None if unlocked."""
    try:
        lock = home.lock.open("rb")
    except FileNotFoundError:
        return None
    with lock:
        if _lock(lock.fileno(), fcntl.LOCK_SH):
            return None
        pid = lock.readline(20).strip()
        return int(pid) if pid.isdigit() else 0


def _has_lock_open(home: Home, pid: int) -> bool:
    """Whether the local process with this pid has the home's lock file open."""
    if sys.platform != "linux":
        import psutil

        with suppress(psutil.Error, OverflowError):
            return _lists_lock(home, [Path(each.path) for each in psutil.Process(pid).open_files()])
        return False
    with suppress(OSError):
        if _lists_lock(home, Path(f"/proc/{pid}/fd").iterdir()):
            return True
    # Some processes hide their open files, so ask the kernel who listens on the API socket.
    with suppress(OSError), unix.connect(home.api_socket, 1.0) as connection:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder) == pid
    return False


def _lists_lock(home: Home, open_files: Iterable[Path]) -> bool:
    for path in open_files:
        with suppress(OSError):  # the file has been closed meanwhile
            if path.samefile(home.lock):
                return True
    return False


def _lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def why_busy(home: Home) -> str:
    if pid := node_pid(home):
        return (
            f"A node is already running in {home.path} (pid {pid}), and a home holds only one."
            f" Stop it with `{home.command('down')}`, or use another home."
        )
    if pid := pid_in_lock(home):
        return (
            f"The node in {home.path} runs on another host or in another container, where its pid"
            f" is {pid}. A home holds only one node. Stop it there, or use another home."
        )
    return f"Another meshnode command is using {home.path}. Try again when it is done."
