"""Creates a home, and checks that its folder, owner and file system are safe for one."""

import os
import pwd
import shlex
from contextlib import suppress
from pathlib import Path

from meshnode.client.identity import Identity
from meshnode.federation.interfaces import own_addresses
from meshnode.model.errors import DeniedError, InvalidError
from meshnode.model.home import Home, sync_to_disk, write_private
from meshnode.node.config import Config
from meshnode.record.sqlite.version import check_sqlite
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey

ALLOW_NETWORK_HOME = "MESHNODE_ALLOW_NETWORK_HOME"
NETWORK_ADVICE = (
    "Never open it from another host. Stop the node, move the folder to a local disk, and name it"
    " with --home or MESHNODE_HOME."
)

_NETWORK_TYPES = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "davfs", "afs"),
    *("ceph", "ceph-fuse", "glusterfs", "lustre", "gpfs", "beegfs", "juicefs"),
    *("sshfs", "rclone", "s3fs", "gcsfuse"),
}


def is_initialised(home: Home) -> bool:
    return home.node_key.exists() and home.config.exists()


def make_home(home: Home, config: Config) -> None:
    """Adds what is missing. Never overwrites a key or a configuration."""
    make_folder(home)
    if home.store.exists() and not home.node_key.exists():
        raise InvalidError(
            f"{home.path} has a store but no node.key, and a new key would be a new node. Put the"
            " key back from a backup, or use another home."
        )
    with suppress(FileExistsError):
        write_private(home.config, config.to_text().encode(), replace=False)
    with suppress(FileExistsError):
        SigningKey.generate().save(home.node_key)


def make_folder(home: Home) -> None:
    check_sqlite()
    if not home.node_key.exists():
        _check_not_on_network(home)
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    _check_not_shared(home)
    home.path.chmod(0o700)
    sync_to_disk(home.path.parent)


def _check_not_shared(home: Home) -> None:
    """Making a folder such as /tmp private would lock its other users out."""
    if home.config.exists() or home.node_key.exists() or not home.path.stat().st_mode & 0o077:
        return
    if any(path.name != "lost+found" for path in home.path.iterdir()):
        raise InvalidError(
            f"{home.path} holds other files and is open to other users, but a home is private."
            f" Nothing was changed. Use a folder of its own, such as {home.path / 'meshnode'}."
        )


def card_of(home: Home) -> Card:
    key, config = Identity(home).key(), Config.load(home.config)
    return Card.issue(key, config.name, own_addresses(config.listen, config.advertise))


def check_owner(home: Home) -> None:
    """Refuses root in another user's home: it would leave files that the owner cannot open."""
    if os.geteuid() != 0 or not home.node_key.exists():
        return
    if uid := home.node_key.stat().st_uid:
        owner = user_name(uid) or f"#{uid}"
        raise DeniedError(
            f"{home.path} belongs to another user. Nothing was changed. Run the command as that"
            f" user: sudo -u {shlex.quote(owner)} meshnode --home {shlex.quote(str(home.path))} ..."
        )


def user_name(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None


def network_type(home: Home) -> str | None:
    """The type of the store's file system if it is a network one, where SQLite's WAL is unsafe."""
    import psutil

    store, kind = Path(os.path.realpath(home.store)), ""
    with suppress(OSError):
        kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
        kind = next((kinds[path] for path in (store, *store.parents) if path in kinds), "")
    return kind if kind.removeprefix("fuse.") in _NETWORK_TYPES else None


def _check_not_on_network(home: Home) -> None:
    if (kind := network_type(home)) and os.environ.get(ALLOW_NETWORK_HOME) != "1":
        raise InvalidError(
            f"{_network_risk(home, kind)} Nothing was changed. Name a folder on a local disk with"
            " --home or MESHNODE_HOME. If this host has none, and no other host will ever open"
            f" this home, set {ALLOW_NETWORK_HOME}=1."
        )


def network_warning(home: Home) -> str | None:
    """Only a new home on a network file system is refused. An existing one gets this warning."""
    kind = network_type(home)
    return f"{_network_risk(home, kind)} {NETWORK_ADVICE}" if kind else None


def _network_risk(home: Home, kind: str) -> str:
    return f"{home.path} is on a network file system ({kind}), where SQLite can damage the store."
