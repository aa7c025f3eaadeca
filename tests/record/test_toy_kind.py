"""A kind of entry that is defined outside the package: a note, with a table of its own."""

from google.protobuf.wrappers_pb2 import StringValue

from meshnode.features.registry import REGISTRY
from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES
from meshnode.record.kinds import Kind, Registry, Tables
from meshnode.record.repair.verify import view_faults
from meshnode.record.sqlite.database import Queries
from meshnode.trust.records import Revocation
from meshnode.trust.scope import EVERYTHING, Scope
from meshnode.trust.terms import Role
from tests.sim.entries import with_body


class NotesAdded(list):
    """The feature's part of a commit's changes: the texts of the new notes."""


class NoteTables(Tables):
    name = "notes"
    steps = ("CREATE TABLE notes (entry INTEGER PRIMARY KEY, text TEXT NOT NULL)",)
    by_entry = listing = ("notes",)

    def add(self, entry, text):
        self._db.execute("REPLACE INTO notes VALUES (?, ?)", (entry, text))
        self._tx.changes.of(NotesAdded).append(text)

    def remove(self, entry):
        self._db.execute("DELETE FROM notes WHERE entry = ?", (entry,))


class NoteKind(Kind):
    """By default a kind needs a body, and a scope that covers its sender and its namespace."""

    number = 1000
    tables = (NoteTables,)

    def decode(self, log, header, body):
        return decode(StringValue, body[SALT_BYTES:]).value

    def apply(self, tx, log, entries):
        for each in entries:
            tx.tables(NoteTables).add(each.entry, each.content)

    def retract(self, tx, entry, header, body):
        tx.tables(NoteTables).remove(entry)


class NoteQueries(Queries):
    def texts(self):
        return [text for (text,) in self._look_up("SELECT text FROM notes ORDER BY text")]


WITH_NOTES = Registry(*REGISTRY.parts, NoteKind())


def upgrade(*nodes):
    for node in nodes:
        node.registry = WITH_NOTES
        node.restart()


def write_note(node, text):
    fields = {"kind": NoteKind.number, "namespace": "board", "sender": "alice"}
    node.write(*with_body(node.mesh.world.random, StringValue(value=text), **fields))
    node.mesh.run()


def notes(node):
    return node.process.store.queries(NoteQueries).texts()


def test_a_note_is_replicated_and_a_node_holds_it_until_it_knows_the_kind(mesh):
    a, b, c, _ = mesh
    upgrade(a, b)
    write_note(a, "hello")
    assert notes(a) == notes(b) == ["hello"]
    assert c.held() == ["unknown kind 1000: a newer meshnode may know it"]
    upgrade(c)
    assert (notes(c), c.held()) == (["hello"], [])


def test_a_note_from_a_writer_without_the_right_is_held(mesh):
    a, b, _, _ = mesh
    upgrade(a, b)
    b.allow(a, Scope(senders=("alice",), namespaces=("other",)))
    write_note(a, "hello")
    assert notes(b) == []
    assert b.held()[0].startswith("namespace board is outside the namespaces of a")


def test_a_note_past_a_cut_is_retracted(mesh):
    a, b, admin, _ = mesh
    upgrade(a, b)
    b.allow(admin, EVERYTHING, Role.ADMIN)
    write_note(a, "before")
    cut = admin.cut_of(a)
    write_note(a, "past")
    assert notes(b) == ["before", "past"]
    admin.log(Revocation(a.key, cut))
    mesh.run()
    assert notes(b) == ["before"]


def test_verify_finds_a_lost_note_and_a_rebuild_restores_it(mesh):
    a, _, _, _ = mesh
    upgrade(a)
    write_note(a, "hello")
    a.crash()
    a.disk.db.execute("UPDATE notes SET entry = 0, text = 'wrong'")
    assert view_faults(a.disk.db, WITH_NOTES.tables)
    a.rebuild()
    a.start()
    assert (notes(a), view_faults(a.disk.db, WITH_NOTES.tables)) == (["hello"], [])


def test_a_subscriber_hears_only_of_commits_that_change_its_topic(mesh):
    a, _, _, _ = mesh
    upgrade(a)
    heard = []
    a.process.store.subscribe(NotesAdded, heard.append)
    a.send("alice", "bob", "mail").wait()
    write_note(a, "hello")
    assert heard == [["hello"]]
