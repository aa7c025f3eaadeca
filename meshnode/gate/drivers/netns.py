"""Four nodes on this machine, each in a network namespace of its own."""

import os
import shutil
import subprocess
import sys

from meshnode.gate.drivers.driver import LOCAL_HOST_COMMAND, NODES, Driver, Site
from meshnode.model.addresses import FEDERATION_PORT, Address
from meshnode.model.errors import MeshnodeError

_REMEDY = "Run it as root on Linux, with iproute2, util-linux and nftables, or use --driver local."


class Lan:
    """Network namespaces joined by a bridge, which is in a namespace too.

    The namespaces have no names. Each exists only while a child process holds it, and those end
    with this process. So none is left behind, and the machine's own network is never changed.
    """

    def __init__(self) -> None:
        if sys.platform != "linux" or os.geteuid() != 0:
            raise MeshnodeError(f"Network namespaces need root on Linux. {_REMEDY}")
        for name in ("nft", "ip", "unshare", "nsenter"):
            _program(name)
        self._holders: list[subprocess.Popen[bytes]] = []

    def open(self) -> None:
        self._ip(self._add_namespace(), "link add name br0 up type bridge")

    def add_host(self) -> tuple[str, list[str]]:
        """Returns the new host's address, and the prefix that runs a command on it."""
        switch, host = self._holders[0].pid, self._add_namespace()
        number = len(self._holders) - 1
        address = f"198.51.100.{number}"
        pair = f"type veth peer name eth0 netns {host}"
        self._ip(switch, f"link add name port{number} up master br0 {pair}")
        self._ip(host, f"address add {address}/24 dev eth0", "link set lo up", "link set eth0 up")
        return address, _nsenter(host)

    def close(self) -> None:
        while self._holders:
            holder = self._holders.pop()
            holder.kill()
            holder.communicate()

    def _add_namespace(self) -> int:
        pipe = subprocess.PIPE
        holder = subprocess.Popen(
            [_program("unshare"), "--net", "sh", "-c", "echo; exec cat"],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
        assert holder.stdout
        if not holder.stdout.readline():
            cause = holder.communicate()[1].decode(errors="replace").strip()
            raise MeshnodeError(f"No network namespace could be made: {cause}. {_REMEDY}")
        self._holders.append(holder)
        return holder.pid

    def _ip(self, pid: int, *commands: str) -> None:
        batch = [*_nsenter(pid), _program("ip"), "-batch", "-"]
        done = subprocess.run(batch, input="\n".join(commands), capture_output=True, text=True)
        if done.returncode:
            raise MeshnodeError(f"ip failed: {done.stderr.strip()}. {_REMEDY}")


def _nsenter(pid: int) -> list[str]:
    return [_program("nsenter"), "--target", str(pid), "--net"]


def _program(name: str) -> str:
    if not (path := shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")):
        raise MeshnodeError(f"{name} is not installed. {_REMEDY}")
    return path


class NetnsDriver(Driver):
    name = "netns"
    advice = "Check that `python -m meshnode --version` works for root."

    def __init__(self) -> None:
        self._lan = Lan()

    async def open(self) -> list[Site]:
        self._lan.open()
        sites = []
        for number in range(1, NODES + 1):
            ip, inside = self._lan.add_host()
            address = Address(ip, FEDERATION_PORT)
            command = (*inside, *LOCAL_HOST_COMMAND)
            sites.append(Site(f"namespace-{number}", command, address, address))
        return sites

    async def close(self) -> None:
        self._lan.close()
