"""One tmux pane, and the one line that is ever typed into it."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import PurePath

from meshnode.model.errors import MeshnodeError, NotFoundError, excerpt

NUDGE = "You have new meshnode mail. Read it with the memory_inbox tool or with meshnode inbox."
"""A shell that gets it by mistake finds no such command, and no character that it acts on."""

_ANSWER_S = 10.0
_SHELLS = {"ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "nu", "pwsh", "sh", "tcsh", "zsh"}
_HINDRANCES = {
    "pane_dead": "its program has ended",
    "pane_in_mode": "it is in copy mode",
    "pane_input_off": "its input is switched off",
    "pane_synchronized": "it is synchronized, so other panes would get the keys too",
}


class TmuxError(MeshnodeError):
    """tmux ran, and refused."""


@dataclass(frozen=True, slots=True)
class _Place:
    server: str
    """Its process and start, as a new server uses the same ids again."""
    session: str
    pane: str
    address: str
    """The session's name, and the numbers of the window and the pane."""
    names: tuple[str, str]
    """Of the session and the window."""


class Pane:
    """A target such as a session's name follows the focus, so it is resolved once."""

    def __init__(self, target: str) -> None:
        self.target = target
        try:
            self._place = _find(target)
        except TmuxError as refusal:
            raise NotFoundError(
                f"tmux has no pane {excerpt(target)}: {refusal}. Take one from `tmux list-panes"
                " -a`. For a server with a socket of its own, set TMUX to that socket's path."
            ) from None

    def hindrance(self) -> str | None:
        """Why nothing may be typed now."""
        try:
            self._follow()
            tty, *flags = _show(self._place.pane, "pane_tty", *_HINDRANCES)
        except TmuxError:
            return "it is gone"
        for flag, hindrance in zip(flags, _HINDRANCES.values(), strict=True):
            if flag not in ("", "0"):
                return hindrance
        return "a shell has it, and no agent" if _is_at_prompt(tty) else None

    def type_nudge(self) -> None:
        _tmux("send-keys", "-t", self._place.pane, "-l", "--", NUDGE)

    def press_enter(self) -> None:
        _tmux("send-keys", "-t", self._place.pane, "Enter")

    def _follow(self) -> None:
        """Into a session that was made anew, but never to a neighbour of a pane that closed."""
        try:
            if _find(self._place.pane).server == self._place.server:
                return
        except TmuxError:
            pass
        found, last = _find(self.target), self._place
        # tmux gives ids, and numbers for names, to whatever comes next.
        is_named = _name_in(self.target) == last.names[0]
        is_anew = (found.server, found.session) != (last.server, last.session)
        if not (is_named and is_anew and found.address == last.address):
            raise TmuxError("the pane has closed")
        self._place = found


def _find(target: str) -> _Place:
    if not target.strip() or target.endswith(";"):
        raise TmuxError("that cannot name one")
    ids = ("pid", "start_time", "session_id", "pane_id", "window_index", "pane_index")
    pid, start, session, pane, window, index, name, title = _show(
        target, *ids, "session_name", "window_name"
    )
    address = f"{name}:{window}.{index}"
    if _name_in(target) not in (None, name, title):
        raise TmuxError(f"it would take {excerpt(address)}, whose name is only similar")
    return _Place(f"{pid}-{start}", session, pane, address, (name, title))


def _name_in(target: str) -> str | None:
    """The name that it starts with, if it is one that a person has chosen."""
    name = re.split("[:.]", target.removeprefix("="))[0]
    return name if name and not name.isdigit() and name[0] not in "%@${!+-^~" else None


def _show(target: str, *names: str) -> list[str]:
    # Alone, display-message falls back to another pane if there is no such target.
    check = ("capture-pane", "-p", "-S", "0", "-E", "0", "-t", target)
    fields = ":".join(f"#{{{name}}}" for name in names)  # only a window's name can hold one
    printed = _tmux(*check, ";", "display-message", "-p", "-t", target, fields)
    return printed.splitlines()[-1].split(":", len(names) - 1)


def _is_at_prompt(tty: str) -> bool:
    """Whether what reads the terminal is a shell that runs no script and no command."""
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
    done = _run("tmux", "-u", *words)  # or names come back in ASCII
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
            timeout=_ANSWER_S,
        )
    except FileNotFoundError:
        raise MeshnodeError(f"Nudging a pane needs {words[0]}. Install it, or mend PATH.") from None
    except subprocess.TimeoutExpired:
        raise TmuxError(f"{words[0]} does not answer") from None
