"""A node as a LaunchAgent."""

import os
import platform
import plistlib
import re
import time
from pathlib import Path

from meshnode.model.home import Home
from meshnode.node.background import STOP_S, serve_command
from meshnode.node.supervisors import MARK, SupervisorError, control, service_name

_POLL_S = 0.05


class Launchd:
    title = "launchd"

    def __init__(self, home: Home) -> None:
        self._home = Home(home.path.resolve())
        self.name = service_name(home)
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{self.name}.plist"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def definition(self) -> str:
        job = {
            "Label": self.name,
            "ProgramArguments": serve_command(self._home),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # otherwise its CPU and disk are throttled
            "ExitTimeOut": int(STOP_S),
            "Umask": 0o077,
            "StandardErrorPath": str(self._home.log),
        }
        text = plistlib.dumps(job, sort_keys=False).decode()
        return text.replace("<plist ", f"<!-- {MARK} -->\n<plist ", 1)

    def check(self) -> None:
        try:
            control("launchctl", "print", self._domain)
        except SupervisorError as error:
            raise SupervisorError(
                f"This user's launchd cannot be reached: it needs a login at the screen. {error}"
            ) from None

    def enable(self) -> None:
        control("launchctl", "enable", self._target)

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)

    def start(self) -> None:
        if self._state() is None:
            control("launchctl", "bootstrap", self._domain, str(self.file))
        else:
            control("launchctl", "kickstart", self._target)

    def stop(self) -> None:
        """Unloads the job, so that the next start reads the file anew."""
        if self._state() is None:
            return
        said = ""
        try:
            control("launchctl", "bootout", self._target)
        except SupervisorError as error:  # which may only mean that it is still under way
            said = f" {error}"
        deadline = time.monotonic() + STOP_S
        while self._state() is not None:
            if time.monotonic() > deadline:
                raise SupervisorError(f"launchd has not unloaded {self._target}.{said}")
            time.sleep(_POLL_S)

    def pid(self) -> int | None:
        match = re.search(r"^\s*pid = (\d+)$", self._state() or "", re.MULTILINE)
        return int(match[1]) if match else None

    def warnings(self) -> list[str]:
        major = platform.mac_ver()[0].partition(".")[0]
        if not major.isdecimal() or int(major) < 15:
            return []
        return [
            "macOS may keep this service from dialling peers on the local network. If it asks,"
            " allow Python. If such peers stay down, allow Python under System Settings > Privacy &"
            " Security > Local Network, or use the launchd daemon of docs/deploy.md instead."
        ]

    def _state(self) -> str | None:
        """None if the job is not loaded."""
        try:
            return control("launchctl", "print", self._target)
        except SupervisorError:
            return None
