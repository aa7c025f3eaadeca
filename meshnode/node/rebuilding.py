"""Rebuilds the views of a stopped node."""

import time
from contextlib import closing

from meshnode.features.registry import REGISTRY
from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.model.home import Home
from meshnode.node.home_lock import lock_home
from meshnode.node.homes import card_of
from meshnode.record import slots
from meshnode.record.ledger import Ledger
from meshnode.record.repair.verify import Progress
from meshnode.record.sqlite.database import compact, explained, open_for_writing
from meshnode.record.trust_copy import find_trust


def rebuild_views(home: Home, progress: Progress) -> int:
    """In one transaction, so it can be interrupted. Returns the number of entries."""
    card = card_of(home)
    with (
        lock_home(home, 0.0, serving=False),
        closing(open_for_writing(home.store, REGISTRY.steps)) as db,
    ):
        with explained(home.store):
            local = find_trust(db, home.trust, card).local
            ledger = Ledger(
                db, REGISTRY, card, local, lambda _: None, lambda: time.time_ns() // 1_000_000
            )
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
            compact(db)
    return total
