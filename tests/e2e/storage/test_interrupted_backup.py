"""`backup` and `restore` leave no copy of the store when they are ended, and only read the home."""

import os
import shutil
import signal
import sqlite3
import subprocess
import zipfile
from contextlib import closing, contextmanager

import pytest

from meshnode.features.registry import REGISTRY
from meshnode.lab.mesh import PATIENCE_S, LabNode, wait_for
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.node.home_lock import lock_home
from meshnode.node.recovery import back_up, restore
from meshnode.record.repair.verify import verify_store
from meshnode.record.sqlite.database import open_for_writing
from meshnode.record.sqlite.read_only import read_store
from tests.e2e.rig import ask, cli, stop
from tests.faults.disks import can_mount, tmpfs
from tests.needs import need

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A stopped node whose store takes a while to copy."""
    node = LabNode(Home(tmp_path_factory.mktemp("large")), Config(name="large"))
    with closing(open_for_writing(node.home.store)) as db:
        db.execute("CREATE TABLE ballast (text)")
        db.execute("""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 200000)
                      INSERT INTO ballast SELECT zeroblob(200) FROM n""")
    return node


@pytest.fixture(scope="module")
def backup(large, tmp_path_factory):
    path = tmp_path_factory.mktemp("backups") / "large"
    back_up(large.home, path, overwrite=False)
    return path


@contextmanager
def paused_while_copying(command, folder):
    """The command, stopped by SIGSTOP with a copy of the store in a hidden folder."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            wait_for("the copy to begin", lambda: list(folder.glob(".*/store.db")))
            process.send_signal(signal.SIGSTOP)
            yield process
        finally:
            process.kill()


def end(process, number):
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    assert abs(process.wait(PATIENCE_S)) % 128 == number and not process.stderr.read()


def restoring(large, backup, home):
    return [*large.command()[:-1], str(home.path), "restore", str(backup)]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_during_a_backup_leaves_nothing(large, tmp_path, number):
    before = names(large.home.path)
    with paused_while_copying(large.command("backup", f"{tmp_path}/file"), tmp_path) as process:
        end(process, number)
    assert names(tmp_path) == [] and names(large.home.path) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restore_that_is_ended_can_be_repeated_and_leaves_no_copy(
    large, backup, tmp_path, number
):
    home = Home(tmp_path)
    with paused_while_copying(restoring(large, backup, home), home.path) as process:
        end(process, number)
    assert bool(list(home.path.glob(".*"))) == (number == signal.SIGKILL)
    restore(backup, home)
    assert home.store.exists() and not list(home.path.glob(".*"))


def test_the_next_holder_of_the_home_removes_a_killed_backup_but_no_running_one(large, tmp_path):
    with paused_while_copying(large.command("backup", f"{tmp_path}/file"), tmp_path) as process:
        with lock_home(large.home, 0, serving=True):
            assert list(tmp_path.glob(".*/store.db"))
        end(process, signal.SIGKILL)
    abandoned, recent = (large.home.path / f".{digit * 16}.tmp" for digit in "01")
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    recent.touch()
    with lock_home(large.home, 0, serving=True):
        assert names(tmp_path) == [] and list(large.home.path.glob(".*")) == [recent]
    recent.unlink()


def test_the_next_backup_removes_what_one_left_and_nothing_else(tmp_path):
    node = LabNode(Home(tmp_path / "home"), Config())
    folders = {
        ".meshnode-k2_x81ab": ["backup", "store.db", "store.db-journal"],
        ".meshnode-oldstore": ["store.db"],
        ".meshnode-whole123": ["backup", "node.key", "store.db"],
    }
    for folder, files in folders.items():
        (tmp_path / folder).mkdir()
        for file in files:
            (tmp_path / folder / file).write_text("text")
    back_up(node.home, tmp_path / "file", overwrite=False)
    assert names(tmp_path) == [".meshnode-oldstore", ".meshnode-whole123", "file", "home"]


def test_a_read_is_repeated_if_a_writer_comes_while_it_has_no_lock(tmp_path):
    path, seen = tmp_path / "store.db", []
    open_for_writing(path).close()
    os.utime(path, (0, 0))

    def read(db):
        seen.append(db.execute("SELECT agent FROM pauses").fetchall())
        with closing(open_for_writing(path)) as writer:
            writer.execute("INSERT INTO pauses VALUES ('bob')")
        return seen[-1]

    assert read_store(path, read) == [("bob",)] and seen[0] == []


@contextmanager
def read_only(folder):
    subprocess.run(["mount", "-o", "bind,ro", folder, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


def test_backup_and_verify_work_on_a_read_only_disk(rig, new_agent, tmp_path):
    need(can_mount(tmpfs), "the right to mount")
    [node] = rig.running(["a"])
    alice = new_agent(node)
    alice.notify(alice.agent_id, "only in the WAL", timeout_s=PATIENCE_S)
    entries = ask(node, "verify")["entries"]
    node.kill()
    crashed, without_index = (Home(tmp_path / name) for name in ("crashed", "without-index"))
    for home in (crashed, without_index):
        shutil.copytree(node.home.path, home.path, ignore=shutil.ignore_patterns("*.sock"))
    (without_index.path / "store.db-shm").unlink()
    assert b"only in the WAL" not in crashed.store.read_bytes()
    node.start()
    stop(node)

    for home in (node.home, crashed, without_index):
        file = tmp_path / f"{home.path.name}.zip"
        with read_only(home.path):
            found = verify_store(home.store, REGISTRY, lambda *_: None)
            back_up(home, file, overwrite=False)
        assert (found.entries, found.flaws, found.faults) == (entries, [], [])
        with zipfile.ZipFile(file) as archive:
            assert b"only in the WAL" in archive.read("store.db")

    with closing(sqlite3.connect(node.home.store)) as db, db:
        db.execute("UPDATE entries SET body = x'00'")
    with read_only(node.home.path):
        assert "could not be told" in cli(node, "verify", status=1).err
