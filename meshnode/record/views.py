"""Passes admitted entries to their kinds, which keep the views, and notes the missing bodies."""

from collections import defaultdict
from collections.abc import Iterable

from meshnode.model.names import origin_of
from meshnode.record.kinds import Admitted, Transaction
from meshnode.record.logs import Log
from meshnode.record.sqlite.database import insert
from meshnode.wire.v1.log_pb2 import Header


def add(tx: Transaction, log: Log, entries: Iterable[Admitted]) -> list[Admitted]:
    """Apply entries of one log, kind by kind. Returns those whose bodies should be fetched."""
    by_kind: dict[int, list[Admitted]] = defaultdict(list)
    bodiless = []
    for each in entries:
        number: int = each.header.kind
        if not each.body:
            bodiless.append(each)
            if not (number in tx.kinds and tx.kinds[number].applies_without_body):
                continue
        by_kind[number].append(each)
    for number, kind in tx.kinds.items():
        if number in by_kind:
            kind.apply(tx, log, by_kind[number])
    missing = [each for each in bodiless if each.header.body_hash and not each.erased]
    insert(tx.db, "missing", [(_missing_under(tx, log, e.header), e.entry) for e in missing])
    return missing


def retract(tx: Transaction, log: Log, entry: int, header: Header, body: bytes) -> None:
    """Undo `add`. `body` is empty if the entry was added without its body."""
    if kind := tx.kinds.get(header.kind):
        kind.retract(tx, entry, header, body)
    if header.body_hash and not body:
        row = (_missing_under(tx, log, header), entry)
        tx.db.execute("DELETE FROM missing WHERE namespace = ? AND entry = ?", row)
        tx.db.execute("DELETE FROM erased_at WHERE entry = ?", (entry,))


def on_held(tx: Transaction, entry: int, header: Header) -> None:
    if kind := tx.kinds.get(header.kind):
        kind.on_held(tx, entry, header)


def _missing_under(tx: Transaction, log: Log, header: Header) -> str:
    """The namespace in `missing`: none for this node's entries, since any peer may serve them."""
    return "" if origin_of(log.name) == tx.me else header.namespace
