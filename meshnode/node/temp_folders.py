"""Temporary folders for `backup` and `restore`.

They must not be left behind: they contain keys, and a copy of the store that would keep mail and
memories after users have deleted them. So they are removed even if a signal ends the command. After
SIGKILL or a power cut, the next backup removes them, or the next process that locks the home.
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
"""A glob for the random characters that `tempfile` adds to a prefix."""
_DRAFT, _STORE = "backup", "store.db"
_ABANDONED_S = 600.0


@contextmanager
def for_backup(home: Home, folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yields paths, in a new subfolder of `folder`, for the unfinished zip and the store's copy.

    A symlink in the home points to the subfolder, so that `remove_leftovers` can find it.
    """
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
    """Removes abandoned temporary files. The caller has the home's lock, so no restore runs."""
    _remove(*home.path.glob(_RESTORE + _RANDOM))
    _remove_backups(home.path)
    for folder in (home.path, home.agent_keys):
        for draft in folder.glob(f".{'[0-9a-f]' * 16}.tmp"):  # left by `write_private`
            with suppress(OSError):
                if draft.stat().st_mtime < time.time() - _ABANDONED_S:
                    draft.unlink()


def _remove_backups(parent: Path) -> None:
    """Removes abandoned backup folders and links to them. A running backup has its draft locked."""
    for found in parent.glob(_BACKUP + _RANDOM):
        temp = Path(os.path.realpath(found))
        with suppress(OSError):
            if not temp.exists() and any(temp.parent.iterdir()):  # deleted, not just unmounted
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
    """Cleans up after the block. On a signal it also exits, since SQLite swallows exceptions."""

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
    """Delays `SIGNALS` until the block has ended."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
