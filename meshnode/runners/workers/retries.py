"""Decides when a failed message is retried and when it is given up. It has no clock and no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

MAX_BACKOFF_S = 60.0


def backoff_s(first_s: float, failures: int) -> float:
    return min(first_s * 2.0 ** min(failures - 1, 32), max(MAX_BACKOFF_S, first_s))


@dataclass(frozen=True, slots=True)
class Retry:
    id: str
    failures: int
    at: float


class RetrySchedule:
    def __init__(self, max_attempts: int, first_backoff_s: float) -> None:
        self._max_attempts = max_attempts
        self._first_backoff_s = first_backoff_s
        self.waiting: dict[str, Retry] = {}
        """The failed messages that wait for a retry, by id."""
        self._failures_in_a_row = 0
        self._not_before = 0.0

    def next_at(self) -> float | None:
        soonest = min((each.at for each in self.waiting.values()), default=None)
        return None if soonest is None else max(soonest, self._not_before)

    def ready(self, now: float) -> Retry | None:
        """Of the retries that are due, returns the one with the fewest failures."""
        ready = (each for each in self.waiting.values() if max(each.at, self._not_before) <= now)
        return min(ready, key=lambda each: each.failures, default=None)

    def forget(self, id_: str) -> None:
        self.waiting.pop(id_, None)

    def on_success(self, ids: Sequence[str]) -> None:
        self._failures_in_a_row, self._not_before = 0, 0.0
        for id_ in ids:
            self.forget(id_)

    def on_failure(self, ids: Sequence[str], alone: bool, now: float) -> list[Retry]:
        """Schedules retries. Returns the messages to give up: none unless `alone` in the batch."""
        # Many failures in a row suggest a broken command, so all retries slow down.
        self._not_before = now + self._first_backoff_s * min(self._failures_in_a_row / 4, 5)
        self._failures_in_a_row += 1
        given_up = []
        for id_ in ids:
            failures = self.waiting[id_].failures + 1 if id_ in self.waiting else 1
            self.waiting[id_] = Retry(
                id_, failures, now + backoff_s(self._first_backoff_s, failures)
            )
            if alone and failures >= self._max_attempts:
                given_up.append(self.waiting.pop(id_))
        return given_up
