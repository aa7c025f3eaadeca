"""Nudges an idle agent that hooks cannot wake: types one fixed line into its tmux pane."""

import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from meshnode.client.attending import attend
from meshnode.model.errors import MeshnodeError, NotFoundError, UnavailableError, excerpt
from meshnode.model.routing import IDLE
from meshnode.model.text import counted
from meshnode.runners.workers.events import EventLog
from meshnode.wire.v1.api_pb2 import Attend, Request, Response

NUDGE = "You have new meshnode mail. Read it with the memory_inbox tool or with meshnode inbox."
"""The line has no shell metacharacters, so it is harmless if a shell gets it by mistake."""

_TMUX_TIMEOUT_S = 10.0
_SHELLS = {"ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "nu", "pwsh", "sh", "tcsh", "zsh"}
_OBSTACLES = {
    "pane_dead": "its program has ended",
    "pane_in_mode": "it is in copy mode",
    "pane_input_off": "its input is switched off",
    "pane_synchronized": "it is synchronized, so other panes would get the keys too",
}

CHECK_PANE_S = 2.0
"""How often the pane is checked. The agent counts as idle only while the pane can be nudged."""
BEFORE_ENTER_S = 0.3
"""The pause before Enter, which a CLI would otherwise take as part of pasted text."""
RENUDGE_AFTER_S = 60.0
"""The shortest time between two nudges, if the agent has not acted on the first."""


class TmuxError(MeshnodeError):
    """A tmux command failed, or the pane is not the one that was meant."""


@dataclass(frozen=True, slots=True)
class _Location:
    server: str
    """The tmux server's pid and start time. A new server reuses session and pane ids."""
    session: str
    pane: str
    address: str
    """The session's name, and the numbers of the window and the pane."""
    names: tuple[str, str]
    """The names of the session and the window."""


class Pane:
    """One pane. The target is resolved once, because a session's name means its focused pane."""

    def __init__(self, target: str) -> None:
        self.target = target
        try:
            self._location = _find(target)
        except TmuxError as error:
            raise NotFoundError(
                f"tmux has no pane {excerpt(target)}: {error}. Take one from `tmux list-panes"
                " -a`. For a server with a socket of its own, set TMUX to that socket's path."
            ) from None

    def obstacle(self) -> str | None:
        """Returns the reason why nothing may be typed now, or None."""
        try:
            self._follow_recreated_session()
            tty, *flags = _query(self._location.pane, "pane_tty", *_OBSTACLES)
        except TmuxError:
            return "it is gone"
        for flag, obstacle in zip(flags, _OBSTACLES.values(), strict=True):
            if flag not in ("", "0"):
                return obstacle
        return "a shell has it, and no agent" if _is_at_shell_prompt(tty) else None

    def type_nudge(self) -> None:
        _tmux("send-keys", "-t", self._location.pane, "-l", "--", NUDGE)

    def press_enter(self) -> None:
        _tmux("send-keys", "-t", self._location.pane, "Enter")

    def _follow_recreated_session(self) -> None:
        """If the pane is gone, takes its counterpart in a new session of that name, or raises."""
        try:
            if _find(self._location.pane).server == self._location.server:
                return
        except TmuxError:
            pass
        found, last = _find(self.target), self._location
        # tmux reuses ids and numeric names, so only a name that a person chose is followed.
        is_named = _chosen_name(self.target) == last.names[0]
        is_new_session = (found.server, found.session) != (last.server, last.session)
        if not (is_named and is_new_session and found.address == last.address):
            raise TmuxError("the pane has closed")
        self._location = found


def _find(target: str) -> _Location:
    if not target.strip() or target.endswith(";"):
        raise TmuxError("that cannot name one")
    ids = ("pid", "start_time", "session_id", "pane_id", "window_index", "pane_index")
    pid, start, session, pane, window, index, name, title = _query(
        target, *ids, "session_name", "window_name"
    )
    address = f"{name}:{window}.{index}"
    if _chosen_name(target) not in (None, name, title):
        raise TmuxError(f"it would take {excerpt(address)}, whose name is only similar")
    return _Location(f"{pid}-{start}", session, pane, address, (name, title))


def _chosen_name(target: str) -> str | None:
    """The session or window name at the start of a target, or None for an id or an index."""
    name = re.split("[:.]", target.removeprefix("="))[0]
    return name if name and not name.isdigit() and name[0] not in "%@${!+-^~" else None


def _query(target: str, *names: str) -> list[str]:
    # capture-pane fails for a missing target, where display-message would use another pane.
    check = ("capture-pane", "-p", "-S", "0", "-E", "0", "-t", target)
    fields = ":".join(f"#{{{name}}}" for name in names)  # only the last can hold a colon
    printed = _tmux(*check, ";", "display-message", "-p", "-t", target, fields)
    return printed.splitlines()[-1].split(":", len(names) - 1)


def _is_at_shell_prompt(tty: str) -> bool:
    """Whether the terminal's foreground process is an interactive shell."""
    listed = _run("ps", "-o", "pid=", "-o", "tpgid=", "-o", "args=", "-t", tty).stdout
    if not listed.strip():
        raise TmuxError("ps does not say what runs there")
    for pid, foreground, program, *arguments in map(str.split, listed.splitlines()):
        if pid == foreground:
            scripted = any(each[0] != "-" for each in arguments[:1]) or any(
                each[0] == "-" and each[1:].isalpha() and "c" in each for each in arguments
            )
            return PurePath(program).name.lstrip("-") in _SHELLS and not scripted
    return False


def _tmux(*words: str) -> str:
    done = _run("tmux", "-u", *words)  # without -u, tmux mangles non-ASCII names
    if done.returncode:
        raise TmuxError(done.stderr.strip() or f"it exited with status {done.returncode}")
    return done.stdout


def _run(*words: str) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TMUX_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise MeshnodeError(f"Nudging a pane needs {words[0]}. Install it, or fix PATH.") from None
    except subprocess.TimeoutExpired:
        raise TmuxError(f"{words[0]} does not answer") from None


class Nudger:
    def __init__(self, call: Callable[[Request], Response], pane: Pane, events: EventLog) -> None:
        self._attend = partial(attend, call)
        self._pane = pane
        self._events = events
        self._last_cause: str | None = None
        self._no_nudge_before = 0.0

    def run(self) -> None:
        """Never returns. A stopped node is an error at the start, and is waited for later on."""
        self._attend(Attend())
        self._events("watching", f"Nudging {self._pane.target} when mail comes for an idle agent.")
        while True:
            try:
                cause = self._step()
            except UnavailableError as fault:
                cause = str(fault)
            if cause:
                self._report_waiting(cause)
                time.sleep(CHECK_PANE_S / 4)

    def _step(self) -> str | None:
        """Nudges if the node says that mail needs it. Returns what prevented a nudge, or None."""
        if cause := self._obstacle():
            return cause
        notice = self._attend(Attend(occasion=Attend.OCCASION_IDLE, peek=True), CHECK_PANE_S)
        if not notice.due:
            busy = notice.unshown_count and notice.state != IDLE
            self._report_waiting(notice.held or ("The agent is not idle." if busy else None))
            return None
        if notice.unanswered and time.monotonic() < self._no_nudge_before:
            return "The agent has yet to act on the last nudge."
        if cause := self._obstacle():
            return cause
        notice = self._attend(Attend(occasion=Attend.OCCASION_IDLE))
        if notice.due and (cause := self._nudge()):
            # The nudge failed, so ask the node to offer the mail again. A restarted node will too.
            with suppress(UnavailableError):
                self._attend(Attend(occasion=Attend.OCCASION_IDLE, give_back=True))
            return cause
        if notice.due:
            self._last_cause, self._no_nudge_before = None, time.monotonic() + RENUDGE_AFTER_S
            waiting = counted(notice.unshown_count, "message")
            self._events("nudged", f"Nudged for {waiting}.", count=notice.unshown_count)
        return None

    def _nudge(self) -> str | None:
        try:
            self._pane.type_nudge()
            time.sleep(BEFORE_ENTER_S)
            # Enter would answer a permission prompt that has opened meanwhile.
            if cause := self._obstacle():
                return cause
            if self._attend(Attend()).state != IDLE:
                return "The agent became busy, so the line was typed but not sent."
            self._pane.press_enter()
        except TmuxError as error:
            return f"tmux failed: {error}."
        return None

    def _obstacle(self) -> str | None:
        try:
            cause = self._pane.obstacle()
        except TmuxError as error:
            cause = str(error)
        return cause and f"Nothing is typed into {self._pane.target}: {cause}."

    def _report_waiting(self, cause: str | None) -> None:
        if cause and cause != self._last_cause:
            self._events("waiting", f"{cause} Mail stays pending.")
        self._last_cause = cause
