"""Keeps a wall clock that has jumped ahead by mistake from erasing anything early.

Reads use the wall clock as it is. Erasing cannot be undone, so it uses the *believed* time: the
wall clock minus its recent jumps. A jump is a large gap between two readings of the clock. It may
be a mistake or the time that the host was off, so it is *doubted* until it has lasted a while.

Retention and expiry each have their own believed time. Retention believes a gap as long as a
laptop's weekend at once, since at worst acked mail is erased a little early. Expiry erases data
that may still be in use, so it is stricter.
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
_SAVE_EVERY_MS = 60 * _MINUTE_MS

_RETENTION, _EXPIRY = "clock/retention", "clock/expiry"
_FORMAT = struct.Struct("<4q?")
_RESTAMPED_ROWS = 10_000


class _Rules(NamedTuple):
    step_ms: int
    """The largest gap between two readings that is believed at once. A larger one is a jump."""
    min_wait_ms: int
    max_wait_ms: int
    """A jump is believed after a wait as long as the jump itself, but within these bounds."""


_EXPIRY_RULES = _Rules(10 * _MINUTE_MS, 0, _WEEK_MS)


class _ClockState(NamedTuple):
    read_ms: int
    """What the wall clock showed at the last reading."""
    doubted_ms: int = 0
    """The sum of the jumps that are not believed yet. A backward jump counts as negative."""
    waiting_ms: int = 0
    """The part of `doubted_ms` that the current wait is for. Later jumps get the next wait."""
    waited_ms: int = 0
    is_new: bool = False
    """True during the first wait: the first reading cannot be checked, so it waits like a jump."""

    @property
    def believed_ms(self) -> int:
        return self.read_ms - self.doubted_ms

    def after_reading(self, now_ms: int, rules: _Rules) -> "_ClockState":
        gap_ms = now_ms - self.read_ms
        wait_ms = max(rules.min_wait_ms, min(abs(self.waiting_ms), rules.max_wait_ms))
        doubted_ms, waited_ms = self.doubted_ms, self.waited_ms + gap_ms
        if abs(gap_ms) > rules.step_ms:
            doubted_ms += gap_ms
            # Part of a jump counts as waiting, so that the wait ends on a host that is rarely on.
            waited_ms = self.waited_ms + min(max(gap_ms, 0), max(rules.step_ms, wait_ms // 4))
        if abs(doubted_ms) <= rules.step_ms or (self.is_new and doubted_ms < 0):
            doubted_ms = 0
        waiting_ms = median_low((0, self.waiting_ms, doubted_ms))  # Clamp between 0 and doubted_ms.
        if waited_ms < wait_ms and (waiting_ms or self.is_new):
            return _ClockState(now_ms, doubted_ms, waiting_ms, waited_ms, self.is_new)
        return _ClockState(now_ms, doubted_ms - waiting_ms, doubted_ms - waiting_ms)


def note_time(
    db: sqlite3.Connection,
    now_ms: int,
    retention_ms: int | None,
    timestamps: Iterable[tuple[str, str, str]] = (),
) -> int | None:
    """Note a reading of the clock. Call it at least once a minute, and twice per retention time.

    Returns how long before `now_ms` a timestamp must lie for retention to erase its row, or None if
    retention must erase nothing. For `timestamps`, see `Tables.timestamps`.
    """
    if now_ms < UNSET_BEFORE_MS:  # Otherwise each boot with an unset clock would restart the wait.
        return None
    _advance(db, _EXPIRY, now_ms, _EXPIRY_RULES)
    if retention_ms is None:
        db.execute("DELETE FROM meta WHERE name = ?", (_RETENTION,))
        return None
    step_ms = max(retention_ms // 4, min(retention_ms, 2 * _MINUTE_MS))
    state = _advance(db, _RETENTION, now_ms, _Rules(step_ms, retention_ms, retention_ms))
    if state.is_new:
        return None
    # Reset timestamps that lie in the future. Otherwise their rows would stay until that date.
    for table, column, condition in timestamps:
        sql = f"""UPDATE {table} SET {column} = ?1 WHERE rowid IN (SELECT rowid FROM {table}
                  WHERE {condition} AND {column} > ?1 + ?2 LIMIT {_RESTAMPED_ROWS})"""
        db.execute(sql, (max(now_ms, state.believed_ms), step_ms))
    return retention_ms + max(state.doubted_ms, 0)


def surely_past(db: sqlite3.Connection, time_ms: int) -> int:
    """`time_ms`, capped at the latest time that is believed to have come. Use it for expiry."""
    state = _load(db, _EXPIRY)
    if state is None:
        return time_ms
    return min(time_ms, state.believed_ms + (0 if state.doubted_ms else _EXPIRY_RULES.step_ms))


def stamp(db: sqlite3.Connection, now_ms: int) -> int:
    """The time to count retention or a ttl from. If the clock jumped back, the believed time."""
    state = _load(db, _RETENTION)
    if state is None:
        return now_ms
    since_ms = now_ms - state.read_ms
    is_still_behind = state.doubted_ms < 0 <= since_ms <= 2 * _SAVE_EVERY_MS
    return max(now_ms, state.believed_ms + (since_ms if is_still_behind else 0))


def _advance(db: sqlite3.Connection, name: str, now_ms: int, rules: _Rules) -> _ClockState:
    """The state after this reading. Not every reading is saved, so an idle node rarely writes."""
    saved = _load(db, name)
    state = saved.after_reading(now_ms, rules) if saved else _ClockState(now_ms, is_new=True)
    if not saved or not 0 <= now_ms - saved.read_ms < min(rules.step_ms // 2, _SAVE_EVERY_MS):
        db.execute("REPLACE INTO meta VALUES (?, ?)", (name, _FORMAT.pack(*state)))
    return state


def _load(db: sqlite3.Connection, name: str) -> _ClockState | None:
    row = db.execute("SELECT CAST(value AS BLOB) FROM meta WHERE name = ?", (name,)).fetchone()
    return _ClockState(*_FORMAT.unpack(row[0])) if row and len(row[0]) == _FORMAT.size else None
