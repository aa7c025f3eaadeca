"""Keeps a wall clock that has jumped ahead by mistake from erasing anything early.

Reads follow the wall clock as it is. Erasing does not, because a clock that jumps ahead looks like
a host that was off for that long. So the store notes the clock's readings, believes small steps
between them, and believes a jump only once it has gone uncorrected for some time.

Two records are kept. The one for retention believes gaps as long as a laptop's nights and weekends,
which at worst erase acked mail a little early. The one for expiry protects data that may still be
in use, and is stricter.
"""

import sqlite3
import struct
from collections.abc import Iterable
from statistics import median_low
from typing import NamedTuple

UNSET_BEFORE_MS = 1_735_689_600_000
"""The start of 2025. An earlier reading comes from a clock that has not been set."""

_MINUTE_MS = 60_000
_WEEK_MS = 7 * 24 * 60 * _MINUTE_MS
_SAVE_MS = 60 * _MINUTE_MS

_RETENTION, _EXPIRY = "clock/retention", "clock/expiry"
_FORMAT = struct.Struct("<4q?")
_RESTAMPED_ROWS = 10_000


class _Rules(NamedTuple):
    step_ms: int
    """The clock may move this far between two readings, and is believed."""
    least_wait_ms: int
    most_wait_ms: int
    """A jump is believed after a wait as long as the jump itself, but within these bounds."""


_EXPIRY_RULES = _Rules(10 * _MINUTE_MS, 0, _WEEK_MS)


class _Record(NamedTuple):
    read_ms: int
    """The last reading."""
    doubted_ms: int = 0
    """The sum of the jumps that are not believed yet. It is negative if they went back."""
    waiting_ms: int = 0
    """The part of that sum which will be believed when the current wait is over."""
    waited_ms: int = 0
    is_new: bool = False
    """The first reading has nothing to be compared with, so it must wait like a jump."""

    @property
    def believed_ms(self) -> int:
        return self.read_ms - self.doubted_ms

    def after(self, now_ms: int, rules: _Rules) -> "_Record":
        gap_ms = now_ms - self.read_ms
        wait_ms = max(rules.least_wait_ms, min(abs(self.waiting_ms), rules.most_wait_ms))
        doubted_ms, waited_ms = self.doubted_ms, self.waited_ms + gap_ms
        if abs(gap_ms) > rules.step_ms:
            doubted_ms += gap_ms
            # A later jump counts in part, so that a host that is rarely on ends its wait too.
            waited_ms = self.waited_ms + min(max(gap_ms, 0), max(rules.step_ms, wait_ms // 4))
        if abs(doubted_ms) <= rules.step_ms or (self.is_new and doubted_ms < 0):
            doubted_ms = 0
        waiting_ms = median_low((0, self.waiting_ms, doubted_ms))
        if waited_ms < wait_ms and (waiting_ms or self.is_new):
            return _Record(now_ms, doubted_ms, waiting_ms, waited_ms, self.is_new)
        return _Record(now_ms, doubted_ms - waiting_ms, doubted_ms - waiting_ms)


def note_time(
    db: sqlite3.Connection,
    now_ms: int,
    retention_ms: int | None,
    timestamps: Iterable[tuple[str, str, str]] = (),
) -> int | None:
    """Note a reading. Call it at least once a minute, and twice in each retention time.

    Returns the age, by `now_ms`, at which things may be erased. None means that nothing may be.
    """
    if now_ms < UNSET_BEFORE_MS:  # Otherwise each boot with an unset clock would restart the wait.
        return None
    _advance(db, _EXPIRY, now_ms, _EXPIRY_RULES)
    if retention_ms is None:
        db.execute("DELETE FROM meta WHERE name = ?", (_RETENTION,))
        return None
    step_ms = max(retention_ms // 4, min(retention_ms, 2 * _MINUTE_MS))
    record = _advance(db, _RETENTION, now_ms, _Rules(step_ms, retention_ms, retention_ms))
    if record.is_new:
        return None
    # Without this, what a clock that was ahead has stamped would be kept until that date came.
    for table, column, condition in timestamps:
        sql = f"""UPDATE {table} SET {column} = ?1 WHERE rowid IN (SELECT rowid FROM {table}
                  WHERE {condition} AND {column} > ?1 + ?2 LIMIT {_RESTAMPED_ROWS})"""
        db.execute(sql, (max(now_ms, record.believed_ms), step_ms))
    return retention_ms + max(record.doubted_ms, 0)


def surely_past(db: sqlite3.Connection, time_ms: int) -> int:
    """This time, or the latest one before it that is believed to have come."""
    record = _load(db, _EXPIRY)
    if record is None:
        return time_ms
    return min(time_ms, record.believed_ms + (0 if record.doubted_ms else _EXPIRY_RULES.step_ms))


def stamp(db: sqlite3.Connection, now_ms: int) -> int:
    """The time to count retention or a ttl from. A clock that is far behind shortens neither."""
    record = _load(db, _RETENTION)
    if record is None:
        return now_ms
    since_ms = now_ms - record.read_ms
    is_still_behind = record.doubted_ms < 0 <= since_ms <= 2 * _SAVE_MS
    return max(now_ms, record.believed_ms + (since_ms if is_still_behind else 0))


def _advance(db: sqlite3.Connection, name: str, now_ms: int, rules: _Rules) -> _Record:
    """A reading soon after the saved one is not saved, so that an idle node rarely writes."""
    saved = _load(db, name)
    record = saved.after(now_ms, rules) if saved else _Record(now_ms, is_new=True)
    if not saved or not 0 <= now_ms - saved.read_ms < min(rules.step_ms // 2, _SAVE_MS):
        db.execute("REPLACE INTO meta VALUES (?, ?)", (name, _FORMAT.pack(*record)))
    return record


def _load(db: sqlite3.Connection, name: str) -> _Record | None:
    row = db.execute("SELECT CAST(value AS BLOB) FROM meta WHERE name = ?", (name,)).fetchone()
    return _Record(*_FORMAT.unpack(row[0])) if row and len(row[0]) == _FORMAT.size else None
