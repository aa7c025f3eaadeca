"""Reads a store from outside its node, which may be running, stopped or just starting."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from meshnode.model.errors import StorageError
from meshnode.record.sqlite.database import explained
from meshnode.record.sqlite.version import check_sqlite

T = TypeVar("T")

_ATTEMPTS = 4
_WITHOUT_WAL = "immutable=1"
_WITHOUT_INDEX = "mode=ro&vfs=unix-none"
"""These two options take no lock, so a node that starts may change the file during a read."""


def read_store(path: Path, read: Callable[[sqlite3.Connection], T]) -> T:
    """Works on a read-only disk and beside a running node. A stopped node's files stay as they are.

    `read` is called again if a node starts or stops at the wrong moment.
    """
    check_sqlite()
    for _ in range(_ATTEMPTS):
        options, before = _options(path), _last_change(path)
        is_locked = options not in (_WITHOUT_WAL, _WITHOUT_INDEX)
        try:
            with explained(path), closing(_connect(path, options)) as db:
                result = read(db)
        except StorageError:
            if _options(path) == options and (is_locked or _last_change(path) == before):
                raise
        else:
            if is_locked or _last_change(path) == before:
                return result
    raise StorageError(f"A node kept starting and stopping while {path} was read. Try again.")


def _options(path: Path) -> str:
    """The URI options to read with. `mode=ro` alone would create a missing WAL and its index."""
    path = path.resolve()
    if not Path(f"{path}-wal").exists():
        return _WITHOUT_WAL if path.exists() else "mode=ro"
    if Path(f"{path}-shm").exists():
        return "mode=ro&readonly_shm=1"
    # Without locks SQLite may delete the WAL as it closes, which a read-only folder prevents.
    return "mode=ro" if os.access(path.parent, os.W_OK) else _WITHOUT_INDEX


def _connect(path: Path, options: str) -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)
    if options == _WITHOUT_INDEX:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # This keeps the WAL's index in memory.
    db.execute("PRAGMA temp_store = MEMORY")
    return db


def _last_change(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
