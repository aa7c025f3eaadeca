"""An owner for background tasks."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from meshnode.model.faults import report

Spawn = Callable[[Coroutine[Any, Any, None]], object]


class Tasks:
    """Cancels its tasks on exit. Unlike a TaskGroup, it reports a failure and goes on."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._running:
            self.cancel()
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (fault := task.exception()):
            report("a background task", fault)


async def until(condition: Callable[[], object], timeout_s: float) -> bool:
    """Poll briefly for something that has no event of its own."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout_s
    while not condition():
        if loop.time() >= deadline:
            return False
        await asyncio.sleep(0.005)
    return True
