"""What commands do with a store from outside its node: inspect, copy, restore and rebuild it."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.model.home import Home
from meshnode.model.names import NodeKey
from meshnode.record.kinds import Registry
from meshnode.record.ledger import Ledger
from meshnode.record.logs import Logs
from meshnode.record.queries import RecordQueries, Stored
from meshnode.record.repair.verify import Progress
from meshnode.record.sqlite import database, slots
from meshnode.record.sqlite.database import explained, open_for_writing
from meshnode.record.sqlite.migrations import APPLICATION_ID
from meshnode.record.sqlite.read_only import read_store
from meshnode.record.trust_copy import Found, find_trust
from meshnode.trust.cards import Card
from meshnode.trust.membership import derive_policy
from meshnode.trust.policy import Policy


class Overview(NamedTuple):
    policy: Policy
    addresses: dict[NodeKey, str]
    """The addresses that each peer last announced, separated by spaces."""
    held: list[Stored]
    """The first page of the entries that are stored but refused."""
    held_count: int


def read_format(path: Path) -> int:
    """The format number: 0 if empty, 1 for another program's file, which `verify_store` refuses."""

    def read(db: sqlite3.Connection) -> int:
        (application,) = db.execute("PRAGMA application_id").fetchone()
        if application != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return 1
        return int(db.execute("PRAGMA user_version").fetchone()[0])

    return read_store(path, read) if path.exists() else 0


def read_trust(home: Home, card: Card) -> Found:
    return read_store(home.store, lambda db: find_trust(db, home.trust, card))


def read_overview(home: Home, card: Card) -> Overview:
    async def read(db: sqlite3.Connection) -> Overview:
        policy = derive_policy(card, find_trust(db, home.trust, card).local, Logs(db))
        addresses = dict(db.execute("SELECT node, addresses FROM sightings"))
        queries = RecordQueries.on(db)
        return Overview(policy, addresses, await queries.list_held(), await queries.count_held())

    return read_store(home.store, lambda db: asyncio.run(read(db)))


def copy_store(path: Path, copy: Path, registry: Registry) -> None:
    """The copy is as of one commit. It has no free pages, and so no trace of erased text."""

    def write_copy(db: sqlite3.Connection) -> None:
        database.check_version(db, path, registry.steps)
        copy.unlink(missing_ok=True)
        _allow_signals(db)
        db.execute("VACUUM INTO ?", (str(copy),))

    read_store(path, write_copy)


def revive_copy(copy: Path, registry: Registry) -> None:
    """Prepare a backup for use. Old cursors become invalid, since row numbers will differ."""
    with closing(open_for_writing(copy, registry.steps)) as db, explained(copy):
        _allow_signals(db)
        if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise StorageError(f"{copy} is damaged. Use another backup.")
        database.trust_epoch(db, replace=False)
        database.renew_epoch(db)
        db.execute("DELETE FROM replicated")


def rebuild_store(home: Home, card: Card, registry: Registry, progress: Progress) -> int:
    """Make the views anew, in one transaction, and return the number of entries.

    The caller holds the home's lock.
    """
    with closing(open_for_writing(home.store, registry.steps)) as db:
        with explained(home.store):
            local = find_trust(db, home.trust, card).local
            ledger = Ledger(db, registry, card, local, lambda _: None)
        total, done = sum(log.head.position for log in ledger.logs.by_name.values()), 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            progress(done // 2, total)

        (result,), _ = ledger.commit([lambda _: ledger.rebuild(advance)])
        if isinstance(result, MeshnodeError):
            raise StorageError(f"The views could not be rebuilt, and nothing was changed: {result}")
        with explained(home.store):
            slots.drop_unused(db)
            database.compact(db)
    return total


def _allow_signals(db: sqlite3.Connection) -> None:
    """Make SQLite call into Python regularly, because only Python code can handle a signal."""
    db.set_progress_handler(lambda: 0, 10_000)
