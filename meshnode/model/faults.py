"""Keeps an unexpected exception in one part of a node from stopping the other parts.

Such an exception goes to the event loop's exception handler, where a node has put its `Faults`.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ParamSpec

from meshnode.model.errors import OutcomeUnknownError, StorageError
from meshnode.model.text import counted

log = logging.getLogger(__name__)

P = ParamSpec("P")

ALERT_S = 600.0
"""An alert ends this long after its error last happened."""
LOG_S = 60.0
"""An error that repeats is logged at most this often."""
RESTART_S = 1.0


def report(part: str, fault: BaseException) -> None:
    """With no event loop, as in the simulator, nobody would hear of it, so it is raised."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise fault from fault.__cause__
    loop.call_exception_handler({"message": f"{part} failed", "exception": fault, "part": part})


def tell(watchers: Iterable[Callable[P, object]], *args: P.args, **kwargs: P.kwargs) -> None:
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


async def repeat(period_s: float, chore: Callable[[], Awaitable[None] | None]) -> None:
    """Does the chore after a second, and then once in each period, whether it fails or not."""
    await asyncio.sleep(min(period_s, RESTART_S))
    while True:
        try:
            if pending := chore():
                await pending
        except (StorageError, OutcomeUnknownError):
            pass  # the store has its own alert
        except Exception as fault:
            report(_name_of(chore), fault)
        await asyncio.sleep(period_s)


@dataclass(slots=True)
class _Recurring:
    """The exceptions of one type that were raised at one line."""

    summary: str
    count: int = 0
    last_at: float = 0.0
    logged_at: float = 0.0


class Faults:
    """Counts and logs the errors that were contained, and has an alert for each recent one."""

    def __init__(self) -> None:
        self.count = 0
        self._known: dict[object, _Recurring] = {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """This also hears of the timers and other callbacks that fail in the event loop."""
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
        if fault is None or "future" in context:  # the latter is a result that nobody asked for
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
    """Leaves out its message, which could quote mail, since every agent can read an alert."""
    cause = fault.strerror if isinstance(fault, OSError) else None
    return type(fault).__name__ + (f" ({cause})" if cause else "")


def _name_of(function: object) -> str:
    return getattr(function, "__qualname__", "a callback")
