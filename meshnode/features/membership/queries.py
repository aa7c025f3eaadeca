"""What peers allow this node, as the store last noted it. `doctor` reads it in its own process."""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from meshnode.model.decoding import decode
from meshnode.record.sqlite.read_only import read_store
from meshnode.trust.scope import Scope
from meshnode.wire.v1 import trust_pb2

_SCOPE_AT = "scope_at/"
_STRANGERS = "strangers"


@dataclass(frozen=True, slots=True)
class PeerAccess:
    scopes: Mapping[str, Scope] = field(default_factory=dict)
    """What each peer last said that it allows this node, by the peer's fingerprint."""
    strangers: bool = False
    """Whether a node that is not trusted here keeps dialling this one."""


def save_peer_access(db: sqlite3.Connection, access: PeerAccess, peers: Collection[str]) -> None:
    """Keeps the rows of other `peers`, deletes those of former peers, and skips unchanged rows."""
    noted = db.execute("SELECT name FROM meta WHERE name GLOB ?", (f"{_SCOPE_AT}*",)).fetchall()
    former = [(name,) for (name,) in noted if name.removeprefix(_SCOPE_AT) not in peers]
    db.executemany("DELETE FROM meta WHERE name = ?", former)
    rows = [
        (_SCOPE_AT + peer, scope.to_wire().SerializeToString(deterministic=True))
        for peer, scope in access.scopes.items()
    ]
    if access.strangers:
        rows.append((_STRANGERS, b""))
    else:
        db.execute("DELETE FROM meta WHERE name = ?", (_STRANGERS,))
    db.executemany(
        """INSERT INTO meta VALUES (?, ?) ON CONFLICT (name)
           DO UPDATE SET value = excluded.value WHERE value != excluded.value""",
        rows,
    )


def read_peer_access(path: Path) -> PeerAccess:
    sql = "SELECT CAST(name AS TEXT), CAST(value AS BLOB) FROM meta"
    notes = read_store(path, lambda db: dict(db.execute(sql)))
    scopes = {
        name.removeprefix(_SCOPE_AT): Scope.from_wire(decode(trust_pb2.Scope, value))
        for name, value in notes.items()
        if name.startswith(_SCOPE_AT)
    }
    return PeerAccess(scopes, _STRANGERS in notes)
