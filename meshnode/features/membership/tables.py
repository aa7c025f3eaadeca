"""Saves the rights that peers give this node in the table `meta`, which is not replicated."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from meshnode.record.kinds import Tables
from meshnode.trust.scope import Scope

SCOPE_AT = "scope_at/"
STRANGERS = "strangers"


@dataclass(frozen=True, slots=True)
class PeerAccess:
    scopes: Mapping[str, Scope] = field(default_factory=dict)
    """The scope that each peer last reported giving this node, by the peer's fingerprint."""
    strangers: bool = False
    """Whether a node that is not trusted here keeps dialling this one."""


class PeerAccessTables(Tables):
    def save(self, access: PeerAccess, peers: Collection[str]) -> None:
        """Writes the rows that have changed, and deletes those of nodes not in `peers`."""
        db = self._db
        noted = db.execute("SELECT name FROM meta WHERE name GLOB ?", (f"{SCOPE_AT}*",)).fetchall()
        former = [(name,) for (name,) in noted if name.removeprefix(SCOPE_AT) not in peers]
        db.executemany("DELETE FROM meta WHERE name = ?", former)
        rows = [
            (SCOPE_AT + peer, scope.to_wire().SerializeToString(deterministic=True))
            for peer, scope in access.scopes.items()
        ]
        if access.strangers:
            rows.append((STRANGERS, b""))
        else:
            db.execute("DELETE FROM meta WHERE name = ?", (STRANGERS,))
        db.executemany(
            """INSERT INTO meta VALUES (?, ?) ON CONFLICT (name)
               DO UPDATE SET value = excluded.value WHERE value != excluded.value""",
            rows,
        )
