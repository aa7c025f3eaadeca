"""The first process of a sandbox. When it ends, the kernel ends every other one in there.

Its arguments are a folder to serve as /tmp, and the folders that must stay in sight. Its stdin is
a Unix socket. It sends back a listener on the sandbox's loopback, and stays until the other end
is closed.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

TMP = Path("/tmp")


def release_scratch_disks(kept):
    """A copy of another test's mount would keep its disk busy for as long as this one runs."""
    for line in Path("/proc/self/mounts").read_text().splitlines():
        point = Path(line.split()[1])
        is_needed = any(folder.is_relative_to(point) for folder in kept)
        if Path(tempfile.gettempdir()) in point.parents and not is_needed:
            subprocess.run(["umount", "--no-mtab", "--lazy", point], capture_output=True)


def replace_tmp(stand_in, kept):
    """The CLIs keep sockets in /tmp, whatever HOME is, and find their other sessions by them."""
    for folder in sorted(folder for folder in kept if TMP in folder.parents):
        point = stand_in / folder.relative_to(TMP)
        point.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "--no-mtab", "--bind", folder, point], check=True)
    subprocess.run(["mount", "--no-mtab", "--rbind", stand_in, TMP], check=True)


def main(owner, stand_in, *kept):
    assert os.getpid() == 1, "this is for new namespaces only"
    release_scratch_disks(kept)
    replace_tmp(stand_in, kept)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # orphans leave no zombies
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(owner, [b"."], [listener.fileno()])
    owner.recv(1)


if __name__ == "__main__":
    main(socket.socket(fileno=0), *map(Path, sys.argv[1:]))
