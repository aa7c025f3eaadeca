"""Unix sockets at paths of any length, and the user at their other end."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PATH_BYTES = 100  # the kernel takes 104 on macOS and 108 on Linux


def connect(path: Path, timeout_s: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout_s)
        with _shortened(path) as short:
            connection.connect(short)
    except OSError:
        connection.close()
        raise
    return connection


def bind(path: Path) -> socket.socket:
    """Binds, replacing any old socket. No live node owns that: the caller has the home's lock."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _shortened(path) as short:
        listener.bind(short)
    path.chmod(0o600)
    return listener


def peer_uid(connection: socket.socket) -> int:
    """The user at the other end, as the kernel knows it."""
    if sys.platform == "darwin":
        sol_local, local_peercred, xucred_bytes = 0, 1, 76
        credentials = connection.getsockopt(sol_local, local_peercred, xucred_bytes)
    else:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    # The uid is the second 32-bit field of both `struct ucred` and `struct xucred`.
    return int(struct.unpack_from("I", credentials, 4)[0])


@contextmanager
def _shortened(path: Path) -> Iterator[str]:
    """A path that fits a socket address, through a symlink in a private folder if need be."""
    if len(os.fsencode(path)) <= _PATH_BYTES:
        yield str(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="meshnode-", dir="/tmp") as folder:
        link = Path(folder, "home")
        link.symlink_to(path.parent)
        yield str(link / path.name)
