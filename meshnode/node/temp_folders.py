"""Temporary folders for `backup` and `restore`.

They contain keys and a copy of the store, from which a later delete erases nothing. So they are
removed on a signal. What SIGKILL or a power cut leaves is removed by the next backup, or by the
next process that locks the home.
"""

import fcntl
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from meshnode.model.home import Home

SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)

_BACKUP, _RESTORE = ".meshnode-", ".restoring-"
_RANDOM = "[a-z0-9_]" * 8
"""What `tempfile` adds to a prefix."""
_DRAFT, _STORE = "backup", "store.db"
_ABANDONED_S = 600.0


@contextmanager
def for_backup(home: Home, folder: Path) -> Iterator[tuple[Path, Path]]:
    """Paths in `folder` for the draft of a backup, and for its copy of the store."""
    for parent in (folder, home.path):
        _remove_backups(parent)
    temp = Path(tempfile.mkdtemp(prefix=_BACKUP, dir=folder))
    link, draft = home.path / temp.name, temp / _DRAFT
    with ExitStack() as stack:
        stack.enter_context(_cleaning_up(lambda: _remove(temp, link)))
        draft.touch(0o600)
        lock = stack.enter_context(draft.open("r+b"))
        with suppress(OSError):  # the disk may have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(OSError):  # the home may be read-only
            link.symlink_to(temp.absolute())
        yield draft, temp / _STORE


@contextmanager
def for_restore(home: Home) -> Iterator[Home]:
    """A temporary home to unpack into. The caller has the home's lock."""
    temp = Path(tempfile.mkdtemp(prefix=_RESTORE, dir=home.path))
    with _cleaning_up(lambda: _remove(temp)):
        yield Home(temp)


def remove_leftovers(home: Home) -> None:
    """The caller has the home's lock, so no restore is in progress there."""
    _remove(*home.path.glob(_RESTORE + _RANDOM))
    _remove_backups(home.path)
    for folder in (home.path, home.agent_keys):
        for draft in folder.glob(f".{'[0-9a-f]' * 16}.tmp"):  # left by `write_private`
            with suppress(OSError):
                if draft.stat().st_mtime < time.time() - _ABANDONED_S:
                    draft.unlink()


def _remove_backups(parent: Path) -> None:
    """Removes abandoned backup folders and links to them. One in use has its draft locked."""
    for found in parent.glob(_BACKUP + _RANDOM):
        temp = Path(os.path.realpath(found))
        with suppress(OSError):
            if not temp.exists() and any(temp.parent.iterdir()):  # so its disk is mounted
                found.unlink()
            names = {path.name for path in temp.iterdir()}
            is_ours = all(name == _DRAFT or name.startswith(_STORE) for name in names)
            if is_ours and temp.name == found.name:
                with (temp / _DRAFT).open("r+b") as draft:
                    fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    is_begun = len(names) > 1 or bool(draft.read(1))
                if is_begun:
                    _remove(temp, found)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink() if path.is_symlink() else shutil.rmtree(path)


@contextmanager
def _cleaning_up(clean_up: Callable[[], None]) -> Iterator[None]:
    """Cleans up after the block, or on a signal. The handler exits: SQLite swallows exceptions."""

    def end(number: int, _: object) -> None:
        clean_up()
        os._exit(128 + number)

    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread can handle signals
            for number in SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, end))
        stack.callback(clean_up)
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal takes effect after the block."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
