"""Time as it is written into entries and shown to people."""

from datetime import UTC, datetime, timedelta

LATEST_US = 253_402_300_799_000_000  # the end of the year 9999
MAX_LEAD_US = 60_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class HybridClock:
    """Microseconds that follow the wall clock and pass every clock seen, unless it is far ahead."""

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
