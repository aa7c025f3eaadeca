"""The home as a folder: that it is there, private, and has room."""

import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from meshnode.model import limits
from meshnode.model.home import Home
from meshnode.node.doctor.case import Case
from meshnode.node.doctor.findings import Verdict, Verdicts, fail, listed, ok, shell, warn
from meshnode.node.homes import network_type

FULL_BYTES = 16 * limits.MIB
"""The WAL alone grows this large."""
LOW_BYTES = 256 * limits.MIB


def check_home(case: Case) -> Verdicts:
    home = case.home
    try:
        folder = home.path.stat()
    except (FileNotFoundError, NotADirectoryError):
        yield _no_node(home)
        return
    if not stat.S_ISDIR(folder.st_mode):
        yield fail(f"{home.path} is not a folder.", "Name the node's folder with --home.")
    elif folder.st_uid != os.geteuid():
        yield _foreign(home, folder.st_uid)
    elif not os.access(home.path, os.R_OK | os.X_OK):
        yield fail(f"{home.path} cannot be opened.", "Run:", shell("chmod", "700", home.path))
    elif not any(map(os.path.lexists, (home.node_key, home.config, home.store))):
        yield _no_node(home)
    else:
        case.has_home = True
        yield ok(str(home.path))


def check_permissions(case: Case) -> Verdicts:
    home = case.need_home()
    found = dict(_existing(home))
    foreign = [path for path, info in found.items() if info.st_uid != os.geteuid()]
    wrong = {path: info for path, info in found.items() if _has_wrong_mode(home, path, info)}
    if foreign:
        names = listed(_name(home, path) for path in foreign)
        yield fail(f"Another user owns {names}.", "Take them back:", _take_over(home))
    if wrong:
        folders = [path for path, info in wrong.items() if stat.S_ISDIR(info.st_mode)]
        modes = {"700": folders, "600": [path for path in wrong if path not in folders]}
        names = listed(f"{_name(home, p)} ({i.st_mode & 0o777:04o})" for p, i in wrong.items())
        yield fail(
            f"Open to other users, or closed to their owner: {names}.",
            "Set the modes. If someone else may have read a key, treat the host as stolen.",
            *(shell("chmod", mode, *paths) for mode, paths in modes.items() if paths),
        )
    if not foreign and not wrong:
        yield ok("The home, its keys, its store and its sockets are private.")


def check_disk(case: Case) -> Verdicts:
    home = case.need_home()
    disk = os.statvfs(home.path)
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    store = home.store.stat().st_size if home.store.exists() else 0
    room = f"{_size(free)} are free, and the store takes {_size(store)}."
    advice = "Free some space on this disk, but delete nothing in the home. To watch it:"
    if kind := network_type(home):
        yield warn(
            f"The home is on a network file system ({kind}), where SQLite can damage the store.",
            "Never open it from another host. Stop the node, move the folder to a local disk, and"
            " name it with --home or MESHNODE_HOME.",
        )
    if disk.f_flag & os.ST_RDONLY:
        yield fail(
            "The file system is read-only.",
            "A disk error can cause that. Look in the kernel's log, then mount it for writing.",
        )
    elif disk.f_files and not disk.f_favail:
        yield fail("The disk has no inodes left.", advice, shell("df", "-i", home.path))
    elif free < FULL_BYTES:
        yield fail(f"The disk is full, or nearly: {room}", advice, shell("df", "-h", home.path))
    elif free < max(LOW_BYTES, store):
        cause = "Too little room for a backup or a rebuild" if free < store else "Room is short"
        yield warn(f"{cause}: {room}", advice, shell("df", "-h", home.path))
    else:
        yield ok(room)


def _foreign(home: Home, uid: int) -> Verdict:
    """No `chown` to paste: this may be a service's home, or a system folder named by mistake."""
    owner = _user(uid)
    user = f"#{uid}" if owner == str(uid) else owner
    return fail(
        f"{home.path} belongs to {owner}, and a node serves only its own user.",
        "If it is a home that should be yours, stop its node and change the owner of its files."
        f" Otherwise run doctor as {owner}:",
        shell("sudo", "-u", user, "meshnode", "--home", home.path, "doctor"),
    )


def _no_node(home: Home) -> Verdict:
    return fail(
        f"There is no node in {home.path}.",
        "If it is elsewhere, name its folder with --home or MESHNODE_HOME. To make one here:",
        home.command("init"),
    )


def _existing(home: Home) -> Iterator[tuple[Path, os.stat_result]]:
    """What holds a secret or mail, or lets its writer act as the node."""
    fixed = (
        *(home.path, home.config, home.node_key, home.trust, home.api_keys, home.lock, home.log),
        *(home.api_socket, home.hub_socket, home.agent_keys, home.index),
    )
    patterns = ("store.db", "store.db-wal", "store.db-shm", "agents/*.key", "bundles", "bundles/*")
    for path in (*fixed, *(path for each in patterns for path in sorted(home.path.glob(each)))):
        with suppress(FileNotFoundError, PermissionError):  # the latter shows in its folder
            yield path, path.stat()


def _has_wrong_mode(home: Home, path: Path, info: os.stat_result) -> bool:
    """An editor may well leave the configuration readable, and a key need not be writable."""
    is_read_only = path == home.config or path.suffix == ".key" or path.parent.name == "bundles"
    needed = 0o700 if stat.S_ISDIR(info.st_mode) else 0o400 if is_read_only else 0o600
    barred = 0o022 if path in (home.config, home.log, home.lock) else 0o077
    return bool(info.st_mode & barred or info.st_mode & needed != needed)


def _take_over(home: Home) -> str:
    sudo = ["sudo"] if os.geteuid() else []
    return shell(*sudo, "chown", "-RH", _user(os.geteuid()), home.path)


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _name(home: Home, path: Path) -> str:
    return "the home" if path == home.path else str(path.relative_to(home.path))


def _size(count: int) -> str:
    mib = count / limits.MIB
    return f"{mib:,.1f} MiB" if mib < 1024 else f"{mib / 1024:,.1f} GiB"
