"""Points in time and lengths of time: the timestamps of entries, and the forms that people use."""

import re
from datetime import UTC, datetime, timedelta

from meshnode.model.errors import InvalidError, excerpt

LATEST_US = 253_402_300_799_000_000  # the end of the year 9999
MAX_LEAD_US = 60_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_S = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_PART = re.compile(rf"({_NUMBER})(ms|[wdhms])")


class HybridClock:
    """A hybrid logical clock, in microseconds.

    It follows the wall clock and exceeds every value that it has observed, but never leads the
    wall clock by more than `MAX_LEAD_US`.
    """

    def __init__(self) -> None:
        self._last = 0

    def next(self, wall_us: int) -> int:
        following = self._last + 1
        self._last = following if 0 < following - wall_us <= MAX_LEAD_US else wall_us
        return self._last

    def observe(self, clock: int, wall_us: int) -> None:
        is_stale = self._last > wall_us + MAX_LEAD_US  # the wall clock has been set back
        if (is_stale or self._last < clock) and clock < wall_us + MAX_LEAD_US // 2:
            self._last = clock


def to_datetime(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(time_us, LATEST_US))


def to_iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_ms(time_ms: int) -> str:
    return to_iso(to_datetime(time_ms * 1000))


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `1.5s`, `15m` or `1h30m`."""
    word = "".join(text.lower().split())
    if re.fullmatch(_NUMBER, word):
        return float(word)
    parts = _PART.findall(word[:200])
    if not parts or "".join(map("".join, parts)) != word:
        raise InvalidError(
            f"{excerpt(text)} is not a length of time. Use seconds, or a number with ms, s, m, h,"
            " d or w, such as 15m."
        )
    return sum(float(number) * _UNITS_S[unit] for number, unit in parts)


def rough_duration(seconds: float) -> str:
    """The duration rounded to a single unit, such as `3h`."""
    for unit in "dhm":
        if seconds >= 2 * _UNITS_S[unit] or (seconds and seconds % _UNITS_S[unit] == 0):
            return f"{seconds / _UNITS_S[unit]:.0f}{unit}"
    return f"{seconds:.0f}s"


def exact_duration(seconds: float) -> str:
    """Text that `parse_duration` reads back as exactly this duration."""
    unit = next((unit for unit in "dhm" if seconds % _UNITS_S[unit] == 0), "s")
    return f"{seconds / _UNITS_S[unit]:.12g}{unit}"
