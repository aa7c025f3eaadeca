"""Opens the index's SQLite files. A damaged one is rebuilt from the store, never repaired."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshnode.model.errors import StorageError

log = logging.getLogger(__name__)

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
        self._path = path

    def discard_file(self) -> None:
        log.warning("%s", self)
        discard(self._path)


class IndexFile:
    """One connection to an index file, which has a table `meta` of named values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.errors():
            self.db = sqlite3.connect(
                path, timeout=1, isolation_level=None, check_same_thread=False
            )
            self.db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")

    def prepare(self, format_: str, schema: str) -> None:
        """Creates the tables if the file is new. A file of another format counts as damaged."""
        with self.errors():
            if not self.db.execute("SELECT 1 FROM sqlite_master").fetchall():
                self.db.executescript(f"""BEGIN; {schema};
                CREATE TABLE meta (name TEXT PRIMARY KEY ON CONFLICT REPLACE, value) WITHOUT ROWID;
                INSERT INTO meta VALUES ('format', '{format_}'); COMMIT""")
            if self.get_meta("format") != format_:
                raise DamagedError(self.path, "it has another format")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns SQLite's errors into DamagedError, or into StorageError if the file is intact."""
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as fault:
            if getattr(fault, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                remedy = "Check the disk's space, health and permissions."
                raise StorageError(f"{self.path} cannot be used: {fault}. {remedy}") from None
            # SQLite's message is left out, because it can quote a memory's words.
            name = getattr(fault, "sqlite_errorname", "unreadable")
            raise DamagedError(self.path, name) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.errors(), self.db:
            self.db.execute("BEGIN IMMEDIATE")
            yield

    def set_meta(self, name: str, value: object) -> None:
        self.db.execute("INSERT INTO meta VALUES (?, ?)", (name, value))

    def get_meta(self, name: str) -> object:
        rows = self.db.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchall()
        return rows[0][0] if rows else None


def discard(path: Path) -> None:
    for suffix in ("-wal", "-shm", "-journal", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
