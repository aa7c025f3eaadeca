"""Installs a node as a user's service, and starts and stops it with or without one."""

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
from meshnode.node.init_systems import GENERATED_MARK, InitSystem, InitSystemError, Launchd, Systemd

_POLL_S = 0.02


class UserService:
    def __init__(self, home: Home, init_system: InitSystem | None = None) -> None:
        self._home = home
        self.init_system = init_system or (Launchd if sys.platform == "darwin" else Systemd)(home)

    def installed(self) -> str | None:
        """The text of the service's file, if there is one that `install` wrote."""
        file = self.init_system.file
        if os.path.islink(file) or not os.path.isfile(file):  # noqa: PTH113, PTH114 (Path raises)
            return None
        text = file.read_text("utf-8", errors="replace")
        return text if GENERATED_MARK in text else None

    def planned(self) -> str:
        """The text that `install` would write."""
        self.check_ours()
        for word in background.serve_command(Home(self._home.path.resolve())):
            if safe_line(word) != word:
                raise InvalidError(
                    f"A service cannot name {safe_line(word)}, which has a control character or is"
                    " not UTF-8. Nothing was changed. Use another path."
                )
        return self.init_system.definition()

    def check_ours(self) -> None:
        if os.path.lexists(self.init_system.file) and self.installed() is None:
            raise ConflictError(
                f"{self.init_system.file} was not written by meshnode. Nothing was changed. Move it"
                " away, or manage that service yourself."
            )

    def install(self) -> bool:
        """Returns once the service's node answers: True if the node had to be started.

        If the start fails, the old service file is put back, and a node that ran is started again.
        """
        home, init_system = self._home, self.init_system
        wanted, before = self.planned(), self.installed()
        Config.load(home.config)
        pid = node_pid(home)
        if wanted == before and pid and pid == init_system.pid():
            init_system.enable()
            self._wait(self._log_size())
            return False
        try:
            self._write(wanted)
            init_system.stop()
            background.stop(home)
            self._start()
        except MeshnodeError:
            self._roll_back(before, running=bool(pid))
            raise
        return True

    def uninstall(self) -> list[str]:
        """Stops the node only if the service runs it. Returns warnings."""
        try:
            self.init_system.stop()
        except InitSystemError as error:
            with suppress(InitSystemError):
                self.init_system.remove()
            return [f"{error} If the node still runs, stop it: {self._home.command('down')}"]
        self.init_system.remove()
        return []

    def up(self) -> tuple[bool, list[str]]:
        """Starts the node, through its service if any. Returns whether it did, and warnings."""
        if self.installed() is None or answers(self._home):
            return background.start(self._home), []
        try:
            self.init_system.check()
        except InitSystemError as error:
            return background.start(self._home), [f"The node runs outside its service. {error}"]
        Config.load(self._home.config)
        self._start()
        return True, []

    def down(self) -> bool:
        """Stops the node, or a service that is about to retry a start. True if a node ran."""
        was_running = bool(node_pid(self._home))
        if self.installed() is not None:
            with suppress(InitSystemError):  # systemd and launchd do not restart after SIGTERM
                self.init_system.stop()
        return background.stop(self._home) or was_running

    def _write(self, text: str) -> None:
        file = self.init_system.file
        file.parent.mkdir(parents=True, exist_ok=True)
        write_private(file, text.encode(), replace=True)
        file.chmod(0o644)
        self.init_system.enable()

    def _roll_back(self, text: str | None, *, running: bool) -> None:
        with suppress(MeshnodeError):
            self.init_system.remove() if text is None else self._write(text)
        if running:
            with suppress(MeshnodeError):
                self.up()

    def _start(self) -> None:
        """Stops the service if its start fails, so that the init system does not keep retrying."""
        written = self._log_size()
        try:
            self.init_system.start()
            self._wait(written)
        except MeshnodeError as error:
            cause = background.error_in_log(self._home, written) or str(error)
            with suppress(InitSystemError):
                self.init_system.stop()
            raise MeshnodeError(f"The node did not start. {cause}") from None

    def _wait(self, written: int) -> None:
        home, deadline = self._home, time.monotonic() + background.START_S
        while not answers(home):
            has_ended = background.error_in_log(home, written) and not self.init_system.pid()
            if has_ended or time.monotonic() > deadline:
                raise MeshnodeError(f"It does not answer. See {home.log}.")
            time.sleep(_POLL_S)

    def _log_size(self) -> int:
        self._home.log.touch(0o600)
        return self._home.log.stat().st_size
