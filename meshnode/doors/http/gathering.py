"""Gathers single writes from many connections into rounds, so that they share a batch.

A batch costs every node a signature, a commit and a sync, whatever its size. Clients that each wait
for their answer would otherwise split into groups that take turns, each with a batch of its own.
"""

import asyncio
import time
from dataclasses import dataclass, field

ROUND_WRITES = 64
"""A round waits for this many writes at most. A larger batch would save little more."""
WAIT_S = 0.0003
"""A round waits this long for each other write that it expects."""


@dataclass(slots=True)
class Round:
    unanswered: int = 0
    begun: asyncio.Event = field(default_factory=asyncio.Event)


class Gatherer:
    """A round expects as many writes as were under way when the previous one began.

    So a lone writer never waits, and neither does the first write after a pause.
    """

    def __init__(self) -> None:
        self._previous, self._next = Round(), Round()
        self._expected = 1
        self._expected_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def join(self) -> Round:
        """Wait until the round has `begun`, then write, and call `leave` in any case."""
        joined = self._next
        joined.unanswered += 1
        if joined.unanswered >= self._expected:
            self._begin()
        elif self._timer is None:
            if time.monotonic() > self._expected_until:
                self._begin()
            else:
                self._timer = asyncio.get_running_loop().call_later(self._wait_s, self._begin)
        return joined

    def leave(self, joined: Round) -> None:
        joined.unanswered -= 1
        self._expected_until = time.monotonic() + self._wait_s

    @property
    def _wait_s(self) -> float:
        return (self._expected - 1) * WAIT_S

    def _begin(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._expected = min(self._previous.unanswered + self._next.unanswered, ROUND_WRITES)
        self._expected_until = time.monotonic() + self._wait_s
        self._previous, self._next, self._timer = self._next, Round(), None
        self._previous.begun.set()
