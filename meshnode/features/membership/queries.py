"""Local notes on how other nodes receive this one. `doctor` reads them beside the running node."""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from meshnode.model.decoding import decode
from meshnode.record.copies import read_store
from meshnode.trust.scope import Scope
from meshnode.wire.v1 import trust_pb2

_SCOPE_AT = "scope_at/"
_STRANGERS = "strangers"


@dataclass(frozen=True, slots=True)
class Reception:
    scopes: Mapping[str, Scope] = field(default_factory=dict)
    """What each peer last said that it allows this node, by the peer's fingerprint."""
    strangers: bool = False
    """Something that is not trusted here keeps dialling."""


def note_reception(db: sqlite3.Connection, reception: Reception, peers: Collection[str]) -> None:
    """The rest of `peers` keep their notes, and former ones do not. Old news costs no write."""
    noted = db.execute("SELECT name FROM meta WHERE name GLOB ?", (f"{_SCOPE_AT}*",)).fetchall()
    former = [(name,) for (name,) in noted if name.removeprefix(_SCOPE_AT) not in peers]
    db.executemany("DELETE FROM meta WHERE name = ?", former)
    rows = [
        (_SCOPE_AT + peer, scope.to_wire().SerializeToString(deterministic=True))
        for peer, scope in reception.scopes.items()
    ]
    if reception.strangers:
        rows.append((_STRANGERS, b""))
    else:
        db.execute("DELETE FROM meta WHERE name = ?", (_STRANGERS,))
    db.executemany(
        """INSERT INTO meta VALUES (?, ?) ON CONFLICT (name)
           DO UPDATE SET value = excluded.value WHERE value != excluded.value""",
        rows,
    )


def read_reception(path: Path) -> Reception:
    sql = "SELECT CAST(name AS TEXT), CAST(value AS BLOB) FROM meta"
    notes = read_store(path, lambda db: dict(db.execute(sql)))
    scopes = {
        name.removeprefix(_SCOPE_AT): Scope.from_wire(decode(trust_pb2.Scope, value))
        for name, value in notes.items()
        if name.startswith(_SCOPE_AT)
    }
    return Reception(scopes, _STRANGERS in notes)
