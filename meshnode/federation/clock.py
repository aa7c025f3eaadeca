"""Real time, for the driver."""

import asyncio
import time
from collections.abc import Callable

_TIMER_GRAIN_S = 0.001  # uvloop rounds delays to this, and would otherwise fire early


class LoopClock:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def monotonic(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    def call_later(self, delay_s: float, callback: Callable[[], None]) -> asyncio.Handle:
        if delay_s <= 0:
            return self._loop.call_soon(callback)
        return self._loop.call_later(delay_s + _TIMER_GRAIN_S, callback)
