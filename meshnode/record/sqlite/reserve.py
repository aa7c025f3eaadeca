"""A file that holds back disk space, so that a few vital writes still work on a full disk."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from meshnode.model import limits
from meshnode.record.sqlite.database import may_lack_room, truncate_wal

RESERVE_BYTES = 20 * limits.MIB
"""It has to cover a checkpoint, which can grow the store by the 16 MiB of a whole WAL."""
_STEP_BYTES = 256 * limits.KIB
_BLOCK_BYTES = 4 * limits.KIB


class Need(Enum):
    """How much of the reserve a write may use."""

    ORDINARY = auto()
    """None of it."""
    CLEANUP = auto()
    """All but the last eighth. This is for acks, deletes, expiry and retention."""
    CONTROL = auto()
    """All of it. This is for pauses, and for changes to the rights of peers, agents and keys."""


class Reserve:
    """Only the store's writer uses it. The file stays open, in case descriptors run out later."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._size = min(RESERVE_BYTES, shutil.disk_usage(store.parent).total // 8 or RESERVE_BYTES)
        self._eighth = self._size // 8
        self._file = os.open(store.with_name("reserve"), os.O_WRONLY | os.O_CREAT, 0o600)
        self._reserved = self._reserved_at_start = os.fstat(self._file).st_size
        self.is_full = False
        """The disk has too little room beside the reserve, so ordinary writes are refused."""
        self._shrink_to(self._reserved - 2 * _STEP_BYTES)  # Opening the store needs some space.

    def close(self) -> None:
        self._grow_to(self._reserved_at_start)  # Otherwise failed starts would use it all up.
        os.close(self._file)

    @property
    def is_tight(self) -> bool:
        """While this is true, `take_back` has to follow every commit."""
        return self.is_full or self._reserved < self._size

    def limit_wal(self, db: sqlite3.Connection) -> None:
        """Checkpoint sooner on a small disk, so that its smaller reserve covers a checkpoint."""
        if self._size < RESERVE_BYTES:
            db.execute(f"PRAGMA wal_autocheckpoint = {self._size // 2 // _pragma(db, 'page_size')}")

    def lend(self, need: Need) -> Iterator[None]:
        """Yields once for each attempt at a write, after freeing more of the reserve.

        It frees little at first, because other programs can take the space.
        """
        floor = 0 if need is Need.CONTROL else self._eighth
        if need is Need.ORDINARY or self._reserved < floor:
            return
        step = _STEP_BYTES
        while True:
            is_last = self._reserved - step <= floor
            self._shrink_to(max(self._reserved - step, floor))
            yield
            if is_last:
                return
            step *= 2

    def take_back(self, db: sqlite3.Connection) -> None:
        """Fills the reserve as far as the disk allows, and finds out whether the disk is full."""
        keep = self._size
        self.is_full = not self._has_room_beside(keep)
        if self.is_full:
            with suppress(sqlite3.Error, OSError):
                self._empty_wal(db)
                if not self._has_room_beside(keep):
                    # Pages that retention has freed are room too, though the disk does not show it.
                    free = _pragma(db, "freelist_count") * _pragma(db, "page_size")
                    keep -= min(free, keep // 2)
                self.is_full = not self._has_room_beside(keep)
        self._shrink_to(self._size if self.is_full else keep)

    def _has_room_beside(self, keep: int) -> bool:
        """Grow to `keep` and try to allocate more, since a quota does not show in free space."""
        self._grow_to(keep)
        size = keep + self._eighth
        return self._free_bytes() >= size - self._reserved and self._grow_to(size)

    def _free_bytes(self) -> int:
        """The disk's free space. A file system that gives no figures is taken to have plenty."""
        with suppress(OSError):
            if (disk := os.fstatvfs(self._file)).f_blocks:
                return (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
        return 2 * RESERVE_BYTES

    def _empty_wal(self, db: sqlite3.Connection) -> None:
        """Checkpoint only if it will fit, since one that fails keeps the space that it took."""
        needed = _pragma(db, "page_count") * _pragma(db, "page_size")
        growth = max(needed - self._store.stat().st_size, 0)
        if growth <= self._reserved * 7 // 8:
            self._shrink_to(self._reserved - growth - growth // 16)
            truncate_wal(db)

    def _grow_to(self, size: int) -> bool:
        """Returns False if the disk has no room for all of it."""
        step = self._free_bytes()
        while self._reserved < size and step >= _BLOCK_BYTES:
            count = min(step, size - self._reserved)
            try:
                _allocate(self._file, self._reserved, count)
                self._reserved += count
            except OSError as fault:
                self._shrink_to(self._reserved)
                if not may_lack_room(fault):
                    return True
                step = count // 2
            step = min(step, self._free_bytes())
        return self._reserved >= size

    def _shrink_to(self, size: int) -> None:
        self._reserved = max(min(size, self._reserved), 0)
        with suppress(OSError):  # The commit that needs the space will report the error.
            if os.fstat(self._file).st_size > self._reserved:
                os.ftruncate(self._file, self._reserved)


def _allocate(file: int, start: int, count: int) -> None:
    """Take disk space. If `fallocate` takes none, write random bytes, which cannot compress."""
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file, start, count)
        except OSError as fault:
            if may_lack_room(fault):
                raise
        if os.fstat(file).st_blocks * 512 >= start + count:
            return
    end = start + count
    while start < end:
        start += os.pwrite(file, os.urandom(min(end - start, _STEP_BYTES)), start)


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
