"""Whole copies of a store: taking one while it is in use, and bringing one back into use."""

import sqlite3
from contextlib import closing
from pathlib import Path

from meshnode.model.errors import StorageError
from meshnode.store.database import (
    check_version,
    explained,
    open_for_writing,
    read_only_uri,
    renew_epoch,
)
from meshnode.store.sqlite_version import check_sqlite


def copy_store(path: Path, copy: Path) -> None:
    """As of one commit, and without free pages, so with no trace of what was erased."""
    check_sqlite()
    with explained(path), closing(sqlite3.connect(read_only_uri(path), uri=True)) as db:
        check_version(db, path)
        db.execute("VACUUM INTO ?", (str(copy),))


def revive_copy(copy: Path) -> None:
    """Its inboxes will number new mail differently from the original's, so its cursors end."""
    with closing(open_for_writing(copy)) as db, explained(copy):
        if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise StorageError(f"{copy} is damaged. Use another backup.")
        renew_epoch(db)
        db.execute("DELETE FROM replicated")
