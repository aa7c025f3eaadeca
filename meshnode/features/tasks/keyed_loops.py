"""Runs one coroutine for each unfinished task or webhook, which sleeps until it is signalled."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import TypeVar

from meshnode.model.concurrency import Tasks, report, wait_at_most
from meshnode.model.errors import MeshnodeError, StaleError

K = TypeVar("K", bound=Hashable)

RETRY_S = 1.0
"""The pause before a loop starts again after an error, such as a full disk."""


class Signal:
    """Wakes one loop. A signal that comes while the loop is busy ends its next wait at once."""

    def __init__(self, topics: dict[Hashable, set["Signal"]]) -> None:
        self._all_topics = topics
        self._topics: set[Hashable] = set()
        self.event = asyncio.Event()

    def subscribe(self, topic: Hashable) -> None:
        self._topics.add(topic)
        self._all_topics.setdefault(topic, set()).add(self)

    async def wait(self, timeout_s: float | None = None) -> None:
        await wait_at_most(timeout_s, self.event.wait())
        self.event.clear()

    def close(self) -> None:
        for topic in self._topics:
            self._all_topics[topic].remove(self)
            if not self._all_topics[topic]:
                del self._all_topics[topic]


Loop = Callable[[K, Signal], Awaitable[None]]
"""A loop must take its state from the store, since it is called again after any error."""


class KeyedLoops:
    def __init__(self) -> None:
        self._signals: dict[Hashable, Signal] = {}
        self._topics: dict[Hashable, set[Signal]] = {}
        self._tasks: Tasks | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with Tasks() as self._tasks:
            try:
                yield
            finally:
                self._tasks = None

    def __bool__(self) -> bool:
        return bool(self._signals)

    def start_or_signal(self, loop: Loop[K], key: K) -> None:
        """Does nothing outside `running`. The node's next start takes the work up."""
        if signal := self._signals.get((loop, key)):
            signal.event.set()
        elif self._tasks:
            signal = self._signals[loop, key] = Signal(self._topics)
            self._tasks.spawn(self._run(loop, key, signal))

    def has_subscriber(self, topic: Hashable) -> bool:
        return topic in self._topics

    def publish(self, topic: Hashable) -> None:
        for signal in self._topics.get(topic, ()):
            signal.event.set()

    async def _run(self, loop: Loop[K], key: K, signal: Signal) -> None:
        try:
            while True:
                signal.event.clear()
                try:
                    await loop(key, signal)
                    if not signal.event.is_set():
                        return
                except StaleError:
                    pass
                except MeshnodeError:
                    await asyncio.sleep(RETRY_S)
                except Exception as fault:
                    report("the loop of an A2A task or push", fault)
                    await asyncio.sleep(RETRY_S)
        finally:
            del self._signals[loop, key]
            signal.close()
