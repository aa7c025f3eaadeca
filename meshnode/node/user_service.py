"""Handing a node to the user's supervisor, and starting and stopping it there."""

import os
import sys
import time
from contextlib import suppress

from meshnode.client.connection import answers
from meshnode.model.errors import ConflictError, InvalidError, MeshnodeError
from meshnode.model.home import Home, write_private
from meshnode.model.text import safe_line
from meshnode.node import background
from meshnode.node.config import Config
from meshnode.node.home_lock import node_pid
from meshnode.node.init_systems import MARK, InitSystem, InitSystemError, Launchd, Systemd

_POLL_S = 0.02


class UserService:
    def __init__(self, home: Home, supervisor: InitSystem | None = None) -> None:
        self._home = home
        self.supervisor = supervisor or (Launchd if sys.platform == "darwin" else Systemd)(home)

    def installed(self) -> str | None:
        """The text of the service's file, if there is one that `install` wrote."""
        file = self.supervisor.file
        if os.path.islink(file) or not os.path.isfile(file):  # noqa: PTH113, PTH114 (Path raises)
            return None
        text = file.read_text("utf-8", errors="replace")
        return text if MARK in text else None

    def planned(self) -> str:
        """The text that `install` would write."""
        self.check_ours()
        for word in background.serve_command(Home(self._home.path.resolve())):
            if safe_line(word) != word:
                raise InvalidError(
                    f"A service cannot name {safe_line(word)}, which has a control character or is"
                    " not UTF-8. Nothing was changed. Use another path."
                )
        return self.supervisor.definition()

    def check_ours(self) -> None:
        if os.path.lexists(self.supervisor.file) and self.installed() is None:
            raise ConflictError(
                f"{self.supervisor.file} was not written by meshnode. Nothing was changed. Move it"
                " away, or manage that service yourself."
            )

    def install(self) -> bool:
        """Returns once the service's node answers: True if it had to be started.

        If it does not start, the file and the node are put back as they were.
        """
        home, supervisor = self._home, self.supervisor
        wanted, before = self.planned(), self.installed()
        Config.load(home.config)
        pid = node_pid(home)
        if wanted == before and pid and pid == supervisor.pid():
            supervisor.enable()
            self._wait(self._log_size())
            return False
        try:
            self._write(wanted)
            supervisor.stop()
            background.stop(home)
            self._start()
        except MeshnodeError:
            self._put_back(before, running=bool(pid))
            raise
        return True

    def uninstall(self) -> list[str]:
        """Stops the node only if the service runs it. Returns warnings."""
        try:
            self.supervisor.stop()
        except InitSystemError as error:
            with suppress(InitSystemError):
                self.supervisor.remove()
            return [f"{error} If the node still runs, stop it: {self._home.command('down')}"]
        self.supervisor.remove()
        return []

    def up(self) -> tuple[bool, list[str]]:
        """As `background.start`, but through the service if there is one. Also gives warnings."""
        if self.installed() is None or answers(self._home):
            return background.start(self._home), []
        try:
            self.supervisor.check()
        except InitSystemError as error:
            return background.start(self._home), [f"The node runs outside its service. {error}"]
        Config.load(self._home.config)
        self._start()
        return True, []

    def down(self) -> bool:
        """As `background.stop`. It also ends a service that is between two attempts to start."""
        was_running = bool(node_pid(self._home))
        if self.installed() is not None:
            with suppress(InitSystemError):  # a signal stops it for good, too
                self.supervisor.stop()
        return background.stop(self._home) or was_running

    def _write(self, text: str) -> None:
        file = self.supervisor.file
        file.parent.mkdir(parents=True, exist_ok=True)
        write_private(file, text.encode(), replace=True)
        file.chmod(0o644)
        self.supervisor.enable()

    def _put_back(self, text: str | None, *, running: bool) -> None:
        with suppress(MeshnodeError):
            self.supervisor.remove() if text is None else self._write(text)
        if running:
            with suppress(MeshnodeError):
                self.up()

    def _start(self) -> None:
        """A start that fails is not left to repeat itself."""
        written = self._log_size()
        try:
            self.supervisor.start()
            self._wait(written)
        except MeshnodeError as error:
            cause = background.last_words(self._home, written) or str(error)
            with suppress(InitSystemError):
                self.supervisor.stop()
            raise MeshnodeError(f"The node did not start. {cause}") from None

    def _wait(self, written: int) -> None:
        home, deadline = self._home, time.monotonic() + background.START_S
        while not answers(home):
            has_ended = background.last_words(home, written) and not self.supervisor.pid()
            if has_ended or time.monotonic() > deadline:
                raise MeshnodeError(f"It does not answer. See {home.log}.")
            time.sleep(_POLL_S)

    def _log_size(self) -> int:
        self._home.log.touch(0o600)
        return self._home.log.stat().st_size
