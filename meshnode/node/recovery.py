"""Backs up a home, restores one, and rebuilds a stopped node's views (its derived tables).

A backup is a zip file with the home's keys, configuration and trust, and a copy of its store.
"""

import errno
import json
import os
import re
import shutil
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from meshnode import __version__
from meshnode.features.registry import REGISTRY
from meshnode.model.errors import ConflictError, InvalidError, MeshnodeError
from meshnode.model.home import Home, sync_to_disk
from meshnode.node import temp_folders
from meshnode.node.home_lock import lock_home
from meshnode.node.homes import card_of, make_folder
from meshnode.record.offline import copy_store, rebuild_store, revive_copy
from meshnode.record.repair.verify import Progress
from meshnode.trust.local import LocalTrust

FORMAT = 1

_MANIFEST = "meshnode-backup.json"
_MEMBER = re.compile(
    r"config\.toml|node\.key|(trust|api-keys|bindings)\.json|store\.db|agents/[0-9a-f]{32}\.key"
)
_SMALL_BYTES = 256 * 1024 * 1024
"""The limit on the total size of all files but the store."""
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError),
    *(OverflowError, RuntimeError, OSError),
)
"""The exceptions that zipfile and json raise on damaged input."""


def back_up(home: Home, target: Path, *, overwrite: bool) -> None:
    """The node may be running. `target` gets mode 0600, and never holds a partial backup."""
    card_of(home)
    if target.is_dir() or (os.path.lexists(target) and not overwrite):
        raise ConflictError(
            f"{target} already exists. Name a new file, or replace it with --force."
        )
    if target.parent.resolve() in (home.path.resolve(), home.agent_keys.resolve()):
        raise InvalidError("A backup inside the home is lost with it. Name a file elsewhere.")
    if not target.parent.is_dir():
        raise InvalidError(f"There is no folder {target.parent}. Make it, or name another file.")
    with temp_folders.for_backup(home, target.parent) as (draft, store):
        with zipfile.ZipFile(
            draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            # Copy the store first, because the backup's trust files must not be older than it.
            if home.store.exists():
                copy_store(home.store, store, REGISTRY)
                store.chmod(0o600)
                archive.write(store, store.name)
                store.unlink()
            keys = (home.node_key, home.api_keys, *home.agent_keys.glob("*.key"))
            for path in (home.config, home.trust, home.bindings, *keys):
                if path.exists():
                    archive.write(path, path.relative_to(home.path))
            manifest = {"format": FORMAT, "version": __version__, "files": len(archive.filelist)}
            archive.writestr(_MANIFEST, json.dumps(manifest))
        sync_to_disk(draft)
        with temp_folders.uninterrupted():
            if not overwrite:
                target.touch(0o600, exist_ok=False)  # not os.link: removable disks may lack it
            draft.replace(target)
    sync_to_disk(target.parent)


def restore(source: Path, home: Home) -> None:
    """Installs the key last, so that an interrupted restore leaves no usable node behind."""
    _check_empty(home)
    with source.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = _members(archive)
                make_folder(home)
                with lock_home(home, 0.0, serving=False):
                    _check_empty(home)
                    _unpack(source, archive, members, home)
        except _CORRUPTION_ERRORS as fault:
            # Damage can cause a seek before the file's start. Any other OSError is the disk's.
            if isinstance(fault, OSError) and fault.errno != errno.EINVAL:
                raise
            raise InvalidError(
                f"{source} is not a meshnode backup, or is damaged or cut off. Nothing was"
                " restored. Use a file that `meshnode backup` wrote."
            ) from None


def _check_empty(home: Home) -> None:
    wal = Path(f"{home.store}-wal")
    keys = (home.agent_keys, home.api_keys)
    parts = (home.node_key, home.config, home.store, home.trust, *keys, wal)
    if found := [path.name for path in parts if os.path.lexists(path)]:
        raise ConflictError(
            f"{home.path} is not empty: it has {', '.join(found)}. Nothing was changed. Restore"
            " into a new folder, or stop the node and move this one away."
        )


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The files to unpack. Only known names are accepted, so none lands outside the home."""
    if any(each.compress_type not in _METHODS for each in archive.infolist()):
        raise zipfile.BadZipFile
    with archive.open(_MANIFEST) as file:
        manifest = json.loads(file.read(4096))
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise zipfile.BadZipFile
    if manifest["format"] > FORMAT:
        raise InvalidError(
            "This backup comes from a newer meshnode. Upgrade, and restore it again."
        )
    members = [each for each in archive.infolist() if each.filename != _MANIFEST]
    names = {each.filename for each in members if _MEMBER.fullmatch(each.filename)}
    small = sum(each.file_size for each in members if each.filename != "store.db")
    # No checksum covers a zip file's index, so damage there could drop the store unnoticed.
    whole = len(names) == len(members) == manifest["files"] and {"node.key", "config.toml"} <= names
    if small > _SMALL_BYTES or not whole:
        raise zipfile.BadZipFile
    return members


def _unpack(
    source: Path, archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], home: Home
) -> None:
    with temp_folders.for_restore(home) as draft:
        draft.agent_keys.mkdir(0o700)
        for member in members:
            path = draft.path / member.filename
            path.touch(0o600)
            with archive.open(member) as packed, path.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            sync_to_disk(path)
        sync_to_disk(draft.agent_keys)
        try:
            _prepare_restored(draft)
        except MeshnodeError as fault:
            cause = str(fault).replace(f"{draft.path}/", "its ")
            raise type(fault)(f"Nothing was restored from {source}: {cause}") from None
        data = (draft.store, draft.trust, draft.agent_keys, draft.api_keys, draft.bindings)
        with temp_folders.uninterrupted():
            for path in (*data, draft.config, draft.node_key):
                if path.exists():
                    path.replace(home.path / path.name)
                    sync_to_disk(home.path)


def _prepare_restored(draft: Home) -> None:
    card_of(draft)
    if draft.trust.exists():  # drop the open invites, which may have been used since
        replace(LocalTrust.load(draft.trust), invites={}).save(draft.trust)
    if draft.store.exists():
        revive_copy(draft.store, REGISTRY)


def rebuild_views(home: Home, progress: Progress) -> int:
    """Rebuilds in one transaction, so it can be interrupted. Returns the number of entries."""
    card = card_of(home)
    with lock_home(home, 0.0, serving=False):
        return rebuild_store(home, card, REGISTRY, progress)
