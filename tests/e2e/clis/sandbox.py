"""Namespaces with no network but loopback and a /tmp of their own, whose processes end together."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import meshnode
from meshnode.lab.mesh import PATIENCE_S
from tests.needs import need

_UNSHARE = ("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
_INIT = Path(__file__).with_name("sandbox_init.py")
_PRODUCT = (Path(meshnode.__file__).parents[1], sys.prefix, sys.base_prefix)


@dataclass(frozen=True)
class Sandbox:
    pid: int
    listener: socket.socket
    """A socket that listens on the sandbox's loopback, and that the test serves from outside."""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    def command(self, folder, *words):
        spaces = f"/proc/{self.pid}/ns"
        entered = (f"--net={spaces}/net", f"--mount={spaces}/mnt")
        # The folder is entered afterwards: one opened outside has no path in these mounts.
        inside = ("env", "--chdir", folder, *words)
        return ["nsenter", *entered, f"--pid={spaces}/pid_for_children", *map(str, inside)]


def need_sandboxes():
    need(os.geteuid() == 0, "root, to make network namespaces")
    programs = ("ip", "mount", "unshare", "nsenter")
    need(all(map(shutil.which, programs)), "ip, mount, unshare and nsenter")
    allowed = subprocess.run([*_UNSHARE, "true"], capture_output=True)
    need(allowed.returncode == 0, "the right to make network, mount and process namespaces")


@contextmanager
def open_sandbox(*kept):
    """Of what lies in /tmp, only the product and the `kept` folders can be seen inside."""
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryDirectory(prefix="meshnode-") as stand_in:
        with theirs:
            command = [*_UNSHARE, sys.executable, "-I", _INIT, stand_in, *_PRODUCT, *kept]
            init = subprocess.Popen(command, stdin=theirs)
        try:
            ours.settimeout(PATIENCE_S)
            _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
            assert descriptors, "the sandbox's first process failed"
            with socket.socket(fileno=descriptors[0]) as listener:
                routes = Path(f"/proc/{init.pid}/net/route").read_text().splitlines()[1:]
                assert not routes, "the sandbox has a way out"
                yield Sandbox(init.pid, listener)
        finally:
            ours.close()
            init.wait(PATIENCE_S)
