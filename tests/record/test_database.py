import sqlite3
from contextlib import closing

import pytest

from meshnode.model.errors import StorageError
from meshnode.record.sqlite import database
from meshnode.record.sqlite.database import in_lists, insert, open_for_writing
from meshnode.record.sqlite.migrations import MIGRATIONS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a home? #1%" / "store.db"


@pytest.fixture(autouse=True)
def home(path):
    path.parent.mkdir()


def pragma(db, name):
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def test_a_new_store_is_private_durable_and_current(path):
    with closing(open_for_writing(path)) as db:
        settings = [pragma(db, name) for name in ("journal_mode", "synchronous", "user_version")]
    assert settings == ["wal", 2, len(MIGRATIONS)]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_migration_runs_once_and_keeps_the_data(path, monkeypatch):
    with closing(open_for_writing(path)) as db:
        db.execute("INSERT INTO meta VALUES ('kept', x'01')")
    monkeypatch.setattr(database, "MIGRATIONS", (*MIGRATIONS, "ALTER TABLE meta ADD note"))
    for _ in range(2):
        with closing(open_for_writing(path)) as db:
            assert db.execute("SELECT * FROM meta").fetchall() == [("kept", b"\x01", None)]


def test_a_failed_migration_changes_nothing_and_holds_no_lock(path, monkeypatch):
    open_for_writing(path).close()
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", (*MIGRATIONS, "DROP TABLE meta; DROP TABLE absent"))
        with pytest.raises(StorageError, match="absent") as failure:
            open_for_writing(path)
    with closing(open_for_writing(path)) as db:
        db.execute("PRAGMA busy_timeout = 0")
        db.execute("INSERT INTO meta VALUES ('cause', ?)", (str(failure.value),))
        assert pragma(db, "user_version") == len(MIGRATIONS)


def newer(path):
    with closing(open_for_writing(path)) as db:
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")


def foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE theirs (x)")


def damaged(path):
    path.write_bytes(b"not a database" * 100)


@pytest.mark.parametrize(
    ("make", "cause"),
    [(newer, "Upgrade meshnode"), (foreign, "another program"), (damaged, "damaged")],
)
def test_a_store_that_is_not_ours_to_change_is_refused_untouched(path, make, cause):
    make(path)
    before = path.read_bytes()
    with pytest.raises(StorageError, match=cause):
        open_for_writing(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("count", [0, 1, 3, 128, 129, 1000])
def test_rows_go_in_and_come_back_in_chunks(count):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE t (x)")
        insert(db, "t", [(x,) for x in range(count)])
        found = [
            x
            for marks, chunk in in_lists(range(count))
            for (x,) in db.execute(f"SELECT x FROM t WHERE x IN ({marks})", chunk)
        ]
    assert found == list(range(count))
