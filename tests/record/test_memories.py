"""Memories under retention and damage, and what their deletes leave in the file."""

import random
import re
from contextlib import closing

import pytest

from meshnode.features.registry import REGISTRY
from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.memories import parse_metadata, version_of
from meshnode.record.log_reads import LogReads
from meshnode.record.repair.verify import view_faults
from meshnode.record.sqlite.database import open_for_writing
from meshnode.trust.scope import NOTHING
from meshnode.wire.v1.link_pb2 import Body
from tests.record.memory_shelf import MemoryShelf
from tests.record.test_damage import entry_of, hurt, is_sound
from tests.replication.test_memories import TEXT, has_text, store, texts
from tests.sim import entries
from tests.sim.disk import finish
from tests.sim.liar import Liar
from tests.sim.rest import check_rebuilt


def test_a_memory_is_hidden_at_its_expiry_and_erased_after_the_retention(mesh):
    a, b, _, _ = mesh
    ids = [a.remember("alice", "pub", text, ttl_s=2, w=4).wait().id for text in (TEXT, "x", "y")]
    a.edit("alice", ids[1], "extended", ttl_s=3600)
    a.edit("alice", ids[2], "cleared", ttl_s=0)
    mesh.run(3)
    assert texts(b) == ["cleared", "extended"]
    assert b.erase(retention_s=10) == 0 and has_text(b)
    mesh.run(10)
    assert b.erase(retention_s=10) == 1 and not has_text(b)
    assert texts(b) == ["cleared", "extended"]
    check_rebuilt(b)


def test_an_edit_that_cleared_the_ttl_in_time_brings_an_erased_memory_back(mesh):
    a, b, _, _ = mesh
    id_ = a.remember("alice", "pub", TEXT, ttl_s=2, w=4).wait().id
    mesh.isolate(b)
    a.edit("alice", id_, "kept", ttl_s=0)
    mesh.run(3)
    assert b.erase() == 1
    mesh.heal()
    mesh.run()
    assert texts(b) == ["kept"] and not has_text(b)


def test_an_expired_text_leaves_the_dead_branch_of_a_fork_too(mesh):
    a, b, c, _ = mesh
    other = Liar(a, a.process.replica.writer.log)
    a.remember("alice", "pub", TEXT, ttl_s=2, w=4).wait()
    assert mesh.inject(c, b, other.says("another"))
    mesh.run(3)
    assert b.held() and b.erase() == 1 and not has_text(b)


def test_a_retried_first_version_does_not_stand_in_for_a_later_one(mesh):
    a, b, _, _ = mesh
    id_ = a.remember("alice", "pub", "first", w=4).wait().id
    a.edit("alice", id_, "second", w=4).wait()
    a.remember("alice", "pub", "first", w=4).wait()
    mesh.isolate(b)
    third = entries.memory_edit(mesh.world.random, "alice", b.listed(id_)[0], "third")
    store(b, Liar(a).seal(third).without_bodies())
    assert texts(b) == ["second"]


@pytest.mark.parametrize("part", ["body", "header", "checksum", "entry row"])
def test_a_damaged_version_is_never_shown_and_is_mended_from_a_peer(mesh, part):
    a, b, _, _ = mesh
    id_ = a.remember("alice", "pub", "first", w=4).wait().id
    hurt(b, a.edit("alice", id_, "second", w=4).wait(), part)
    assert not texts(b)
    b.verify()
    mesh.run(3)
    assert texts(b) == ["second"] and is_sound(b) and not view_faults(b.disk.db, REGISTRY.tables)


@pytest.mark.parametrize("table", ["slots", "placed"])
def test_a_lost_slot_is_noticed_when_a_peer_asks_for_its_body(mesh, table):
    a, b, _, _ = mesh
    entry = entry_of(b, a.remember("alice", "pub", TEXT, w=4).wait())
    b.disk.db.execute(f"DELETE FROM {table}")
    asked = [Body(log=entry.log, position=entry.position)]
    ((answer, _),) = finish(b.process.store.queries(LogReads).read_bodies(a.key, asked))
    mesh.run(3)
    assert not answer.content and texts(b) == [TEXT]


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("part", ["header", "entry row"])
def test_damage_to_the_edit_that_cleared_a_ttl_erases_nothing(mesh, part, rebuilt):
    a, b, _, _ = mesh
    id_ = a.remember("alice", "pub", "first", ttl_s=1, w=4).wait().id
    cleared = a.edit("alice", id_, "kept", ttl_s=0, w=4).wait()
    mesh.isolate(b)
    hurt(b, cleared, part)
    b.verify()
    mesh.run(2)
    if rebuilt:
        b.crash()
        b.rebuild()
        b.start()
    assert b.erase() == 0 and texts(b) == ["first"]
    mesh.heal()
    mesh.run(3)
    assert texts(b) == ["kept"]


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("part", [None, "body", "header", "entry row"])
def test_a_delete_erases_a_version_that_is_held_or_damaged(mesh, part, held):
    a, b, c, _ = mesh
    if held:
        b.allow(a, NOTHING)
    written = a.remember("alice", "pub", TEXT * 9, w=1)
    mesh.run()
    mesh.isolate(b)
    if part:
        hurt(b, written, part)
        b.verify()
        mesh.run()
    assert has_text(b)
    store(b, Liar(c).seal(entries.memory_delete("carol", written.header)))
    assert not has_text(b)


@pytest.mark.parametrize("ttl_s", [1, None])
def test_a_damaged_body_that_no_peer_supplies_is_erased_only_if_it_has_expired(mesh, ttl_s):
    a, b, _, _ = mesh
    written = a.remember("alice", "pub", TEXT * 9, ttl_s=ttl_s, w=4).wait()
    mesh.isolate(b)
    hurt(b, written, "body")
    b.verify()
    mesh.run(2)
    b.erase()
    assert has_text(b) == bool(b.disk.rows("SELECT 1 FROM damaged")) == (not ttl_s)


@pytest.mark.parametrize("part", ["header", "entry row"])
def test_a_damaged_delete_still_counts_after_a_rebuild(mesh, part):
    a, b, _, _ = mesh
    written = a.remember("alice", "pub", TEXT, w=4).wait()
    deleted = a.delete("alice", written.id, w=4).wait()
    mesh.isolate(b)
    hurt(b, deleted, part)
    b.crash()
    b.rebuild()
    b.start()
    store(b, Liar(a).seal((written.header, written.body)))
    assert not texts(b) and not has_text(b)


def test_a_pointer_to_the_slot_of_another_memory_does_not_erase_that(mesh):
    a, b, _, _ = mesh
    gone, _ = (a.remember("alice", "pub", text, w=4).wait() for text in ("gone", "kept"))
    b.disk.db.execute("UPDATE placed SET slot = (SELECT max(slot) FROM placed)")
    a.delete("alice", gone.id, w=4).wait()
    assert texts(b) == ["kept"]


@pytest.mark.parametrize("hidden", [False, True])
def test_metadata_may_nest_so_deep_and_no_deeper_even_under_a_repeated_key(hidden):
    def nested(depth):
        value = "[" * (depth - 1) + r'"]\"[[[["' + "]" * (depth - 1)
        return f'{{"a": {value}, "{"a" if hidden else "b"}": 1}}'

    assert parse_metadata(nested(limits.JSON_DEPTH))
    with pytest.raises(InvalidError, match="nested"):
        parse_metadata(nested(limits.JSON_DEPTH + 1))


@pytest.fixture
def shelf(tmp_path):
    with closing(open_for_writing(tmp_path / "store.db")) as db:
        yield MemoryShelf(db)


def test_the_slot_of_a_deleted_memory_takes_the_next_of_its_size(shelf):
    old = [shelf.memory(f"old {number:03}") for number in range(100)]
    shelf.append(old)
    shelf.append([entries.memory_delete("alice", header) for header, _ in old[::2]])
    shelf.append([shelf.memory(f"new {number:03}") for number in range(50)])
    assert shelf.db.execute("SELECT count(*) FROM slots").fetchone() == (100,)
    kept = [f"old {number:03}" for number in range(1, 100, 2)]
    assert shelf.texts() == [f"new {number:03}" for number in range(50)] + kept


def test_no_deleted_text_stays_in_the_file_or_its_wal(shelf, tmp_path):
    def on_disk():
        files = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
        return set(map(int, re.findall(rb"<(\d{5})>", files)))

    chance, headers, deleted = random.Random(1), [], set()
    for _ in range(2):  # the second round reuses slots
        for _ in range(100):
            numbers = range(len(headers), len(headers) + 20)
            sizes = chance.choices([3, 10, 25, 60, 150, 900], [4, 8, 8, 4, 2, 1], k=len(numbers))
            written = [
                shelf.memory(f"<{number:05}>" * chance.randint(2, size))
                for number, size in zip(numbers, sizes, strict=True)
            ]
            shelf.append(written, log=chance.randrange(4))
            headers += (header for header, _ in written)
        left = sorted(set(range(len(headers))) - deleted)
        doomed = chance.sample(left, len(left) // 2)
        for start in range(0, len(doomed), 50):
            deletes = [entries.memory_delete("bob", headers[n]) for n in doomed[start:][:50]]
            shelf.append(deletes, log=chance.randrange(4))
        deleted.update(doomed)
    assert on_disk() & deleted
    assert shelf.commit(lambda ledger: ledger.erase(None)).text_to_erase is False
    assert on_disk() == set(range(len(headers))) - deleted


@pytest.mark.parametrize("lacking", ["nothing", "the first version", "later bodies", "all bodies"])
def test_an_edit_costs_the_same_after_a_long_history(shelf, lacking):
    first = shelf.memory("first")
    last = first[0]

    def edit(count):
        nonlocal last
        written = []
        for _ in range(count):
            last, body = entries.memory_version(shelf.random, "bob", last, "x", [version_of(last)])
            written.append((last, body))
        shelf.append(written, bodies="bodies" not in lacking)
        shelf.read(last.object_id)

    if lacking != "the first version":
        shelf.append([first], bodies=lacking != "all bodies")
    edit(3)
    rival = entries.memory_version(shelf.random, "carol", last, "y", [version_of(first[0])])
    shelf.append([rival], bodies="bodies" not in lacking)
    early = shelf.steps(lambda: edit(1))
    edit(300)
    assert shelf.steps(lambda: edit(1)) <= early * 1.1


def test_a_write_and_a_delete_cost_the_same_among_many_memories(shelf):
    def fill(count):
        """So many that are shown, held, and deleted."""
        shown, held, gone = ([shelf.memory("x" * 99) for _ in range(count)] for _ in range(3))
        for header, _ in held:
            header.revision = 9
        for written in (shown, held, gone, [entries.memory_delete("bob", h) for h, _ in gone]):
            shelf.append(written)

    def write_and_delete():
        header, body = shelf.memory("x" * 99)
        shelf.append([(header, body)])
        shelf.read(header.object_id)
        shelf.append([entries.memory_delete("bob", header)])
        shelf.commit(lambda ledger: ledger.erase(None))

    fill(3)
    few = shelf.steps(write_and_delete)
    fill(500)
    assert shelf.steps(write_and_delete) <= few * 1.1
