"""Folders for the unfinished work of `backup` and `restore`.

They hold keys and a copy of the store, which no later delete reaches. So a signal removes them, and
what SIGKILL or a power cut leaves is removed by the next backup or the next holder of the home.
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
    scratch = Path(tempfile.mkdtemp(prefix=_BACKUP, dir=folder))
    link, draft = home.path / scratch.name, scratch / _DRAFT
    with ExitStack() as stack:
        stack.enter_context(_finally(lambda: _remove(scratch, link)))
        draft.touch(0o600)
        lock = stack.enter_context(draft.open("r+b"))
        with suppress(OSError):  # the disk may have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(OSError):  # the home may be read-only
            link.symlink_to(scratch.absolute())
        yield draft, scratch / _STORE


@contextmanager
def for_restore(home: Home) -> Iterator[Home]:
    """The caller holds the home."""
    scratch = Path(tempfile.mkdtemp(prefix=_RESTORE, dir=home.path))
    with _finally(lambda: _remove(scratch)):
        yield Home(scratch)


def remove_leftovers(home: Home) -> None:
    """The caller holds the home, so no restore is under way there."""
    _remove(*home.path.glob(_RESTORE + _RANDOM))
    _remove_backups(home.path)
    for folder in (home.path, home.agent_keys):
        for draft in folder.glob(f".{'[0-9a-f]' * 16}.tmp"):  # of `write_private`
            with suppress(OSError):
                if draft.stat().st_mtime < time.time() - _ABANDONED_S:
                    draft.unlink()


def _remove_backups(parent: Path) -> None:
    """Each is a backup's folder or a link to one. Its draft is locked before anything is copied."""
    for found in parent.glob(_BACKUP + _RANDOM):
        scratch = Path(os.path.realpath(found))
        with suppress(OSError):
            if not scratch.exists() and any(scratch.parent.iterdir()):  # so its disk is mounted
                found.unlink()
            names = {path.name for path in scratch.iterdir()}
            is_ours = all(name == _DRAFT or name.startswith(_STORE) for name in names)
            if is_ours and scratch.name == found.name:
                with (scratch / _DRAFT).open("r+b") as draft:
                    fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    is_begun = len(names) > 1 or bool(draft.read(1))
                if is_begun:
                    _remove(scratch, found)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink() if path.is_symlink() else shutil.rmtree(path)


@contextmanager
def _finally(clean_up: Callable[[], None]) -> Iterator[None]:
    """The handler raises nothing, since SQLite would swallow that and report an error instead."""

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
