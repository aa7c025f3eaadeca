"""One coroutine for each thing that is unfinished, which sleeps until something rings for it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Generic, Self, TypeVar

from meshnode.model.concurrency import Tasks, report
from meshnode.model.errors import MeshnodeError, StaleError

K = TypeVar("K", bound=Hashable)

TROUBLE_S = 1.0
"""After a full disk, say."""


class Bell:
    """It keeps a ring that comes while its follower is busy."""

    def __init__(self, topics: dict[Hashable, set["Bell"]]) -> None:
        self._all_topics = topics
        self._topics: set[Hashable] = set()
        self.rung = asyncio.Event()

    def heed(self, topic: Hashable) -> None:
        self._topics.add(topic)
        self._all_topics.setdefault(topic, set()).add(self)

    async def wait(self, timeout_s: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self.rung.wait()
        self.rung.clear()

    def close(self) -> None:
        for topic in self._topics:
            self._all_topics[topic].remove(self)
            if not self._all_topics[topic]:
                del self._all_topics[topic]


class Followers(Generic[K]):
    def __init__(self, follow: Callable[[K, Bell], Awaitable[None]]) -> None:
        """`follow` starts from what the store has, since it is called anew after any error."""
        self._follow = follow
        self._bells: dict[K, Bell] = {}
        self._topics: dict[Hashable, set[Bell]] = {}
        self._tasks: Tasks | None = None

    async def __aenter__(self) -> Self:
        self._tasks = Tasks()
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks, self._tasks = self._tasks, None
        if tasks:
            await tasks.__aexit__()

    def __bool__(self) -> bool:
        return bool(self._bells)

    def attend(self, key: K) -> None:
        """Rings for its follower, or starts one. After a stop, it is left for the next start."""
        if bell := self._bells.get(key):
            bell.rung.set()
        elif self._tasks:
            bell = self._bells[key] = Bell(self._topics)
            self._tasks.spawn(self._run(key, bell))

    def is_heeded(self, topic: Hashable) -> bool:
        return topic in self._topics

    def ring(self, topic: Hashable) -> None:
        for bell in self._topics.get(topic, ()):
            bell.rung.set()

    async def _run(self, key: K, bell: Bell) -> None:
        try:
            while True:
                bell.rung.clear()
                try:
                    await self._follow(key, bell)
                    if not bell.rung.is_set():
                        return
                except StaleError:
                    pass
                except MeshnodeError:
                    await asyncio.sleep(TROUBLE_S)
                except Exception as fault:
                    report("the follower of an A2A task or push", fault)
                    await asyncio.sleep(TROUBLE_S)
        finally:
            del self._bells[key]
            bell.close()
