"""Four nodes on hosts that the system's ssh can reach."""

import shutil

from meshnode.gate.drivers.inventory import Host
from meshnode.gate.drivers.sites import Firewalled, Site
from meshnode.gate.line import HOST_WORDS
from meshnode.model.errors import MeshnodeError

_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "ForwardAgent=no")


class SshDriver(Firewalled):
    name = "ssh"
    advice = (
        "Check that `ssh HOST meshnode --version` works without a question: the host's key must be"
        " known, and meshnode on the PATH there, or named by `command` in the inventory."
    )

    def __init__(self, hosts: list[Host]) -> None:
        if not shutil.which("ssh"):
            raise MeshnodeError("ssh is not installed. Install OpenSSH's client.")
        self._hosts = hosts

    async def open(self) -> list[Site]:
        return [Site(h.name, _command(h), h.address, h.address) for h in self._hosts]

    async def close(self) -> None:
        """The hosts are their owner's. What the gate put there goes when its line closes."""


def _command(host: Host) -> tuple[str, ...]:
    options = list(_OPTIONS)
    if host.user:
        options.append(f"User={host.user}")
    if host.ssh_port:
        options.append(f"Port={host.ssh_port}")
    if host.identity_file:
        options += [f"IdentityFile={_path(host.identity_file)}", "IdentitiesOnly=yes"]
    if host.known_hosts_file:
        options.append(f"UserKnownHostsFile={_path(host.known_hosts_file)}")
    flags = (word for option in options for word in ("-o", option))
    return ("ssh", "-T", *flags, "--", host.ssh_host, host.command, *HOST_WORDS)


def _path(path: str) -> str:
    """ssh splits an option's value at spaces, and expands % in it."""
    escaped = path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
