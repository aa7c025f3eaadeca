"""Making a home, and holding it so that no second node can."""

import fcntl
import os
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from meshnode.client.identity import Identity
from meshnode.federation.interfaces import own_addresses
from meshnode.ipc import unix
from meshnode.model import limits
from meshnode.model.errors import ConflictError, InvalidError
from meshnode.model.home import Home, sync_to_disk, write_private
from meshnode.node.config import Config
from meshnode.node.mounts import check_new_home
from meshnode.node.scratch import remove_leftovers
from meshnode.record.sqlite.version import check_sqlite
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey

RESERVE_BYTES = 128 * limits.KIB
"""Opening the store takes room: 32 KiB for the WAL's index, which SQLite deletes at each close."""
_RETRY_S = 0.02


def is_made(home: Home) -> bool:
    return home.node_key.exists() and home.config.exists()


def make_home(home: Home, config: Config) -> None:
    """Adds what is missing. Never overwrites a key or a configuration."""
    make_folder(home)
    if home.store.exists() and not home.node_key.exists():
        raise InvalidError(
            f"{home.path} has a store but no node.key, and a new key would be a new node. Put the"
            " key back from a backup, or use another home."
        )
    with suppress(FileExistsError):
        write_private(home.config, config.to_text().encode(), replace=False)
    with suppress(FileExistsError):
        SigningKey.generate().save(home.node_key)


def make_folder(home: Home) -> None:
    check_sqlite()
    if not home.node_key.exists():
        check_new_home(home)
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    _check_not_shared(home)
    home.path.chmod(0o700)
    sync_to_disk(home.path.parent)


def _check_not_shared(home: Home) -> None:
    """Making a folder such as /tmp private would lock its other users out."""
    if home.config.exists() or home.node_key.exists() or not home.path.stat().st_mode & 0o077:
        return
    if any(path.name != "lost+found" for path in home.path.iterdir()):
        raise InvalidError(
            f"{home.path} holds other files and is open to other users, but a home is private."
            f" Nothing was changed. Use a folder of its own, such as {home.path / 'meshnode'}."
        )


def card_of(home: Home) -> Card:
    key, config = Identity(home).key(), Config.load(home.config)
    return Card.issue(key, config.name, own_addresses(config.listen, config.advertise))


class HomeBusyError(ConflictError):
    pass


@contextmanager
def holding(home: Home, patience_s: float, *, serving: bool) -> Iterator[None]:
    """The kernel drops the lock when its process ends. A node writes its pid there."""
    check_sqlite()
    deadline = time.monotonic() + patience_s
    while (descriptor := _take(home)) is None:
        if time.monotonic() >= deadline:
            raise HomeBusyError(why_busy(home))
        time.sleep(_RETRY_S)
    try:
        with _using_reserve(descriptor):
            if serving:
                with suppress(OSError):  # a full disk must not keep the node from serving reads
                    os.write(descriptor, f"{os.getpid()}\n".encode())
            remove_leftovers(home)
            yield
    finally:
        os.close(descriptor)


def _take(home: Home) -> int | None:
    """The file stays open only with the lock, since that is how `holder_of` knows the holder."""
    descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    with ExitStack() as unless_locked:
        unless_locked.callback(os.close, descriptor)
        if not _lock(descriptor, fcntl.LOCK_EX):
            return None
        unless_locked.pop_all()
    return descriptor


@contextmanager
def _using_reserve(lock: int) -> Iterator[None]:
    """Between holders the lock file keeps some room, so that a node can start on a full disk."""
    os.ftruncate(lock, 0)
    try:
        yield
    finally:
        with suppress(OSError):
            # Not zeros, which take no room where the file system compresses.
            os.write(lock, b"\n" + os.urandom(RESERVE_BYTES))


def holder_of(home: Home) -> int | None:
    """The pid of the home's node, which is safe to signal. None if the home is free.

    It is 0 if a command holds the home, or a node on another host or in another container.
    """
    pid = pid_in_lock(home)
    return pid if not pid or _is_holder(home, pid) else 0


def pid_in_lock(home: Home) -> int | None:
    """As the holder wrote it, so here it may be another process's. 0 if the holder gave none."""
    try:
        lock = home.lock.open("rb")
    except FileNotFoundError:
        return None
    with lock:
        if _lock(lock.fileno(), fcntl.LOCK_SH):
            return None
        pid = lock.readline(20).strip()
        return int(pid) if pid.isdigit() else 0


def _is_holder(home: Home, pid: int) -> bool:
    """Whether the process with this pid here has the home's lock file open."""
    if sys.platform != "linux":
        import psutil

        with suppress(psutil.Error, OverflowError):
            return _has_lock(home, [Path(each.path) for each in psutil.Process(pid).open_files()])
        return False
    with suppress(OSError):
        if _has_lock(home, Path(f"/proc/{pid}/fd").iterdir()):
            return True
    # Not every process shows its files. The kernel also knows which one listens in the home.
    with suppress(OSError), unix.connect(home.api_socket, 1.0) as connection:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder) == pid
    return False


def _has_lock(home: Home, open_files: Iterable[Path]) -> bool:
    for path in open_files:
        with suppress(OSError):  # it has been closed meanwhile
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
    if pid := holder_of(home):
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
