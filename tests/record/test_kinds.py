"""What the record promises to kinds, beyond what `test_toy_kind.py` shows."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import meshnode
from meshnode.features.registry import REGISTRY
from meshnode.model.errors import StorageError
from meshnode.record.kinds import Registry
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.database import migrate_features, open_for_writing
from meshnode.record.sqlite.migrations import MIGRATIONS
from meshnode.trust.local import LocalTrust
from tests.record.test_store import CARD
from tests.record.test_toy_kind import WITH_NOTES, NoteKind, NoteTables, notes, upgrade, write_note


def test_a_release_without_the_kind_refuses_a_store_that_has_its_table(tmp_path):
    for _ in range(2):
        with closing(open_for_writing(tmp_path / "store.db", WITH_NOTES.steps)) as db:
            Ledger(db, WITH_NOTES, CARD, LocalTrust(), None)
    with pytest.raises(StorageError, match="Upgrade meshnode"):
        open_for_writing(tmp_path / "store.db", REGISTRY.steps)


def test_two_kinds_cannot_have_one_number():
    with pytest.raises(ValueError, match="number 1000"):
        Registry(NoteKind(), NoteKind())


def test_a_later_step_runs_once_on_a_store_that_has_had_the_first(tmp_path):
    class Altered(NoteTables):
        steps = (*NoteTables.steps, "ALTER TABLE notes ADD colour")

    for registry in (WITH_NOTES, Registry(Altered), Registry(Altered)):
        with closing(open_for_writing(tmp_path / "store.db", registry.steps)) as db:
            Ledger(db, registry, CARD, LocalTrust(), None)
            columns = len(db.execute("SELECT * FROM notes").description)
    assert columns == 3


def test_a_body_moves_into_a_slot_when_its_kind_becomes_known(mesh):
    class Erasable(NoteKind):
        in_slot = True

    a, b, _, _ = mesh
    upgrade(a)
    write_note(a, "hello")
    b.registry = Registry(*REGISTRY.parts, Erasable())
    b.restart()
    assert notes(b) == ["hello"]
    assert b.disk.rows("SELECT body FROM entries JOIN placed ON entry = key") == [(b"",)]


def test_the_record_names_no_kind_or_table_of_a_feature():
    root = Path(meshnode.__file__).parent
    files = {*root.glob("record/**/*.py"), *root.glob("replication/*.py")}
    files |= {root / "trust/admission.py", root / "model/entries.py"}
    tables = {"inboxes", "erasures", "tombstones", "interests", "tasks", "pauses"}
    tables |= {name for each in REGISTRY.tables for name in (*each.by_entry, *each.derived)}
    named = re.compile(rf"\bKIND_[A-Z]|\b(FROM|JOIN|INTO|UPDATE) ({'|'.join(tables)})\b")
    files.remove(root / "record/sqlite/migrations.py")
    assert [each.name for each in files if named.search(each.read_text())] == []


def test_a_failed_step_leaves_the_store_at_the_step_before(tmp_path):
    class Broken(NoteTables):
        steps = (*NoteTables.steps, "ALTER TABLE notes ADD colour; SELECT no_such_column")

    with closing(open_for_writing(tmp_path / "store.db")) as db, pytest.raises(sqlite3.Error):
        Ledger(db, Registry(Broken), CARD, LocalTrust(), None)
    with closing(open_for_writing(tmp_path / "store.db", WITH_NOTES.steps)) as db:
        assert len(db.execute("SELECT * FROM notes").description) == 2


def test_no_step_runs_again_when_its_count_cannot_be_read():
    class LockedOnce(sqlite3.Connection):
        def execute(self, sql, *parameters):
            if "steps/" in sql and faults:
                raise faults.pop()
            return super().execute(sql, *parameters)

    steps, faults = {"count": ["INSERT INTO runs VALUES (1)"]}, []
    with closing(sqlite3.connect(":memory:", factory=LockedOnce)) as db:
        db.executescript(f"{MIGRATIONS[0]}; CREATE TABLE runs (one)")
        migrate_features(db, steps)
        faults.append(sqlite3.OperationalError("database is locked"))
        faults[0].sqlite_errorcode = sqlite3.SQLITE_BUSY
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            migrate_features(db, steps)
        assert db.execute("SELECT count(*) FROM runs").fetchone() == (1,)


def test_held_entries_are_judged_again_when_one_kind_takes_the_place_of_another(mesh):
    class Other(NoteKind):
        number = 1001

    a, b, _, _ = mesh
    upgrade(a)
    b.registry = Registry(*REGISTRY.parts, Other())
    b.restart()
    write_note(a, "hello")
    assert b.held()
    upgrade(b)
    assert (notes(b), b.held()) == (["hello"], [])
