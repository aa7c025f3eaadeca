"""Partitions a host from others by dropping their packets, in an nftables table of its own."""

import ipaddress
import os
import shutil
import subprocess
import threading

from meshnode.model.errors import MeshnodeError


class Firewall:
    def __init__(self) -> None:
        self._table = f"inet meshnode_gate_{os.urandom(4).hex()}"
        self._has_rules = False
        self._is_closed = False
        self._lock = threading.Lock()

    def block(self, sources: list[str], ports: list[int]) -> None:
        """Blocks only these ports, so that an ssh connection from one of the sources survives."""
        listed = ", ".join(str(int(port)) for port in sorted(set(ports)))
        rules = "".join(
            f"{'ip' if ip.version == 4 else 'ip6'} saddr {ip} tcp {end} {{ {listed} }} drop\n"
            for ip in map(ipaddress.ip_address, sources)
            for end in ("sport", "dport")
        )
        chain = f"chain inbound {{\ntype filter hook input priority 0\n{rules}}}"
        with self._lock:
            if self._is_closed:
                raise MeshnodeError("The host is being cleaned.")
            _nft(f"table {self._table} {{\n{chain}\n}}\n")
            self._has_rules = True

    def unblock(self) -> None:
        with self._lock:
            if self._has_rules:
                _nft(f"delete table {self._table}\n")
                self._has_rules = False

    def close(self) -> None:
        """Removes the rules, including any that another thread is adding at this moment."""
        self._is_closed = True
        self.unblock()


def _nft(script: str) -> None:
    program = shutil.which("nft", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    remedy = "A partition needs nftables on each host, and root or sudo without a password."
    if not program or (sudo and not shutil.which("sudo")):
        raise MeshnodeError(f"{'sudo' if program else 'nft'} is not installed. {remedy}")
    done = subprocess.run([*sudo, program, "-f", "-"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise MeshnodeError(f"nft failed: {done.stderr.strip()}. {remedy}")
