"""Simulated time, the one source of chance, and the trace of what happened."""

import heapq
import random
from collections import Counter
from itertools import count

START_WALL_S = 1_800_000_000.0
_STEP_S = 1e-6  # every event takes time, as a real timer never fires in the instant it is set


class Event:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class World:
    def __init__(self, seed, tracing=True):
        self.random = random.Random(seed)
        self.now = 0.0
        self.tracing = tracing
        self.trace = []
        self.effects = Counter()
        """How often each fault made a difference."""
        self._queue = []
        self._order = count()

    def note(self, who, what):
        if self.tracing:
            self.trace.append(f"{self.now:11.6f} {who:6} {what}")

    def at(self, time, callback):
        event = Event(callback)
        heapq.heappush(self._queue, (time, next(self._order), event))
        return event

    def later(self, delay_s, callback):
        return self.at(self.now + max(delay_s, 0) + _STEP_S, callback)

    def run(self, duration_s, until=lambda: False):
        """Whether `until` came true in that time."""
        end = self.now + duration_s
        while not until():
            if not self._queue or self._queue[0][0] > end:
                self.now = end
                return False
            self.now, _, event = heapq.heappop(self._queue)
            if event.callback:
                event.callback()
        return True


class ProcessClock:
    """The clock of one process. Its timers die with it."""

    def __init__(self, world, skew_s):
        self._world = world
        self._born_at = world.now - 100.0
        self._skew_s = skew_s
        self.alive = True

    def monotonic(self):
        return self._world.now - self._born_at

    def wall(self):
        return START_WALL_S + self._world.now + self._skew_s()

    def call_later(self, delay_s, callback):
        return self._world.later(delay_s, lambda: self.alive and callback())
