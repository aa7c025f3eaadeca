"""Reads the rights that peers give this node from the store's file, for `doctor`'s own process."""

from pathlib import Path

from meshnode.features.membership.tables import SCOPE_AT, STRANGERS, PeerAccess
from meshnode.model.decoding import decode
from meshnode.record.sqlite.read_only import read_store
from meshnode.trust.scope import Scope
from meshnode.wire.v1 import trust_pb2

__all__ = ["PeerAccess", "read_peer_access"]


def read_peer_access(path: Path) -> PeerAccess:
    sql = "SELECT CAST(name AS TEXT), CAST(value AS BLOB) FROM meta"
    notes = read_store(path, lambda db: dict(db.execute(sql)))
    scopes = {
        name.removeprefix(SCOPE_AT): Scope.from_wire(decode(trust_pb2.Scope, value))
        for name, value in notes.items()
        if name.startswith(SCOPE_AT)
    }
    return PeerAccess(scopes, STRANGERS in notes)
