"""Background tasks and callbacks whose unexpected exceptions stop no other part of the node.

Such an exception is called a fault. It is passed to the event loop's exception handler, where a
node has installed `Faults` to count it, log it and raise an alert.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ParamSpec, Self, TypeVar

from meshnode.model.errors import OutcomeUnknownError, StorageError
from meshnode.model.text import counted

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Spawn = Callable[[Coroutine[Any, Any, None]], object]

ALERT_S = 600.0
"""An alert ends this long after its error last happened."""
LOG_S = 60.0
"""An error that repeats is logged at most this often."""
RESTART_S = 1.0


def report(part: str, fault: BaseException) -> None:
    """Passes the fault to the loop's handler. Without a loop, as in the simulator, raises it."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise fault from fault.__cause__
    loop.call_exception_handler({"message": f"{part} failed", "exception": fault, "part": part})


def call_each(watchers: Iterable[Callable[P, object]], *args: P.args, **kwargs: P.kwargs) -> None:
    """Calls each watcher, even if an earlier one raises."""
    for watcher in watchers:
        try:
            watcher(*args, **kwargs)
        except Exception as fault:
            report(_name_of(watcher), fault)


async def keep_running(
    work: Callable[P, Awaitable[None]], *args: P.args, **kwargs: P.kwargs
) -> None:
    """Runs the work until it returns, and starts it again after each exception."""
    while True:
        try:
            return await work(*args, **kwargs)
        except Exception as fault:
            report(_name_of(work), fault)
        await asyncio.sleep(RESTART_S)


async def repeat(period_s: float, function: Callable[[], Awaitable[None] | None]) -> None:
    """Calls the function after a second, and then once in each period, even after it fails."""
    await asyncio.sleep(min(period_s, RESTART_S))
    while True:
        try:
            if pending := function():
                await pending
        except (StorageError, OutcomeUnknownError):
            pass  # the store has its own alert
        except Exception as fault:
            report(_name_of(function), fault)
        await asyncio.sleep(period_s)


@dataclass(slots=True)
class _Recurring:
    """The exceptions of one type that were raised at one line."""

    summary: str
    count: int = 0
    last_at: float = 0.0
    logged_at: float = 0.0


class Faults:
    """Counts and logs the faults, and has an alert for each recent one."""

    def __init__(self) -> None:
        self.count = 0
        self._known: dict[object, _Recurring] = {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Installs the loop's exception handler, which also gets failures of timer callbacks."""
        loop = asyncio.get_running_loop()
        earlier = loop.get_exception_handler()
        loop.set_exception_handler(self._on_exception)
        try:
            yield
        finally:
            loop.set_exception_handler(earlier)

    def alerts(self, remedy: str) -> list[str]:
        since = time.monotonic() - ALERT_S
        return [
            f"An internal error happened {counted(each.count, 'time')}: {each.summary}. {remedy}"
            for each in self._known.values()
            if each.last_at > since
        ]

    def _on_exception(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        fault = context.get("exception")
        if fault is None or "future" in context:  # a future whose exception nobody retrieved
            loop.default_exception_handler(context)
            return
        lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(fault.__traceback__)]
        summary = f"{context.get('part', 'a callback')} raised {kind_of(fault)}"
        known = self._known.setdefault((type(fault), *lines[-1:]), _Recurring(summary))
        self.count += 1
        known.count += 1
        known.last_at = now = time.monotonic()
        if known.count == 1:
            log.error("an internal error was contained: %s", summary, exc_info=fault)
        elif now >= known.logged_at + LOG_S:
            log.error("an internal error has now happened %d times: %s", known.count, summary)
        else:
            return
        known.logged_at = now


def kind_of(fault: BaseException) -> str:
    """The exception's type without its message, which could quote mail: any agent reads alerts."""
    cause = fault.strerror if isinstance(fault, OSError) else None
    return type(fault).__name__ + (f" ({cause})" if cause else "")


def _name_of(function: object) -> str:
    return getattr(function, "__qualname__", "a callback")


class Tasks:
    """Owns tasks and cancels them on exit. Unlike in a TaskGroup, a failure cancels no others."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (fault := task.exception()):
            report("a background task", fault)


async def wait_at_most(timeout_s: float | None, work: Awaitable[T]) -> T | None:
    """Returns None at the timeout. Unlike `asyncio.wait_for` in Python 3.11, it starts no task."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            return await work
    return None


async def until(condition: Callable[[], object], timeout_s: float) -> bool:
    """Polls a condition that has no event to wait for. Returns False at the timeout."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout_s
    while not condition():
        if loop.time() >= deadline:
            return False
        await asyncio.sleep(0.005)
    return True
