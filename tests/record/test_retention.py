"""Only settled mail is erased, for good, and its space is used again."""

import random
import re
import sqlite3
from contextlib import closing
from tempfile import NamedTemporaryFile

import pytest

from meshnode.features.mail.queries.inbox import InboxQueries, Selection
from meshnode.features.mail.tables.retention import _drop_bodies
from meshnode.features.registry import REGISTRY
from meshnode.model.errors import ConflictError
from meshnode.model.mail import mint_dedupe_key
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.database import compact, open_for_writing
from meshnode.replication.chain import Batch, genesis
from meshnode.trust.local import LocalTrust
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, ACK_STATUS_READ, ACK_STATUS_SHOWN
from tests.record.test_damage import hurt
from tests.record.test_store import CARD, KEY, LOG
from tests.sim import entries
from tests.sim.disk import finish
from tests.sim.injuries import injure
from tests.sim.liar import Liar

TEXT = "<a secret>"


def texts(node):
    return [shown.text for shown in node.inbox("bob")]


def has_text(node):
    with NamedTemporaryFile() as file, closing(sqlite3.connect(file.name)) as copy:
        node.disk.db.backup(copy)
        return TEXT.encode() in file.read()


def test_only_mail_that_has_been_acked_or_expired_for_long_enough_is_erased(mesh):
    a, b, _, _ = mesh
    kept = ["unread", "shown", "deferred", "not yet expired"]
    ids = {text: a.send("alice", "bob", text).wait().id for text in [*kept[:3], "read"]}
    a.send("alice", "bob", kept[3], ttl_s=3600)
    a.send("alice", "bob", "expired", ttl_s=0.5)
    b.write(*entries.ack("bob", [ids["shown"]], status=ACK_STATUS_SHOWN))
    b.write(*entries.ack("bob", [ids["deferred"]], status=ACK_STATUS_DEFERRED))
    b.ack("bob", ids["read"])
    mesh.run(5)
    assert b.erase(retention_s=10) == 0
    mesh.run(6)
    assert b.erase(retention_s=10) == 2
    assert texts(b) == b.unread("bob") == kept


@pytest.mark.parametrize("settled_by", ["ack", "expiry"])
def test_a_retry_after_erasure_is_one_message_and_brings_no_text_back(mesh, settled_by):
    a, b, _, _ = mesh
    ttl_s = 0.5 if settled_by == "expiry" else None
    receipt = a.send("alice", "bob", TEXT, key="k", ttl_s=ttl_s).wait()
    if settled_by == "ack":
        b.ack("bob", receipt.id)
    mesh.run()
    assert [node.erase() for node in mesh] == [1] * 4
    retry = a.send("alice", "bob", TEXT, key="k", ttl_s=ttl_s).wait()
    assert retry.met and retry.draft.duplicate
    assert isinstance(a.send("alice", "bob", "other", key="k").wait().outcome, ConflictError)
    mesh.run(0.1)
    assert b.wakes == [receipt.id]
    assert not any(texts(node) or has_text(node) for node in mesh)


def test_a_node_that_was_away_brings_no_text_back_and_stops_asking_for_it(mesh):
    a, b, c, d = mesh
    mesh.isolate(c)
    mesh.isolate(d)
    c.send("alice", "bob", TEXT, key="k", w=1)
    b.ack("bob", a.send("alice", "bob", TEXT, key="k").wait().id)
    mesh.run()
    assert (a.erase(), b.erase()) == (1, 1)
    mesh.heal()
    mesh.run(5)
    assert not has_text(a) and not has_text(b)
    assert not any(node.unread("bob") for node in mesh)
    asked = len(mesh.paths[d, a].frames)
    mesh.run(200)
    del mesh.paths[d, a].frames[:asked]
    assert not any(frame.HasField("ask_bodies") for frame in mesh.paths[d, a].frames)


def test_an_erased_entry_whose_row_was_lost_comes_back_without_its_text(mesh):
    a, b, _, _ = mesh
    b.ack("bob", a.send("alice", "bob", TEXT, key="k").wait().id)
    mesh.run()
    b.erase()
    erased = b.disk.rows("SELECT key FROM entries WHERE erased")
    injure(b.disk, erased[0][0], "entry row", None)
    b.verify()
    mesh.run(3)
    assert b.disk.rows("SELECT key FROM entries WHERE erased") == erased and not has_text(b)


def test_the_text_leaves_the_dead_branch_of_a_fork_too(mesh):
    a, b, c, _ = mesh
    other = Liar(a, a.process.replica.writer.log)
    receipt = a.send("alice", "bob", TEXT, key="k", w=4).wait()
    assert mesh.inject(c, b, other.says("another"))
    mesh.run(3)
    b.ack("bob", receipt.id).wait()
    assert b.held() and b.erase() == 1 and not has_text(b)


class Shelf:
    """One node's store on a real file."""

    def __init__(self, db):
        self.db, self._tip, self._random = db, genesis(LOG), random.Random(0)
        self.start()

    def start(self):
        self.ledger = Ledger(self.db, REGISTRY, CARD, LocalTrust(), None, lambda: 1)
        self.ledger.open()

    def exchange(self, count, per_batch=50, statuses=(ACK_STATUS_READ,)):
        """Messages of 256 bytes, and their acks."""
        for _ in range(count // per_batch):
            text = TEXT.ljust(256, ".")
            mail = [
                entries.message(self._random, "ai:alice", "ai:bob", text, mint_dedupe_key())
                for _ in range(per_batch)
            ]
            self._append(mail)
            for status in statuses:
                ids = [header.object_id for header, _ in mail]
                self._append([entries.ack("ai:bob", ids, status=status)])

    def erase(self):
        while self.ledger.commit([lambda ledger: ledger.erase(0)])[0][0]:
            pass

    def size(self):
        """Bytes in all, and in use."""
        names = ("page_size", "page_count", "freelist_count")
        size, pages, free = (self.db.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
        return size * pages, size * (pages - free)

    def _append(self, written):
        fields, bodies = map(list, zip(*written, strict=True))
        for header in fields:
            header.clock = 1_800_000_000_000_000 + self._tip.position
        batch = Batch.seal(KEY, LOG, self._tip, fields, bodies)
        self._tip = batch.head
        assert not self.ledger.commit([lambda ledger: ledger.entries.append(batch)])[1].failure


@pytest.fixture
def shelf(tmp_path):
    with closing(open_for_writing(tmp_path / "store.db")) as db:
        yield Shelf(db)


@pytest.mark.parametrize("interrupted", [False, True])
def test_erased_text_leaves_the_file_and_its_wal(shelf, tmp_path, interrupted):
    def on_disk():
        return any(TEXT.encode() in path.read_bytes() for path in tmp_path.glob("store.db*"))

    shelf.exchange(500)
    if interrupted:
        shelf.ledger.commit([lambda ledger: ledger.erase(0)])
        shelf.start()
    assert on_disk()
    shelf.erase()
    assert not on_disk()


def test_erased_mail_makes_room_for_new_mail(shelf):
    empty, _ = shelf.size()
    shelf.exchange(2000)
    first, _ = shelf.size()
    shelf.erase()
    assert shelf.size()[1] - empty < (first - empty) / 2
    shelf.exchange(1000)
    assert shelf.size()[0] <= first * 1.02


def test_compacting_removes_the_copies_that_moved_rows_leave_behind(shelf, tmp_path):
    chance, count = random.Random(1), 2000
    shelf.db.execute("BEGIN")
    for key in range(count):
        row = (key, bytes(100), b"<%05d>" % key + bytes(chance.randrange(400)))
        shelf.db.execute("INSERT INTO entries (key, header, checksum, body) VALUES (?,?,0,?)", row)
    erased = [key for key in chance.sample(range(count), count) if key % 5]
    for key in erased:
        _drop_bodies(shelf.db, [key])
    shelf.db.execute("COMMIT")
    compact(shelf.db)
    files = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert set(map(int, re.findall(rb"<(\d{5})>", files))) == set(range(0, count, 5))


def test_other_content_under_an_erased_id_is_shown_as_a_conflict(mesh):
    a, b, _, _ = mesh
    backup = a.disk.copy()
    b.ack("bob", a.send("alice", "bob", "old", key="k", w=4).wait().id)
    mesh.run()
    for node in mesh:
        node.erase()
    a.restart(backup)
    a.send("alice", "bob", "new", key="k", w=1).wait()
    mesh.run(3)
    [listed], _ = finish(InboxQueries.on(b.disk.db).page(Selection("bob", 50, unread_only=False)))
    assert listed.conflict


@pytest.mark.parametrize("acked", [True, False])
def test_a_damaged_body_that_no_peer_supplies_is_erased_only_if_it_was_acked(mesh, acked):
    a, b, _, _ = mesh
    receipt = a.send("alice", "bob", TEXT * 9, w=4).wait()
    if acked:
        b.ack("bob", receipt.id).wait()
    mesh.isolate(b)
    hurt(b, receipt, "body")
    b.verify()
    mesh.run(1)
    b.erase()
    assert has_text(b) == bool(b.disk.rows("SELECT 1 FROM damaged")) == (not acked)
