"""The results of doctor's checks, and the ways to word their advice and commands."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from meshnode.model.text import counted, safe_line

Level = Literal["ok", "warn", "fail", "skipped"]


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    detail: str
    remedy: str | None = None
    """One line of advice, then one command on each line. The advice says on which host."""


Findings = Iterator[Finding]


class CheckSkippedError(Exception):
    """A check cannot run until the problem that another check found is fixed."""

    def __init__(self, cause: str, check: str) -> None:
        advice = f"Fix the {check} finding, and run doctor again."
        self.finding = skipped(cause, advice)


def ok(detail: str) -> Finding:
    return Finding("ok", detail)


def warn(detail: str, advice: str, *commands: str) -> Finding:
    return Finding("warn", detail, _remedy(advice, commands))


def fail(detail: str, advice: str, *commands: str) -> Finding:
    return Finding("fail", detail, _remedy(advice, commands))


def skipped(detail: str, advice: str, *commands: str) -> Finding:
    return Finding("skipped", detail, _remedy(advice, commands))


def shell(*words: str | Path) -> str:
    return shlex.join(map(str, words))


def edit(path: Path) -> str:
    """The shell command that opens this file in the user's editor."""
    return f"${{EDITOR:-vi}} {shell(path)}"


def count_entries(count: int) -> str:
    return counted(count, "entry", "entries")


def _remedy(advice: str, commands: Iterable[str]) -> str:
    """Escapes the advice, because a peer's text in it could fake a command with a line break."""
    return "\n".join((safe_line(advice), *commands))
