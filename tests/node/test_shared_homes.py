"""Homes that other hosts or containers can reach."""

import fcntl
import subprocess
import sys

import psutil
import pytest

from meshnode.ipc import unix
from meshnode.model.errors import ConflictError, InvalidError
from meshnode.model.home import Home
from meshnode.node import background, home_lock, homes
from meshnode.node.config import Config
from meshnode.node.home_lock import HomeBusyError, lock_home, node_pid
from meshnode.node.homes import make_home

RELEASE_1_NODE = """
import fcntl, os, sys
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
print(os.getpid(), file=lock, flush=True)
print(flush=True)
sys.stdin.read()
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Adds a line to the table of mounts that psutil reads."""
    table = tmp_path / "proc/self/mounts"
    table.parent.mkdir(parents=True)
    table.write_text("/dev/sda1 / ext4 rw 0 0\n")
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path / "proc"))

    def add(folder, kind):
        point = str(folder).replace(" ", r"\040")
        table.write_text(f"{table.read_text()}server:/export {point} {kind} rw 0 0\n")

    return add


def test_the_pid_of_a_node_elsewhere_is_never_signalled_here(home):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander, home.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(bystander.pid, file=lock, flush=True)
        assert node_pid(home) == 0
        with pytest.raises(ConflictError, match="another host or in another container"):
            background.stop(home)
        with pytest.raises(HomeBusyError, match="Stop it there"), lock_home(home, 0, serving=True):
            pass
    assert bystander.returncode == 0


@pytest.mark.parametrize("platform", sorted({sys.platform, "darwin"}))
def test_a_node_whose_lock_has_only_its_pid_is_stopped(home, platform, monkeypatch):
    command = [sys.executable, "-c", RELEASE_1_NODE, home.lock]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        node.stdout.readline()
        monkeypatch.setattr(sys, "platform", platform)
        assert background.stop(home) and node.wait() == -15


@linux_only
def test_a_node_that_hides_its_files_is_known_by_its_socket(home, monkeypatch):
    monkeypatch.setattr(home_lock, "_lists_lock", lambda *_: False)
    with lock_home(home, 0, serving=True), unix.bind(home.api_socket) as listener:
        assert node_pid(home) == 0
        listener.listen()
        assert node_pid(home) == int(home.lock.read_text())


@linux_only
@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
def test_a_new_home_on_a_network_file_system_is_refused(tmp_path, mount, kind):
    share = tmp_path / "the share"
    share.mkdir()
    mount(share, "autofs")
    mount(share, kind)
    mount(share / "local", "xfs")
    (tmp_path / "link").symlink_to(share)
    for path in (share / "a/home", tmp_path / "link/home"):
        with pytest.raises(InvalidError, match=rf"network file system \({kind}\)"):
            make_home(Home(path), Config())
    assert not list(share.iterdir())
    for path in (share / "local/home", tmp_path / "the share too"):
        make_home(Home(path), Config())
        assert homes.network_warning(Home(path)) is None


@linux_only
def test_a_home_that_is_there_already_opens_with_a_warning(tmp_path, mount, monkeypatch):
    home = Home(tmp_path / "home")
    mount(tmp_path, "nfs")
    with monkeypatch.context() as allowed:
        allowed.setenv(homes.ALLOW_NETWORK_HOME, "1")
        make_home(home, Config())
    make_home(home, Config())
    with lock_home(home, 0, serving=True):
        assert "move the folder to a local disk" in homes.network_warning(home)
