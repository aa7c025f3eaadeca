"""The process of the CLI that a hook belongs to."""

import os
from pathlib import Path

import psutil

from meshnode.runners.dialects import CLAUDE, CODEX, Dialect

_SHELLS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "ash"}
_CODEX_ONE_TURN = {"exec", "e", "review"}


def find(dialect: Dialect, pid: int | None) -> psutil.Process | None:
    """None if it is gone, or if its session never rests, as in a run without a terminal."""
    try:
        cli = psutil.Process(pid) if pid else _starter()
        if cli is None or not _can_rest(dialect, cli):
            return None
    except psutil.Error:
        return None
    return cli


def is_alive(cli: psutil.Process) -> bool:
    try:
        return cli.is_running() and cli.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def program_of(cli: psutil.Process) -> str:
    """Its binary or, if an interpreter runs it, its script."""
    binary = cli.exe()
    if Path(binary).name.startswith(CODEX.name):
        return binary
    return next((word for word in cli.cmdline()[:2] if Path(word).name == CODEX.name), CODEX.name)


def _starter() -> psutil.Process | None:
    """Hooks run through a shell, which may or may not have made way for them."""
    return next((each for each in psutil.Process().parents() if each.name() not in _SHELLS), None)


def _can_rest(dialect: Dialect, cli: psutil.Process) -> bool:
    if dialect is CLAUDE:
        # Without a terminal it waits for its background hooks, and would never start or end.
        in_terminal = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") == "cli"
        # If it has died already, the nearest ancestor is whichever process adopts orphans.
        pid = os.environ.get("CLAUDE_PID", "")
        return in_terminal and (not pid.isdecimal() or psutil.pid_exists(int(pid)))
    is_codex = dialect is CODEX and cli.name().startswith(CODEX.name)
    return is_codex and not _CODEX_ONE_TURN & set(cli.cmdline()[1:])
