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

import psutil

from meshnode.client.attending import Notice, attend
from meshnode.model import limits
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.model.routing import OFFLINE
from meshnode.runners.dialects import CODEX
from meshnode.runners.hooks import process as hook_process
from meshnode.runners.hooks.events import report
from meshnode.runners.hooks.session import Session
from meshnode.runners.hooks.text import announcement
from meshnode.runners.install.program import program
from meshnode.runners.workers.retries import backoff_s
from meshnode.wire.v1.api_pb2 import AgentState, Attend

REWAKE = 2
SETTLE_S = 5.0
"""A waiter starts beside the hook that reports its session, and may reach the node first."""
RETRY_S = 0.5
WATCH_S = 0.5
QUEUE_S = 30.0
REFUSED_S = 2.0
"""The first pause after `codex queue` has failed."""


def wait(session: Session, cli_pid: int | None) -> int:
    """The exit status."""
    gc.enable()
    cli = hook_process.find(session.dialect, cli_pid)
    if not cli or not session.id or (seat := _take_seat(session)) is None:
        return 0
    threading.Thread(target=_end_with, args=(cli, session), daemon=True).start()
    if session.dialect is CODEX:
        _keep_waking(cli, session)
    elif notice := _next_due(session):
        os.close(seat)  # the end of the turn brings a new waiter
        if _rewake(announcement(session, notice)):
            return REWAKE
        attend(session.call, Attend(occasion=Attend.OCCASION_IDLE, give_back=True))
    return 0


def _keep_waking(cli: psutil.Process, session: Session) -> None:
    """Until the session is over: a wake that starts no turn would bring no new waiter."""
    refusals = 0
    while notice := _next_due(session):
        refusals = 0 if _queue(cli, session, announcement(session, notice)) else refusals + 1
        if refusals:
            with suppress(UnavailableError):  # a node that has restarted knows of no claim
                attend(session.call, Attend(occasion=Attend.OCCASION_IDLE, give_back=True))
            time.sleep(backoff_s(REFUSED_S, refusals))


def leave_waiter(session: Session, event: bytes) -> None:
    """Unless the session has one, or cannot be woken."""
    if not (cli := hook_process.find(session.dialect, None)):
        return
    if (seat := _take_seat(session)) is None:
        return
    os.close(seat)
    home = () if session.url and session.home.node_key.exists() else ("--home", session.home.path)
    words = ("--agent-id", session.agent_id, "--wait", "--cli-pid", str(cli.pid))
    waiter = subprocess.Popen(
        [*program(), *home, "hook", session.dialect.name, *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert waiter.stdin
    with waiter.stdin:
        waiter.stdin.write(event)


def _take_seat(session: Session) -> int | None:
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


def _next_due(session: Session) -> Notice | None:
    """None once the session is over. It outlasts a stopped node."""
    settled = time.monotonic() + SETTLE_S
    asked = Attend(
        occasion=Attend.OCCASION_IDLE, report=AgentState(session_id=session.id), patient=True
    )
    while True:
        try:
            notice = attend(session.call, asked, limits.WAIT_S, RETRY_S)
        except UnavailableError:
            continue
        if notice.due:
            return notice
        if notice.session_over:
            if time.monotonic() >= settled:
                return None
            time.sleep(RETRY_S)


def _rewake(text: str) -> bool:
    try:
        os.write(2, os.fsencode(text) + b"\n")
    except OSError:
        return False
    return True


def _queue(cli: psutil.Process, session: Session, text: str) -> bool:
    """With the session's own binary, which need not be on the PATH."""
    try:
        command = [hook_process.program_of(cli), "queue", f"--thread={session.id}"]
        subprocess.run(
            [*command, f"--message={text}"], stdin=subprocess.DEVNULL, timeout=QUEUE_S, check=True
        )
    except (OSError, subprocess.SubprocessError, psutil.Error):
        return False
    return True


def _end_with(cli: psutil.Process, session: Session) -> None:
    """A CLI that was killed has not said that its session is over."""
    while hook_process.is_alive(cli):
        time.sleep(WATCH_S)
    threading.Timer(limits.LOGIN_S, os._exit, (0,)).start()
    with suppress(MeshnodeError):
        attend(session.call, Attend(report=report(OFFLINE, session.id)))
    os._exit(0)
