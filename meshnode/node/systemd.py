"""A node as a unit of the user's systemd."""

import os
from contextlib import suppress

import platformdirs

from meshnode.model.home import Home
from meshnode.node.background import START_S, STOP_S, serve_command
from meshnode.node.supervisors import MARK, SupervisorError, control, service_name

# Most of systemd's sandboxing needs privileges that a user's manager may lack.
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
            mark=MARK,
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
        except SupervisorError as error:
            raise SupervisorError(f"This user's systemd cannot be reached. {error}") from None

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
        with suppress(SupervisorError):  # it is known only if it had failed
            _systemctl("reset-failed", self.name)

    def start(self) -> None:
        _systemctl("start", self.name)

    def stop(self) -> None:
        _systemctl("stop", self.name)

    def pid(self) -> int | None:
        return int(_systemctl("show", "--property=MainPID", "--value", self.name)) or None

    def warnings(self) -> list[str]:
        with suppress(SupervisorError):
            lingers = control("loginctl", "show-user", str(os.getuid()), "--property=Linger")
            if lingers.strip() == "Linger=yes":
                return []
        return [
            "The node runs only while you are logged in. To have it start at boot and outlive your"
            " sessions: loginctl enable-linger"
        ]


def _systemctl(*words: str) -> str:
    return control("systemctl", "--user", "--no-ask-password", *words)


def _quoted(word: str) -> str:
    """`$` needs nothing, because the colon before the command turns variables off."""
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
