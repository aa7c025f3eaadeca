"""What a check says."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from meshnode.model.text import safe_line

Level = Literal["ok", "warn", "fail", "skipped"]

_NAMED = 5


@dataclass(frozen=True, slots=True)
class Verdict:
    level: Level
    detail: str
    remedy: str | None = None
    """One line of advice, which names any other host, and then one command a line."""


Verdicts = Iterator[Verdict]


class UncheckedError(Exception):
    """A check cannot run until another's finding is mended."""

    def __init__(self, cause: str, check: str) -> None:
        advice = f"Mend the {check} finding, and run doctor again."
        self.verdict = skipped(cause, advice)


def ok(detail: str) -> Verdict:
    return Verdict("ok", detail)


def warn(detail: str, advice: str, *commands: str) -> Verdict:
    return Verdict("warn", detail, _remedy(advice, commands))


def fail(detail: str, advice: str, *commands: str) -> Verdict:
    return Verdict("fail", detail, _remedy(advice, commands))


def skipped(detail: str, advice: str, *commands: str) -> Verdict:
    return Verdict("skipped", detail, _remedy(advice, commands))


def shell(*words: str | Path) -> str:
    return shlex.join(map(str, words))


def edit(path: Path) -> str:
    return f"${{EDITOR:-vi}} {shell(path)}"


def listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _NAMED} more" if len(every) > _NAMED else ""
    return ", ".join(every[:_NAMED]) + more


def _remedy(advice: str, commands: Iterable[str]) -> str:
    """Advice can quote a peer, whose line break would otherwise pass for a command."""
    return "\n".join((safe_line(advice), *commands))
