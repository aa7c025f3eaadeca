"""What the index and the memory service read from a real store."""

from contextlib import closing

import pytest

from meshnode.features.memory.queries import IndexSource, MemoryQueries
from meshnode.record.sqlite.database import open_for_writing
from tests.record.memory_shelf import MemoryShelf
from tests.sim import entries
from tests.sim.disk import finish


@pytest.fixture
def shelf(tmp_path):
    with closing(open_for_writing(tmp_path / "store.db")) as db:
        yield MemoryShelf(db)


def test_a_read_keeps_the_order_and_gives_none_for_a_deleted_memory(shelf, tmp_path):
    kept, deleted = shelf.memory("kept"), shelf.memory("deleted")
    shelf.append([kept, deleted, entries.memory_delete("alice", deleted[0])])
    source = IndexSource(tmp_path / "store.db")
    gone, memory = source.read([deleted[0].object_id, kept[0].object_id]).values()
    assert (gone, memory.version.content, memory.sender) == (None, "kept", "alice")
    assert [(id_, stamp) for id_, _, stamp in source.stamps()] == [
        (kept[0].object_id, memory.stamp)
    ]


def test_a_read_ends_after_about_a_mebibyte(shelf, tmp_path):
    memories = [shelf.memory("x" * 400_000) for _ in range(5)]
    for each in memories:
        shelf.append([each])
    ids = [header.object_id for header, _ in memories]
    assert list(IndexSource(tmp_path / "store.db").read(ids)) == ids[:3]


def test_a_memory_counts_as_expired_only_from_its_expiry(shelf):
    header, body = entries.memory(shelf.random, "alice", "pub", "text", "key", expires_at_ms=100)
    shelf.append([(header, body)])
    why_absent = MemoryQueries.on(shelf.db).why_absent
    assert finish(why_absent(header.object_id, 99)) == ("pub", "bodiless")
    assert finish(why_absent(header.object_id, 100)) == ("pub", "expired")
    assert finish(why_absent(bytes(20), 100)) == ("", "unknown")
