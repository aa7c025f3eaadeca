"""Opens and migrates the SQLite file, runs reads and bulk inserts, and explains its errors."""

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar

from meshnode.model.errors import StorageError
from meshnode.model.names import LogName
from meshnode.record.sqlite.migrations import APPLICATION_ID, MIGRATIONS

T = TypeVar("T")
Row = tuple[Any, ...]
Steps = Mapping[str, Sequence[str]]
"""The features' own migration steps, by name. See `Tables.steps`."""
Suspect = Callable[[LogName, int, int], None]
"""Asks the writer to check a log for damage, from one position to another."""
Reader = Literal["default", "peers", "listings"]
"""The read connections. Each has a thread, so serving peers or a listing delays no other read."""

LOW_BITS = 40
LOW_MASK = (1 << LOW_BITS) - 1
"""A key has an id, such as a log's, in its high bits and a position in its low bits."""

_CHUNK_ROWS = 128

# For speed: without these, sqlite3 searches for an adapter whenever it binds bytes or None.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), lambda _: None)

_COLUMNS = """SELECT CAST(s.name AS BLOB), CAST(c.name AS BLOB), CAST(c.type AS BLOB), c.pk
              FROM sqlite_master s LEFT JOIN pragma_table_info(s.name) c"""
_BAD_SCHEMA = "its tables are not those of its format"
DISK_FULL = "the disk is full. Free some space; the node then recovers by itself."


class Fetch(Protocol):
    """A read-only query."""

    async def __call__(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...


class Queries:
    """The base of a feature's typed reads. A read that fails raises StorageError."""

    reader: ClassVar[Reader] = "default"

    def __init__(self, fetch: Fetch, db: sqlite3.Connection, suspect: Suspect) -> None:
        self._fetch = fetch
        self._db = db
        self._suspect = suspect

    @classmethod
    def on(cls, db: sqlite3.Connection) -> Self:
        """For use outside a running node. Every read then runs on the caller's thread."""

        async def fetch(sql: str, parameters: Sequence[object] = ()) -> list[Row]:
            return look_up(db, sql, parameters)

        return cls(fetch, db, lambda *_: None)

    def _look_up(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Blocks the event loop. Use it for index lookups, which cost less than a thread switch."""
        return look_up(self._db, sql, parameters)


def open_for_writing(path: Path, steps: Steps | None = None) -> sqlite3.Connection:
    os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))
    with explained(path):
        with closing(sqlite3.connect(read_only_uri(path), uri=True)) as probe:
            check_version(probe, path, steps or {})
        return connect(str(path))


def connect(target: str) -> sqlite3.Connection:
    db = sqlite3.connect(
        target, isolation_level=None, check_same_thread=False, cached_statements=256
    )
    try:
        _prepare(db)
    except sqlite3.Error:
        db.close()  # This rolls back a failed migration, and frees its lock.
        raise
    return db


def _prepare(db: sqlite3.Connection) -> None:
    db.executescript("""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA checkpoint_fullfsync = ON;
        PRAGMA secure_delete = ON;
        PRAGMA temp_store = MEMORY;
        PRAGMA busy_timeout = 100;
        PRAGMA wal_autocheckpoint = 4000;
        PRAGMA journal_size_limit = 16777216;
    """)
    for script in MIGRATIONS[_applied(db)[0] :]:
        _run_step(db, script)


def migrate_features(db: sqlite3.Connection, steps: Steps) -> None:
    applied = _applied(db)[1]
    for name, scripts in steps.items():
        for count in range(applied.get(name, 0), len(scripts)):
            note = f"REPLACE INTO meta VALUES ('steps/{name}', {count + 1})"
            _run_step(db, f"{scripts[count]}; {note}")


def _run_step(db: sqlite3.Connection, script: str) -> None:
    """Run a script and increase the format number, so that older releases refuse the store."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    db.executescript(
        f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {APPLICATION_ID};"
        f" PRAGMA user_version = {version + 1}; COMMIT;"
    )


def _applied(db: sqlite3.Connection) -> tuple[int, dict[str, int]]:
    """How many of `MIGRATIONS` the store has had, and how many of each feature's steps."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    sql = "SELECT substr(name, 7), CAST(value AS INTEGER) FROM meta WHERE name GLOB 'steps/*'"
    try:
        by_feature = dict(db.execute(sql))
    except sqlite3.Error as fault:
        if _code_of(fault) != sqlite3.SQLITE_ERROR:
            raise
        by_feature = {}  # The table is not there, as in a new store.
    return version - sum(by_feature.values()), by_feature


def truncate_wal(db: sqlite3.Connection) -> bool:
    """Drop the old pages, with any erased text, from the WAL. False if a reader prevents it."""
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.Error:
        return False


def compact(db: sqlite3.Connection) -> None:
    """Write the file anew, without the stray copies that SQLite leaves when it moves a row."""
    db.execute("PRAGMA temp_store = FILE")
    db.execute("VACUUM")
    truncate_wal(db)


def renew_epoch(db: sqlite3.Connection) -> None:
    """Makes every cursor invalid. This is needed when a view's rows may be numbered differently."""
    db.execute("REPLACE INTO meta VALUES ('epoch', ?)", (os.urandom(8),))


def trust_epoch(db: sqlite3.Connection, *, replace: bool) -> None:
    """Saves the current epoch. Once the epoch differs from the saved one, `is_restored` is true."""
    verb = "REPLACE" if replace else "INSERT OR IGNORE"
    db.execute(f"{verb} INTO meta SELECT 'trusted_epoch', value FROM meta WHERE name = 'epoch'")


def is_restored(db: sqlite3.Connection) -> bool:
    """Whether the store comes from a backup, and has not caught up since."""
    sql = """SELECT 1 FROM meta a, meta b
             WHERE a.name = 'epoch' AND b.name = 'trusted_epoch' AND a.value != b.value"""
    return db.execute(sql).fetchone() is not None


def write_note(db: sqlite3.Connection, name: str, content: bytes) -> None:
    """Store a value in `meta` with a checksum, so that damage to it is noticed."""
    db.execute("REPLACE INTO meta VALUES (?, ?)", (name, sha256(content).digest() + content))


def read_note(db: sqlite3.Connection, name: str) -> bytes | None:
    """What `write_note` has stored, or None if it is missing or damaged."""
    for (value,) in look_up(db, "SELECT CAST(value AS BLOB) FROM meta WHERE name = ?", (name,)):
        if value and sha256(value[32:]).digest() == value[:32]:
            return bytes(value[32:])
    return None


def read_only_uri(path: Path) -> str:
    return f"{path.as_uri()}?mode=ro"


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns SQLite's errors into a StorageError that names the file and a remedy."""
    try:
        yield
    except sqlite3.Error as fault:
        raise StorageError(f"{path} cannot be used: {explain(fault)}") from None
    except UnicodeDecodeError:  # SQLite's own message quotes the damaged bytes.
        raise StorageError(f"{path} cannot be used: {_damaged(_BAD_SCHEMA)}") from None


def look_up(db: sqlite3.Connection, sql: str, parameters: Sequence[object]) -> list[Row]:
    """Fetch all rows on the caller's own thread. A failure raises StorageError."""
    try:
        return db.execute(sql, parameters).fetchall()
    except sqlite3.Error as fault:
        raise read_failed(fault) from None


def read_failed(fault: sqlite3.Error) -> StorageError:
    return StorageError(f"A read failed: {explain(fault)}")


def explain(fault: sqlite3.Error) -> str:
    match _code_of(fault):
        case sqlite3.SQLITE_FULL:
            return DISK_FULL
        case sqlite3.SQLITE_ERROR | sqlite3.SQLITE_MISUSE | sqlite3.SQLITE_RANGE:
            return (
                f"SQLite {sqlite3.sqlite_version} rejects one of meshnode's statements: {fault}."
                " Run `meshnode verify`. If it finds nothing, report this as a bug in meshnode."
            )
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return _damaged(str(fault))
    return f"SQLite reports: {fault}. Check the disk's space, health and permissions."


def may_lack_room(fault: BaseException | None) -> bool:
    """Whether the disk may be full. SQLite gives IOERR for a quota or no room for a WAL index."""
    if isinstance(fault, OSError):
        return fault.errno in (errno.ENOSPC, errno.EDQUOT)
    return _code_of(fault) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _code_of(fault: BaseException | None) -> int:
    """SQLite's primary error code. A ProgrammingError from Python counts as SQLITE_MISUSE."""
    default = sqlite3.SQLITE_MISUSE if isinstance(fault, sqlite3.ProgrammingError) else 0
    return getattr(fault, "sqlite_errorcode", default) & 0xFF


def _damaged(how: str) -> str:
    return (
        f"the store is damaged ({how}). Stop the node and move store.db and store.db-wal"
        " away; at its next start it fetches everything that its peers hold."
    )


def latest_format(steps: Steps) -> int:
    return len(MIGRATIONS) + sum(map(len, steps.values()))


def check_version(db: sqlite3.Connection, path: Path, steps: Steps) -> dict[str, int]:
    """Raises unless this release can use the store. Returns how many steps each feature has had."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    if application != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise StorageError(f"{path} belongs to another program. Move it away, or use another home.")
    core, by_feature = _applied(db)
    if core > len(MIGRATIONS) or any(n > len(steps.get(k, ())) for k, n in by_feature.items()):
        raise StorageError(
            f"{path} has format {core + sum(by_feature.values())}, and this meshnode reads up to"
            f" {latest_format(steps)}. Upgrade meshnode. The store was not changed."
        )
    scripts = (script for k, each in steps.items() for script in each[: by_feature.get(k, 0)])
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(";".join((*MIGRATIONS[:core], *scripts)))
        if not set(model.execute(_COLUMNS)) <= set(db.execute(_COLUMNS)):
            raise StorageError(f"{path} cannot be used: {_damaged(_BAD_SCHEMA)}")
    return by_feature


def insert(db: sqlite3.Connection, into: str, rows: Sequence[Row]) -> None:
    """Insert many rows in few statements. `executemany` would release the GIL for each row."""
    start = 0
    while start < len(rows):
        count = min(_CHUNK_ROWS, 1 << (len(rows) - start).bit_length() - 1)
        values = list(chain.from_iterable(rows[start : start + count]))
        db.execute(_insert_sql(into, len(rows[0]), count), values)
        start += count


@lru_cache(maxsize=256)
def _insert_sql(into: str, columns: int, rows: int) -> str:
    return f"INSERT INTO {into} VALUES " + ",".join([f"({_marks(columns)})"] * rows)


def in_lists(values: Sequence[T]) -> Iterator[tuple[str, list[T]]]:
    """Placeholders and values for `IN (...)`, padded so that few distinct statements arise."""
    for start in range(0, len(values), 4 * _CHUNK_ROWS):
        chunk = list(values[start : start + 4 * _CHUNK_ROWS])
        size = 1 << (len(chunk) - 1).bit_length()
        yield _marks(size), chunk + chunk[-1:] * (size - len(chunk))


def _marks(count: int) -> str:
    return ",".join("?" * count)


def key_range(id_: int) -> tuple[int, int]:
    return id_ << LOW_BITS, id_ << LOW_BITS | LOW_MASK
