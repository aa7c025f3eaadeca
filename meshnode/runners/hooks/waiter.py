"""The waiter: a process that wakes an idle session when mail comes, and exits when the CLI does.

Claude Code runs the waiter as a background hook, whose exit status 2 starts a turn. For Codex, an
ordinary hook spawns a detached waiter, which starts each turn with `codex queue`.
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
"""How long a new waiter allows for a concurrent hook to report the session to the node."""
RETRY_S = 0.5
CHECK_CLI_S = 0.5
QUEUE_TIMEOUT_S = 30.0
FIRST_BACKOFF_S = 2.0
"""The first pause after `codex queue` has failed."""

_SHELLS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "ash"}
_CODEX_NON_INTERACTIVE = {"exec", "e", "review"}


def wait(session: Session, cli_pid: int | None) -> int:
    """Runs as the session's only waiter, and returns the exit status."""
    gc.enable()
    process = _find_cli(session.cli, cli_pid)
    if not process or not session.id or (lock := _lock_session(session)) is None:
        return 0
    threading.Thread(target=_exit_with_cli, args=(process, session), daemon=True).start()
    if session.cli is CODEX:
        _wake_codex_repeatedly(process, session)
    elif notice := _wait_for_mail(session):
        os.close(lock)  # the next Stop hook starts a new waiter, which needs the lock
        text = announcement(session, notice)
        with suppress(OSError):
            os.write(2, os.fsencode(text) + b"\n")
            return REWAKE_STATUS
        _give_back(session)
    return 0


def _wake_codex_repeatedly(process: psutil.Process, session: Session) -> None:
    """Keeps waiting after each wake: if a wake starts no turn, no hook runs to spawn a waiter."""
    failures = 0
    while notice := _wait_for_mail(session):
        if _queue_codex_turn(process, session, announcement(session, notice)):
            failures = 0
            continue
        failures += 1
        with suppress(UnavailableError):  # a restarted node offers the mail again anyway
            _give_back(session)
        time.sleep(backoff_s(FIRST_BACKOFF_S, failures))


def _give_back(session: Session) -> None:
    """Tells the node that the announcement did not reach the session, so it must be made again."""
    attend(session.call, Attend(occasion=Attend.OCCASION_IDLE, give_back=True))


def spawn_waiter(session: Session, event: bytes) -> None:
    """Starts a detached waiter, unless the session already has one or cannot be woken."""
    process = _find_cli(session.cli, None)
    if not process or (lock := _lock_session(session)) is None:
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
    """Returns a descriptor that holds the session's lock, or None if another waiter has it.

    The lock is one byte of a file that all sessions share, so that no session leaves a file behind.
    """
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
    """Waits for mail to announce, even across a node's restart. None means the session ended."""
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


def _queue_codex_turn(process: psutil.Process, session: Session, text: str) -> bool:
    """Returns whether `codex queue` worked. It uses the session's binary: PATH may have none."""
    try:
        command = [_codex_program(process), "queue", f"--thread={session.id}", f"--message={text}"]
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=QUEUE_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError, psutil.Error):
        return False
    return True


def _exit_with_cli(process: psutil.Process, session: Session) -> None:
    """When the CLI ends, reports the session offline (a killed CLI runs no hook), and exits."""
    while is_alive(process):
        time.sleep(CHECK_CLI_S)
    threading.Timer(limits.LOGIN_S, os._exit, (0,)).start()
    with suppress(MeshnodeError):
        attend(session.call, Attend(report=agent_state(OFFLINE, session.id)))
    os._exit(0)


def _find_cli(cli: AgentCli, pid: int | None) -> psutil.Process | None:
    """The CLI's process, or None if it is gone or is never idle, as in a non-interactive run."""
    try:
        process = psutil.Process(pid) if pid else _parent_above_shells()
        return process if process and _can_be_idle(cli, process) else None
    except psutil.Error:
        return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _codex_program(process: psutil.Process) -> str:
    """The path of Codex's binary or, if an interpreter runs it, of its script."""
    binary = process.exe()
    if Path(binary).name.startswith(CODEX.name):
        return binary
    return next(
        (word for word in process.cmdline()[:2] if Path(word).name == CODEX.name), CODEX.name
    )


def _parent_above_shells() -> psutil.Process | None:
    """The nearest ancestor that is not a shell. The shell that runs a hook may stay or may exec."""
    return next((each for each in psutil.Process().parents() if each.name() not in _SHELLS), None)


def _can_be_idle(cli: AgentCli, process: psutil.Process) -> bool:
    if cli is CLAUDE:
        # Non-interactive Claude Code waits for its background hooks, so a waiter would hang it.
        in_terminal = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") == "cli"
        # If the CLI has died, the parent found is only the process that adopts orphans.
        pid = os.environ.get("CLAUDE_PID", "")
        return in_terminal and (not pid.isdecimal() or psutil.pid_exists(int(pid)))
    is_codex = cli is CODEX and process.name().startswith(CODEX.name)
    return is_codex and not _CODEX_NON_INTERACTIVE & set(process.cmdline()[1:])
