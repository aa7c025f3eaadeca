"""The checks that steps and scenarios make, and the record of them that goes into the evidence."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from meshnode.gate.redaction import redact
from meshnode.model.errors import MeshnodeError
from meshnode.model.text import safe_line

T = TypeVar("T")
Document = dict[str, Any]

WAIT_S = 45.0
"""The longest wait for one condition. It lets a link detect dropped packets and reconnect."""
_POLL_S = 0.05
_QUOTED_CHARS = 1500


class CheckFailedError(MeshnodeError):
    pass


@dataclass(slots=True)
class StepRecord:
    """What one step or scenario did and checked, and how it ended."""

    name: str
    about: str
    outcome: str = "not run"
    error: str | None = None
    seconds: float = 0.0
    checks: list[Document] = field(default_factory=list)
    measured: Document = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    began: float = 0.0
    awaiting: str | None = None
    """The condition that is being waited for, which the error names if the step times out."""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def summary(self) -> Document:
        return {
            "name": self.name,
            "about": self.about,
            "pass": self.passed,
            "outcome": self.outcome,
            "error": self.error,
            "seconds": round(self.seconds, 2),
            "measured": self.measured,
        }


current_step: ContextVar[StepRecord] = ContextVar("current_step")
_is_polling: ContextVar[bool] = ContextVar("is_polling", default=False)


def quoted(value: object) -> str:
    """The value as truncated JSON. It is redacted first, because half a secret would not match."""
    text = redact(json.dumps(value, default=sorted))
    return text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}... ({len(text)} in all)"


def note(text: str) -> None:
    """Adds a line to the current step's log, unless `wait_until` is polling and would flood it."""
    if not _is_polling.get():
        step = current_step.get()
        step.lines.append(f"{time.monotonic() - step.began:8.3f}  {safe_line(redact(text))}")


def measure(**figures: object) -> None:
    current_step.get().measured.update(figures)


def check(claim: str, holds: object, seen: object, *, fault: bool = False) -> None:
    """Records an assertion, worded in `claim`, and raises CheckFailedError unless it holds.

    `fault` marks a claim which confirms that the scenario's injected fault took effect.
    """
    entry = {"claim": claim, "pass": bool(holds), "fault": fault, "seen": quoted(seen)}
    current_step.get().checks.append(entry)
    note(f"{'ok' if holds else 'FAILED'}: {claim}: {entry['seen']}")
    if not holds:
        raise CheckFailedError(f"Not true: {claim}. Seen: {entry['seen']}")


def check_equal(claim: str, seen: object, expected: object, *, fault: bool = False) -> None:
    holds = seen == expected
    check(claim, holds, seen if holds else {"seen": seen, "expected": expected}, fault=fault)


async def wait_until(
    claim: str,
    observe: Callable[[], Awaitable[T]],
    holds: Callable[[T], object],
    fault: bool = False,
) -> T:
    """Polls `observe` until the claim holds or WAIT_S passes. Only the last value is recorded."""
    step, deadline = current_step.get(), time.monotonic() + WAIT_S
    step.awaiting, polling = claim, _is_polling.set(True)
    try:
        while not holds(seen := await observe()) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_S)
    finally:
        _is_polling.reset(polling)
    step.awaiting = None
    check(claim, holds(seen), seen, fault=fault)
    return seen


async def wait_equal(
    claim: str, observe: Callable[[], Awaitable[T]], expected: T, fault: bool = False
) -> None:
    await wait_until(claim, observe, lambda seen: seen == expected, fault)


async def together(*works: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but the first failure cancels the rest."""
    tasks = list(map(asyncio.ensure_future, works))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
