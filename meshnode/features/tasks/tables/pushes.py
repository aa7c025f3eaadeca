"""The receivers of each task's pushes, and what has become of the pushes that wait for them."""

import sqlite3
from dataclasses import astuple, dataclass, field

from meshnode.record.sqlite.version import delete_returning

RECEIVERS = 8  # of one task

RECEIVER = "name, url, token, scheme, credentials, api_key"


@dataclass(frozen=True, slots=True)
class Receiver:
    """A push config."""

    name: str
    url: str = field(repr=False)
    token: str = field(repr=False)
    scheme: str
    credentials: str = field(repr=False)
    api_key: str = field(compare=False)
    """The id of the key that last gave this config, which lasts no longer than that key."""


def keys_of(db: sqlite3.Connection, task: str) -> list[int]:
    return [key for (key,) in db.execute("SELECT key FROM receivers WHERE task = ?", (task,))]


def has_room(db: sqlite3.Connection, task: str, receiver: Receiver) -> bool:
    sql = "SELECT count(*) FROM receivers WHERE task = ? AND name != ?"
    return bool(db.execute(sql, (task, receiver.name)).fetchone()[0] < RECEIVERS)


def put_receiver(db: sqlite3.Connection, task: str, receiver: Receiver) -> int | None:
    """Replaces one of that name, under a new key. None if it is there already, and in order."""
    where = "WHERE task = ? AND name = ? AND lost_ms IS NULL"
    found = db.execute(f"SELECT {RECEIVER} FROM receivers {where}", (task, receiver.name))
    if (row := found.fetchone()) and Receiver(*row) == receiver:
        sql = f"UPDATE receivers SET api_key = ? {where}"
        db.execute(sql, (receiver.api_key, task, receiver.name))
        return None
    drop_receiver(db, task, receiver.name)
    sql = f"INSERT INTO receivers (task, {RECEIVER}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    return db.execute(sql, (task, *astuple(receiver))).lastrowid


def drop_receiver(db: sqlite3.Connection, task: str, name: str) -> None:
    keys = delete_returning(db, "key", "receivers WHERE task = ? AND name = ?", (task, name))
    db.executemany("DELETE FROM pushes WHERE receiver = ?", zip(keys))


def note_delivered(db: sqlite3.Connection, key: int, place: int) -> None:
    db.execute("DELETE FROM pushes WHERE place = ?", (place,))
    db.execute("UPDATE receivers SET failures = 0 WHERE key = ?", (key,))


def note_failed(db: sqlite3.Connection, key: int) -> None:
    db.execute("UPDATE receivers SET failures = failures + 1 WHERE key = ?", (key,))


def note_lost(db: sqlite3.Connection, key: int, place: int, cause: str, now_ms: int) -> None:
    db.execute("DELETE FROM pushes WHERE place = ?", (place,))
    db.execute("UPDATE receivers SET lost_ms = ?, cause = ? WHERE key = ?", (now_ms, cause, key))
