"""Scratch file systems: a tmpfs that can be filled, and an ext4 image that can lose its power."""

import errno
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from meshnode.lab.mesh import wait_for

_SEARCH_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"


class Tmpfs:
    def __init__(self, path):
        self.path = path
        self._filler = path / "filler"

    def fill(self):
        """To the last byte, as another program would."""
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as fault:
                if fault.errno != errno.ENOSPC:
                    raise

    def make_room(self):
        self._filler.unlink()


class Ext4:
    def __init__(self, folder, size_mib):
        self.path = folder / "disk"
        self._image, self._copy = folder / "image", folder / "copy"
        with self._image.open("wb") as image:
            image.truncate(size_mib << 20)
        _run("mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", self._image)

    def mount(self):
        # With a long commit interval, little reaches the image unless it is synced.
        _run("mount", "-t", "ext4", "-o", "loop,commit=600", self._image, self.path)

    def copy_unsynced(self):
        """What the device holds now, without what the kernel has yet to write to it."""

        def copied_at_rest():
            before = self._writes()
            _run("cp", "--sparse=always", self._image, self._copy)
            return before is not None and before == self._writes()

        wait_for("a copy during which the device was not written", copied_at_rest)

    def come_back_from_copy(self):
        _run("umount", self.path)
        self._copy.replace(self._image)
        self.mount()

    def _writes(self):
        """How many the device has completed, or None while one is under way."""
        device = self.path.stat().st_dev
        stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
        fields = list(map(int, stat.split()))
        return None if fields[8] else fields[4]


@contextmanager
def tmpfs(size_mib):
    with _folder() as folder:
        _run("mount", "-t", "tmpfs", "-o", f"size={size_mib}m,mode=700", "tmpfs", folder / "disk")
        yield Tmpfs(folder / "disk")


@contextmanager
def ext4(size_mib):
    with _folder() as folder:
        disk = Ext4(folder, size_mib)
        disk.mount()
        yield disk


@cache
def can_mount(kind):
    """Being root is not enough: a container may forbid mounts, or have no loop devices."""
    with suppress(OSError), kind(16):
        return True
    return False


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory(prefix="meshnode-") as name:
        mount_point = Path(name) / "disk"
        mount_point.mkdir()
        try:
            yield Path(name)
        finally:
            if mount_point.is_mount():
                _run("umount", "--lazy", mount_point)


def _run(program, *words):
    command = [shutil.which(program, path=_SEARCH_PATH) or program, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{program} failed: {done.stderr.strip()}")
