"""Passes admitted entries to their kinds, which keep the views, and notes the missing bodies."""

from collections import defaultdict
from collections.abc import Iterable

from meshnode.model.names import origin_of
from meshnode.record.kinds import Admitted, Registry, Transaction
from meshnode.record.logs import Log
from meshnode.record.sqlite.database import insert
from meshnode.trust.admission import header_fault
from meshnode.wire.v1.log_pb2 import Header


class Views:
    def __init__(self, tx: Transaction, registry: Registry) -> None:
        self._tx = tx
        self.kinds = registry.kinds
        tx.loaded.clear()
        for tables in registry.tables:
            tx.tables(tables)

    def add(self, log: Log, entries: Iterable[Admitted]) -> list[Admitted]:
        """Apply entries of one log, in order. Returns those whose bodies should be fetched."""
        by_kind: dict[int, list[Admitted]] = defaultdict(list)
        bodiless = []
        for each in entries:
            number: int = each.header.kind
            if not each.body:
                bodiless.append(each)
                if not (number in self.kinds and self.kinds[number].applies_without_body):
                    continue
            by_kind[number].append(each)
        for number, kind in self.kinds.items():
            if number in by_kind:
                kind.apply(self._tx, log, by_kind[number])
        missing = [each for each in bodiless if each.header.body_hash and not each.erased]
        rows = [(self._missing_under(log, each.header), each.entry) for each in missing]
        insert(self._tx.db, "missing", rows)
        return missing

    def retract(self, log: Log, entry: int, header: Header, body: bytes) -> None:
        """Undo `add`. `body` is empty if the entry was added without its body."""
        if kind := self.kinds.get(header.kind):
            kind.retract(self._tx, entry, header, body)
        if header.body_hash and not body:
            row = (self._missing_under(log, header), entry)
            self._tx.db.execute("DELETE FROM missing WHERE namespace = ? AND entry = ?", row)
            self._tx.db.execute("DELETE FROM erased_at WHERE entry = ?", (entry,))

    def on_held(self, entry: int, header: Header) -> None:
        if kind := self.kinds.get(header.kind):
            kind.on_held(self._tx, entry, header)

    def flush(self) -> None:
        for tables in self._tx.loaded.values():
            tables.flush()

    def entries_due(self) -> list[tuple[Header, bytes]]:
        """One batch for this node to append. A header made from a damaged row is left out."""
        for tables in self._tx.loaded.values():
            if due := tables.entries_due():
                return [(h, body) for h, body in due if not header_fault(self.kinds[h.kind], h)]
        return []

    def _missing_under(self, log: Log, header: Header) -> str:
        """Any peer may send this node its own bodies, so they are listed under no namespace."""
        return "" if origin_of(log.name) == self._tx.me else header.namespace
