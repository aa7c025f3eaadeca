"""Opens the index's SQLite files. A damaged one is rebuilt from the store, never repaired."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshnode.model.errors import StorageError

WORDS = "words.db"
VECTORS = "vectors.db"

_NOT_DAMAGE = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_NOMEM),
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_INTERRUPT),
)


class DamagedError(Exception):
    """The file must be deleted and rebuilt."""

    def __init__(self, path: Path, how: object) -> None:
        super().__init__(f"{path} is made anew from the store: {how}")
        self.path = path


@contextmanager
def classify_errors(path: Path) -> Iterator[None]:
    """Turns SQLite's errors into DamagedError, or into StorageError if the cause may pass."""
    try:
        yield
    except sqlite3.Error as fault:
        if getattr(fault, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
            raise StorageError(
                f"{path} cannot be used: {fault}. Check the disk's space, health and permissions."
            ) from None
        # SQLite's message is left out, because it can quote a memory's words.
        raise DamagedError(path, getattr(fault, "sqlite_errorname", "unreadable")) from None
    except UnicodeDecodeError:
        raise DamagedError(path, "unreadable") from None


def connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=1.0, isolation_level=None, check_same_thread=False)
    db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
    return db


def open_or_create(path: Path, format_: str, schema: str) -> sqlite3.Connection:
    """A file of another format counts as damaged."""
    with classify_errors(path):
        db = connect(path)
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            db.executescript(f"""
                BEGIN; {schema};
                CREATE TABLE meta (name TEXT PRIMARY KEY ON CONFLICT REPLACE, value) WITHOUT ROWID;
                INSERT INTO meta VALUES ('format', '{format_}'); COMMIT""")
        if get_meta(db, "format") != format_:
            raise DamagedError(path, "it has another format")
    return db


@contextmanager
def transaction(db: sqlite3.Connection, path: Path) -> Iterator[None]:
    with classify_errors(path), db:
        db.execute("BEGIN IMMEDIATE")
        yield


def set_meta(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("INSERT INTO meta VALUES (?, ?)", (name, value))


def get_meta(db: sqlite3.Connection, name: str) -> object:
    rows = db.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchall()
    return rows[0][0] if rows else None


def discard(path: Path) -> None:
    for suffix in ("-wal", "-shm", "-journal", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
