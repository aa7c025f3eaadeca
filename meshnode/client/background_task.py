"""Background work of the asyncio client. The blocking one has `background_thread.py`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress


class AsyncBackground:
    """Runs `work`, which returns when nothing is left to do, in a task that lives only so long."""

    def __init__(self, work: Callable[[], Awaitable[None]], patience_s: float) -> None:
        self._work = work
        self._patience_s = patience_s
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def wait(self) -> None:
        """Waits for the work to end, for `patience_s` at most."""
        if self._task and not self._task.done():
            await asyncio.wait([self._task], timeout=self._patience_s)

    async def cancel(self) -> None:
        """Ends a call in progress. The caller must have left `work` with nothing more to do."""
        if self._task and self._task.cancel():
            await self.wait()

    async def _run(self) -> None:
        try:
            await self._work()
        except asyncio.CancelledError:
            # As `asyncio.run` ends, it cancels every task and waits for it. Use that to finish.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience_s):
                    await self._work()
            raise
