"""Checks of the home's folder, disk, configuration, keys and store."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from meshnode.doors.http.tls import context_of
from meshnode.features.registry import REGISTRY
from meshnode.model import limits
from meshnode.model.errors import InvalidError, StorageError
from meshnode.model.home import Home
from meshnode.model.names import fingerprint, is_probe
from meshnode.model.text import counted, listed
from meshnode.node.config import Config, host_name
from meshnode.node.doctor.context import CheckContext
from meshnode.node.doctor.findings import (
    Finding,
    Findings,
    count_entries,
    edit,
    fail,
    ok,
    shell,
    skipped,
    warn,
)
from meshnode.node.homes import NETWORK_ADVICE, network_type, user_name
from meshnode.record.offline import read_format, read_trust
from meshnode.record.repair import verify
from meshnode.record.sqlite.database import latest_format
from meshnode.record.sqlite.version import check_sqlite
from meshnode.record.trust_copy import Found
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey
from meshnode.trust.local import LocalTrust

FULL_BYTES = 16 * limits.MIB
"""Less free space than this counts as full, since SQLite's WAL alone grows this large."""
LOW_BYTES = 256 * limits.MIB
READ_S = 3.0
"""The time limit for checking the store, which is otherwise done as in `meshnode verify`."""


def check_home(context: CheckContext) -> Findings:
    home = context.home
    try:
        folder = home.path.stat()
    except (FileNotFoundError, NotADirectoryError):
        yield _no_node(home)
        return
    if not stat.S_ISDIR(folder.st_mode):
        yield fail(f"{home.path} is not a folder.", "Name the node's folder with --home.")
    elif folder.st_uid != os.geteuid():
        yield _owned_by_another(home, folder.st_uid)
    elif not os.access(home.path, os.R_OK | os.X_OK):
        yield fail(f"{home.path} cannot be opened.", "Run:", shell("chmod", "700", home.path))
    elif not any(map(os.path.lexists, (home.node_key, home.config, home.store))):
        yield _no_node(home)
    else:
        context.has_home = True
        yield ok(str(home.path))


def check_permissions(context: CheckContext) -> Findings:
    home = context.require_home()
    found = dict(_private_files(home))
    foreign = [path for path, info in found.items() if info.st_uid != os.geteuid()]
    wrong = {path: info for path, info in found.items() if _has_wrong_mode(home, path, info)}
    if foreign:
        names = listed(_name(home, path) for path in foreign)
        yield fail(f"Another user owns {names}.", "Take them back:", _chown_command(home))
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


def check_disk(context: CheckContext) -> Findings:
    home = context.require_home()
    disk = os.statvfs(home.path)
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    store = home.store.stat().st_size if home.store.exists() else 0
    room = f"{_format_size(free)} are free, and the store takes {_format_size(store)}."
    advice = "Free some space on this disk, but delete nothing in the home. To watch it:"
    if kind := network_type(home):
        yield warn(
            f"The home is on a network file system ({kind}), where SQLite can damage the store.",
            NETWORK_ADVICE,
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


def _owned_by_another(home: Home, uid: int) -> Finding:
    """Offers no `chown`: this may be a service's home, or a system folder named by mistake."""
    owner = user_name(uid) or str(uid)
    user = f"#{uid}" if owner == str(uid) else owner
    return fail(
        f"{home.path} belongs to {owner}, and a node serves only its own user.",
        "If it is a home that should be yours, stop its node and change the owner of its files."
        f" Otherwise run doctor as {owner}:",
        shell("sudo", "-u", user, "meshnode", "--home", home.path, "doctor"),
    )


def _no_node(home: Home) -> Finding:
    return fail(
        f"There is no node in {home.path}.",
        "If it is elsewhere, name its folder with --home or MESHNODE_HOME. To make one here:",
        home.command("init"),
    )


def _private_files(home: Home) -> Iterator[tuple[Path, os.stat_result]]:
    """The paths that contain a secret or mail, or whose writer could act as the node."""
    fixed = (
        *(home.path, home.config, home.node_key, home.trust, home.api_keys, home.lock, home.log),
        *(home.api_socket, home.hub_socket, home.agent_keys, home.index),
    )
    patterns = ("store.db", "store.db-wal", "store.db-shm", "agents/*.key", "bundles", "bundles/*")
    for path in (*fixed, *(path for each in patterns for path in sorted(home.path.glob(each)))):
        with suppress(FileNotFoundError, PermissionError):  # a closed folder is itself reported
            yield path, path.stat()


def _has_wrong_mode(home: Home, path: Path, info: os.stat_result) -> bool:
    """The configuration and the log may be readable by others, and a key may be read-only."""
    is_read_only = path == home.config or path.suffix == ".key" or path.parent.name == "bundles"
    needed = 0o700 if stat.S_ISDIR(info.st_mode) else 0o400 if is_read_only else 0o600
    barred = 0o022 if path in (home.config, home.log, home.lock) else 0o077
    return bool(info.st_mode & barred or info.st_mode & needed != needed)


def _chown_command(home: Home) -> str:
    uid = os.geteuid()
    sudo = ["sudo"] if uid else []
    return shell(*sudo, "chown", "-RH", user_name(uid) or str(uid), home.path)


def _name(home: Home, path: Path) -> str:
    return "the home" if path == home.path else str(path.relative_to(home.path))


def _format_size(count: int) -> str:
    mib = count / limits.MIB
    return f"{mib:,.1f} MiB" if mib < 1024 else f"{mib / 1024:,.1f} GiB"


def check_config(context: CheckContext) -> Findings:
    home = context.require_home()
    if not home.config.exists():
        yield fail(
            f"{home.config} is missing.",
            "Put it back, or write the defaults: the host's name, and port 9077 on every"
            " interface. The key and the store are kept.",
            home.command("init"),
        )
        return
    try:
        config = Config.load(home.config)
        context.has_config = True
        if http := config.http_settings(home):
            http.check(home.config)
            context_of(http)
        if a2a := config.a2a_settings(home):
            a2a.check(home.config)
    except InvalidError as fault:
        yield fail(str(fault), "The node cannot start like this. Correct it:", edit(home.config))
    else:
        yield ok(f"{home.config.name} is valid.")


def check_keys(context: CheckContext) -> Findings:
    home = context.require_home()
    try:
        key = SigningKey.load(home.node_key)
        context.has_key = True
    except (FileNotFoundError, InvalidError) as fault:
        cause = str(fault) if isinstance(fault, InvalidError) else f"{home.node_key} is missing."
        if isinstance(fault, InvalidError) or home.store.exists():
            advice = (
                "Take it from a backup, whose file is BACKUP here. Without one, make a new node in"
                " another home and revoke this one."
            )
            yield fail(cause, advice, *_unzip_commands(home.node_key))
        else:
            yield fail(cause, "If this node is new, make its key:", home.command("init"))
    try:
        LocalTrust.load(home.trust)
        found = _compare_trust(home, key) if context.has_key else None
        context.has_trust = not (found and found.is_lost)
        if not context.has_trust:
            yield _finding_for_lost_trust(context)
        elif found and found.local != found.in_file:
            state = "older than the store's copy" if home.trust.exists() else "missing"
            advice = "The node writes it anew from its store when it starts:"
            yield warn(f"{home.trust} is {state}.", advice, *context.restart_commands())
            return
    except InvalidError as fault:
        advice = "Take it from a backup, whose file is BACKUP here, and redo later local changes."
        yield fail(str(fault), advice, *_unzip_commands(home.trust))
    if context.has_key and context.has_trust:
        yield ok(f"This node's fingerprint is {fingerprint(key.public)}.")


def check_agents(context: CheckContext) -> Findings:
    me = context.reports().status
    own = [agent for agent in context.own_agents() if not is_probe(agent, me["fingerprint"])]
    if keyless := [agent for agent in own if not _has_key(context.home, agent)]:
        yield warn(
            f"The key file is missing or damaged for {listed(keyless)}.",
            "Make a new key. Mail is kept.",
            *(context.home.command(shell("agents", "register", "--agent-id", a)) for a in keyless),
        )
    else:
        yield ok(f"{counted(len(own), 'agent')} on this node, and none lacks its key.")


def _compare_trust(home: Home, key: SigningKey) -> Found | None:
    """Compares trust.json with the store's copy. None if the store cannot be read."""
    card = Card.issue(key, host_name(), ())
    try:
        return read_trust(home, card)
    except StorageError:
        return None


def _finding_for_lost_trust(context: CheckContext) -> Finding:
    down, up = context.restart_commands()
    return fail(
        f"{context.home.trust} is missing, though the store shows that this node was in a mesh, so"
        " the node does not start.",
        "No mail is lost. Without a backup, join again with a new invite, or make this node its own"
        " root with `meshnode peer allow ITS_NAME --admin`. With one, whose file is BACKUP here,"
        " run:",
        *(down, *_unzip_commands(context.home.trust), up),
    )


def _has_key(home: Home, agent: str) -> bool:
    try:
        SigningKey.load(home.agent_key(agent))
    except (OSError, InvalidError):
        return False
    return True


def _unzip_commands(path: Path) -> tuple[str, str]:
    return shell("unzip", "-o", "BACKUP", path.name, "-d", path.parent), shell("chmod", "600", path)


class _TooLongError(Exception):
    pass


def check_store(context: CheckContext) -> Findings:
    home = context.require_home()
    try:
        check_sqlite()
    except StorageError as fault:
        version_of = shell("python3", "-c", "import sqlite3; print(sqlite3.sqlite_version)")
        yield fail(str(fault), "To see which SQLite a Python has:", version_of)
        return
    try:
        version, latest = read_format(home.store), latest_format(REGISTRY.steps)
        if 0 < version <= latest:
            found = _verify_briefly(home)
            context.has_store = True
            yield _finding_for_store(context, found)
        elif version > latest:
            yield fail(
                f"The store has format {version}, and this meshnode reads {latest}.",
                "Upgrade meshnode to the version that wrote it. The store is unharmed.",
            )
        else:
            yield skipped("There is no store yet.", "The node makes it at its next start.")
    except _TooLongError:
        context.has_store = True
        yield skipped(
            f"The store opens, but could not be read in full within {READ_S:g} s.",
            "To check every entry:",
            home.command("verify"),
        )
    except StorageError as fault:
        yield _finding_for_store_error(context, fault)


def _verify_briefly(home: Home) -> verify.Findings:
    deadline = time.monotonic() + READ_S

    def give_up_in_time(done: int, total: int) -> None:
        if done < total and time.monotonic() > deadline:
            raise _TooLongError

    return verify.verify_store(home.store, REGISTRY, give_up_in_time)


def _finding_for_store(context: CheckContext, found: verify.Findings) -> Finding:
    home = context.home
    if found.faults:
        return fail(
            f"The store's file or its views are damaged: {listed(found.faults)}.",
            "Check the disk, and make the views anew. If that does not cure it, move store.db and"
            " store.db-wal away, and peers fill the store again.",
            *map(home.command, ("down", "rebuild", "up")),
        )
    if found.flaws:
        return fail(
            f"Damage was found in {counted(len(set(found.flaws)), 'place')} in the logs.",
            "Check the disk. This has the node fetch intact copies from its peers, while it runs:",
            home.command("verify"),
        )
    return ok(f"Every chain, signature and body is sound, in {count_entries(found.entries)}.")


def _finding_for_store_error(context: CheckContext, fault: StorageError) -> Finding:
    """Advises replacing the store only if it is damaged, not for a full disk or a wrong mode."""
    home = context.home
    if not any(sign in str(fault) for sign in ("the store is damaged", "another program")):
        return fail(str(fault), "Fix the permissions and disk findings, and run doctor again.")
    aside = home.path / time.strftime("damaged-%Y%m%dT%H%M%SZ", time.gmtime())
    down, up = context.restart_commands()
    return fail(
        str(fault),
        "Check the disk, and set the store aside. Peers fill a new one. What no peer holds comes"
        " back only from a backup.",
        # One line, so that nothing is moved from under a node that has not stopped.
        f"{down} && mkdir {shell(aside)} && mv {shell(home.store)}* {shell(aside)} && {up}",
    )
