"""Waking an idle session: one process waits for its mail, and ends when its CLI does.

Claude Code runs the waiter as a background hook, whose exit status 2 starts a turn. For Codex, an
ordinary hook leaves one behind, which starts each turn with `codex queue`.
"""

import fcntl
import gc
import hashlib
import os
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from meshnode.client.attending import Notice, attend
from meshnode.model import limits
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.model.routing import OFFLINE
from meshnode.runners.agent_clis import CLAUDE, CODEX, AgentCli
from meshnode.runners.hooks.announcement import announcement
from meshnode.runners.hooks.events import agent_state
from meshnode.runners.hooks.session import Session
from meshnode.runners.program import program
from meshnode.runners.workers.retries import backoff_s
from meshnode.wire.v1.api_pb2 import AgentState, Attend

REWAKE_STATUS = 2
SESSION_REPORT_S = 5.0
"""A waiter starts beside the hook that reports its session, and may reach the node first."""
RETRY_S = 0.5
CHECK_CLI_S = 0.5
QUEUE_TIMEOUT_S = 30.0
FIRST_BACKOFF_S = 2.0
"""The first pause after `codex queue` has failed."""

_SHELLS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "ash"}
_CODEX_ONE_TURN = {"exec", "e", "review"}


def wait(session: Session, cli_pid: int | None) -> int:
    """The exit status."""
    gc.enable()
    process = _find_cli(session.cli, cli_pid)
    if not process or not session.id or (lock := _lock_session(session)) is None:
        return 0
    threading.Thread(target=_exit_with_cli, args=(process, session), daemon=True).start()
    if session.cli is CODEX:
        _wake_codex_repeatedly(process, session)
    elif notice := _wait_for_mail(session):
        os.close(lock)  # the end of the turn brings a new waiter
        if _write_stderr(announcement(session, notice)):
            return REWAKE_STATUS
        attend(session.call, Attend(occasion=Attend.OCCASION_IDLE, give_back=True))
    return 0


def _wake_codex_repeatedly(process: psutil.Process, session: Session) -> None:
    """Until the session is over: a wake that starts no turn would bring no new waiter."""
    failures = 0
    while notice := _wait_for_mail(session):
        failures = (
            0
            if _queue_codex_turn(process, session, announcement(session, notice))
            else failures + 1
        )
        if failures:
            with suppress(UnavailableError):  # a node that has restarted knows of no claim
                attend(session.call, Attend(occasion=Attend.OCCASION_IDLE, give_back=True))
            time.sleep(backoff_s(FIRST_BACKOFF_S, failures))


def spawn_waiter(session: Session, event: bytes) -> None:
    """Unless the session has one, or cannot be woken."""
    if not (process := _find_cli(session.cli, None)):
        return
    if (lock := _lock_session(session)) is None:
        return
    os.close(lock)
    home = () if session.url and session.home.node_key.exists() else ("--home", session.home.path)
    words = ("--agent-id", session.agent_id, "--wait", "--cli-pid", str(process.pid))
    waiter = subprocess.Popen(
        [*program(), *home, "hook", session.cli.name, *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert waiter.stdin
    with waiter.stdin:
        waiter.stdin.write(event)


def _lock_session(session: Session) -> int | None:
    """A lock on one byte of a file that all sessions share, so that none leaves a file behind."""
    session.home.path.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(session.home.waiters, os.O_RDWR | os.O_CREAT, 0o600)
    digest = hashlib.sha256(f"{session.agent_id} {session.id}".encode()).digest()
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int.from_bytes(digest[:7]))
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return None
    return descriptor


def _wait_for_mail(session: Session) -> Notice | None:
    """None once the session is over. It outlasts a stopped node."""
    deadline = time.monotonic() + SESSION_REPORT_S
    request = Attend(
        occasion=Attend.OCCASION_IDLE, report=AgentState(session_id=session.id), patient=True
    )
    while True:
        try:
            notice = attend(session.call, request, limits.WAIT_S, RETRY_S)
        except UnavailableError:
            continue
        if notice.due:
            return notice
        if notice.session_over:
            if time.monotonic() >= deadline:
                return None
            time.sleep(RETRY_S)


def _write_stderr(text: str) -> bool:
    try:
        os.write(2, os.fsencode(text) + b"\n")
    except OSError:
        return False
    return True


def _queue_codex_turn(process: psutil.Process, session: Session, text: str) -> bool:
    """With the session's own binary, which need not be on the PATH."""
    try:
        command = [_codex_program(process), "queue", f"--thread={session.id}"]
        subprocess.run(
            [*command, f"--message={text}"],
            stdin=subprocess.DEVNULL,
            timeout=QUEUE_TIMEOUT_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError, psutil.Error):
        return False
    return True


def _exit_with_cli(process: psutil.Process, session: Session) -> None:
    """A CLI that was killed has not said that its session is over."""
    while is_alive(process):
        time.sleep(CHECK_CLI_S)
    threading.Timer(limits.LOGIN_S, os._exit, (0,)).start()
    with suppress(MeshnodeError):
        attend(session.call, Attend(report=agent_state(OFFLINE, session.id)))
    os._exit(0)


def _find_cli(cli: AgentCli, pid: int | None) -> psutil.Process | None:
    """None if it is gone, or if its session never rests, as in a run without a terminal."""
    try:
        process = psutil.Process(pid) if pid else _parent_above_shells()
        if process is None or not _can_be_idle(cli, process):
            return None
    except psutil.Error:
        return None
    return process


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _codex_program(process: psutil.Process) -> str:
    """Its binary or, if an interpreter runs it, its script."""
    binary = process.exe()
    if Path(binary).name.startswith(CODEX.name):
        return binary
    return next(
        (word for word in process.cmdline()[:2] if Path(word).name == CODEX.name), CODEX.name
    )


def _parent_above_shells() -> psutil.Process | None:
    """Hooks run through a shell, which may or may not have made way for them."""
    return next((each for each in psutil.Process().parents() if each.name() not in _SHELLS), None)


def _can_be_idle(cli: AgentCli, process: psutil.Process) -> bool:
    if cli is CLAUDE:
        # Without a terminal it waits for its background hooks, and would never start or end.
        in_terminal = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") == "cli"
        # If it has died already, the nearest ancestor is whichever process adopts orphans.
        pid = os.environ.get("CLAUDE_PID", "")
        return in_terminal and (not pid.isdecimal() or psutil.pid_exists(int(pid)))
    is_codex = cli is CODEX and process.name().startswith(CODEX.name)
    return is_codex and not _CODEX_ONE_TURN & set(process.cmdline()[1:])
