"""Runs a node as a user's service under an init system: systemd or launchd."""

import hashlib
import os
import platform
import plistlib
import re
import shlex
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import platformdirs

from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.background import START_S, STOP_S, serve_command

GENERATED_MARK = "Written by `meshnode service install`, which replaces any edits."
"""A service file without this text was not written by meshnode, and is never changed."""

_POLL_S = 0.05
_USUAL_HOMES = (".local/state/meshnode", "Library/Application Support/meshnode")


class InitSystemError(MeshnodeError):
    pass


class InitSystem(Protocol):
    """One home's service. It restarts a node that fails, but not one that was stopped."""

    title: str
    name: str
    file: Path

    def definition(self) -> str:
        """The text that `file` should have."""

    def check(self) -> None:
        """Raises InitSystemError if the init system cannot be reached."""

    def enable(self) -> None:
        """Registers `file`, so that the node starts at each login."""

    def remove(self) -> None:
        """Undoes `enable`, and deletes `file` even if that fails."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def pid(self) -> int | None: ...

    def warnings(self) -> list[str]: ...


def service_name(home: Home) -> str:
    """The service's name, which is the same by whatever path the home is reached."""
    path = home.path.resolve()
    if any(path == (Path.home() / usual).resolve() for usual in _USUAL_HOMES):
        return "meshnode"
    return f"meshnode-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"


def run_command(*words: str) -> str:
    """Runs a program such as systemctl, and returns its output."""
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=START_S + STOP_S,
        )
    except FileNotFoundError:
        raise InitSystemError(f"There is no {words[0]} on the PATH.") from None
    except subprocess.TimeoutExpired:
        raise InitSystemError(f"`{shlex.join(words)}` did not finish.") from None
    if done.returncode:
        said = " ".join(done.stderr.split()).rstrip(".") or f"status {done.returncode}"
        raise InitSystemError(f"`{shlex.join(words)}` failed: {said}.")
    return done.stdout


# The unit has little sandboxing: most of it needs privileges that a user's systemd may lack.
_UNIT = """\
# {mark}
# To add settings of your own: systemctl --user edit {name}

[Unit]
Description=meshnode in {description}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=:{command}
StandardOutput=append:{log}
Restart=on-failure
RestartSec=3
TimeoutStartSec={start_s:g}
TimeoutStopSec={stop_s:g}
KillMode=mixed
UMask=0077
NoNewPrivileges=yes

[Install]
WantedBy=default.target
"""


class Systemd:
    title = "systemd"

    def __init__(self, home: Home) -> None:
        self._home = Home(home.path.resolve())
        self.name = f"{service_name(home)}.service"
        self.file = platformdirs.user_config_path() / "systemd" / "user" / self.name

    def definition(self) -> str:
        words = serve_command(self._home)
        if set(words[0]) & set("\"'\\"):  # systemd refuses these in a program's path
            words = ["/bin/sh", "-c", 'exec "$0" "$@"', *words]
        return _UNIT.format(
            mark=GENERATED_MARK,
            name=self.name,
            description=_quoted(str(self._home.path)),
            command=" ".join(map(_quoted, words)),
            log=str(self._home.log).replace("%", "%%"),
            start_s=START_S,
            stop_s=STOP_S,
        )

    def check(self) -> None:
        try:
            _systemctl("show", "--property=Version")
        except InitSystemError as error:
            raise InitSystemError(f"This user's systemd cannot be reached. {error}") from None

    def enable(self) -> None:
        # By its path, since the manager may have another XDG_CONFIG_HOME than this shell.
        _systemctl("enable", str(self.file))

    def remove(self) -> None:
        try:
            _systemctl("disable", self.name)
        finally:
            (self.file.parent / "default.target.wants" / self.name).unlink(missing_ok=True)
            self.file.unlink(missing_ok=True)
        _systemctl("daemon-reload")
        with suppress(InitSystemError):  # systemd knows the unit only if it had failed
            _systemctl("reset-failed", self.name)

    def start(self) -> None:
        _systemctl("start", self.name)

    def stop(self) -> None:
        _systemctl("stop", self.name)

    def pid(self) -> int | None:
        return int(_systemctl("show", "--property=MainPID", "--value", self.name)) or None

    def warnings(self) -> list[str]:
        with suppress(InitSystemError):
            lingers = run_command("loginctl", "show-user", str(os.getuid()), "--property=Linger")
            if lingers.strip() == "Linger=yes":
                return []
        return [
            "The node runs only while you are logged in. To have it start at boot and outlive your"
            " sessions: loginctl enable-linger"
        ]


def _systemctl(*words: str) -> str:
    return run_command("systemctl", "--user", "--no-ask-password", *words)


def _quoted(word: str) -> str:
    """Quotes a word for a unit file. `$` needs no escape: `ExecStart=:` turns variables off."""
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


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
        return text.replace("<plist ", f"<!-- {GENERATED_MARK} -->\n<plist ", 1)

    def check(self) -> None:
        try:
            run_command("launchctl", "print", self._domain)
        except InitSystemError as error:
            raise InitSystemError(
                f"This user's launchd cannot be reached: it needs a login at the screen. {error}"
            ) from None

    def enable(self) -> None:
        run_command("launchctl", "enable", self._target)

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)

    def start(self) -> None:
        if self._state() is None:
            run_command("launchctl", "bootstrap", self._domain, str(self.file))
        else:
            run_command("launchctl", "kickstart", self._target)

    def stop(self) -> None:
        """Unloads the job, so that the next start reads the file anew."""
        if self._state() is None:
            return
        said = ""
        try:
            run_command("launchctl", "bootout", self._target)
        except InitSystemError as error:  # this may only mean that the unload is still under way
            said = f" {error}"
        deadline = time.monotonic() + STOP_S
        while self._state() is not None:
            if time.monotonic() > deadline:
                raise InitSystemError(f"launchd has not unloaded {self._target}.{said}")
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
        """What `launchctl print` says of the job, or None if the job is not loaded."""
        try:
            return run_command("launchctl", "print", self._target)
        except InitSystemError:
            return None
