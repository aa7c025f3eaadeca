"""Finds a home that is on a network file system, where SQLite's WAL is not safe."""

import os
from contextlib import suppress
from pathlib import Path

from meshnode.model.errors import InvalidError
from meshnode.model.home import Home

ALLOW = "MESHNODE_ALLOW_NETWORK_HOME"

_NETWORK_TYPES = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "davfs", "afs"),
    *("ceph", "ceph-fuse", "glusterfs", "lustre", "gpfs", "beegfs", "juicefs"),
    *("sshfs", "rclone", "s3fs", "gcsfuse"),
}


def network_type(home: Home) -> str | None:
    """Of the file system that the store is on, or would be made on, if that is a network one."""
    import psutil

    store, kind = Path(os.path.realpath(home.store)), ""
    with suppress(OSError):
        kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
        kind = next((kinds[path] for path in (store, *store.parents) if path in kinds), "")
    return kind if kind.removeprefix("fuse.") in _NETWORK_TYPES else None


def check_new_home(home: Home) -> None:
    if (kind := network_type(home)) and os.environ.get(ALLOW) != "1":
        raise InvalidError(
            f"{_danger(home, kind)} Nothing was changed. Name a folder on a local disk with --home"
            f" or MESHNODE_HOME. If this host has none, and no other host will ever open this"
            f" home, set {ALLOW}=1."
        )


def network_warning(home: Home) -> str | None:
    """A home that is there already still opens."""
    if kind := network_type(home):
        return (
            f"{_danger(home, kind)} Never open it from another host. Stop the node, move the"
            " folder to a local disk, and name it with --home or MESHNODE_HOME."
        )
    return None


def _danger(home: Home, kind: str) -> str:
    return f"{home.path} is on a network file system ({kind}), where SQLite can damage the store."
