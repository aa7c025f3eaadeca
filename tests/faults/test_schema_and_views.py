"""Flips outside the entries, where no checksum or signature reaches."""

import sqlite3
from contextlib import closing

import pytest

from tests.e2e.fork_server import ForkedNode
from tests.e2e.rig import Rig, cli, refused
from tests.faults.flips import MOVE_AWAY
from tests.faults.nodes import stop


@pytest.fixture(scope="module")
def stopped():
    """A node with one unread message, and its sound store."""
    with Rig(ForkedNode) as rig:
        [node] = rig.running(["solo"])
        with node.agent("alice") as alice:
            alice.notify("alice", "unread")
        stop(node)
        yield node, node.home.store.read_bytes()


@pytest.fixture
def node(stopped):
    node, sound = stopped
    for path in node.home.path.glob("store.db-*"):
        path.unlink()
    node.home.store.write_bytes(sound)
    return node


@pytest.mark.parametrize(
    ("sound", "flipped"),
    [
        (b"CREATE TABLE inboxes", b"CREATE T\xc1BLE inboxes"),
        (b"public_key BLOB", b"public_kez BLOB"),
    ],
    ids=["not text", "another column"],
)
def test_a_damaged_schema_is_refused_with_the_remedy(node, sound, flipped):
    content = node.home.store.read_bytes()
    assert sound in content
    node.home.store.write_bytes(content.replace(sound, flipped))
    assert MOVE_AWAY in refused(node, "verify")
    assert MOVE_AWAY in refused(node, "agents", "list")


@pytest.mark.parametrize(
    "change",
    [
        "messages SET status = status | 64",
        "messages SET stage = 2",
        "messages SET entry = entry + 64",
        "inboxes SET unread = 0",
        "inboxes SET high_watermark = 0",
    ],
)
def test_verify_finds_damage_to_the_views(node, change):
    with closing(sqlite3.connect(node.home.store)) as db, db:
        assert db.execute(f"UPDATE {change}").rowcount == 1
    assert "rebuild" in cli(node, "verify", status=1).err
    cli(node, "rebuild")
    cli(node, "verify")
