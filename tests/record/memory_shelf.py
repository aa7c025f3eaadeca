"""One node's store on a real file, written to through several logs."""

import random
from itertools import count

from meshnode.features.memory.queries import MemoryQueries
from meshnode.features.registry import REGISTRY
from meshnode.model.names import LogName
from meshnode.record.ledger import Append, Ledger
from meshnode.replication.chain import Batch
from meshnode.search.source import Filter
from meshnode.trust.local import LocalTrust
from tests.record.test_store import CARD, KEY
from tests.sim import entries
from tests.sim.disk import finish
from tests.sim.memory_model import text_of


class MemoryShelf:
    def __init__(self, db):
        self.db, self.random = db, random.Random(0)
        self._ledger = Ledger(db, REGISTRY, CARD, LocalTrust(), None, lambda: 1)
        self._ledger.open()
        self._reader = MemoryQueries.on(db)
        self._numbers = count(1)

    def memory(self, text):
        return entries.memory(self.random, "alice", "pub", text, f"{next(self._numbers)}")

    def append(self, written, log=0, bodies=True):
        name = LogName(CARD.key + bytes([log]) * 16)
        fields, contents = map(list, zip(*written, strict=True))
        for header in fields:
            header.clock = next(self._numbers)
        batch = Batch.seal(KEY, name, self._ledger.logs.head(name), fields, contents)
        self.commit(Append(batch if bodies else batch.without_bodies()))

    def commit(self, job):
        _, changes = self._ledger.commit([job])
        assert not changes.failure
        return changes

    def read(self, id_):
        """All that a node looks up before it stores, edits or deletes this memory."""
        self._reader.known([id_])
        finish(self._reader.first_versions(id_))
        finish(self._reader.load(Filter(1), [id_]))
        finish(self._reader.why_absent(id_, 1))

    def texts(self):
        listed, _ = finish(self._reader.page(Filter(1), 1000))
        return sorted(text_of(each.shown.body) for each in listed)

    def steps(self, act):
        """How many instructions SQLite runs for it. A scan adds some for each row."""
        taken = []
        self.db.set_progress_handler(lambda: taken.append(None), 1)
        act()
        self.db.set_progress_handler(None, 1)
        return len(taken)
