"""The store's copy of `trust.json`, from which a lost or older file is restored.

The file can also be the newer of the two, after a restore or an edit. It has no version counter, so
to tell which is newer, the store remembers a digest of each enrolment that has been superseded.
"""

import hashlib
import logging
import sqlite3
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from meshnode.model.names import NodeKey
from meshnode.record.logs import Logs
from meshnode.record.sqlite.database import read_note, write_note
from meshnode.trust.cards import Card
from meshnode.trust.local import Enrolment, LocalTrust, OpenInvite
from meshnode.trust.membership import derive_policy
from meshnode.wire.v1 import trust_pb2

log = logging.getLogger(__name__)

_COPY, _SUPERSEDED = "trust", "trust_superseded"
_GUEST = b"guest"
"""Listed as superseded once this node has been made a root after joining a mesh."""


@dataclass(frozen=True, slots=True)
class Found:
    local: LocalTrust
    """The trust in force, merged from the file and the store's copy."""
    in_file: LocalTrust
    is_lost: bool = False
    """The node was in a mesh, but neither the file nor the store's copy is left."""


def find_trust(db: sqlite3.Connection, path: Path, card: Card) -> Found:
    """Compare the file with the store's copy, and change neither."""
    in_file = LocalTrust.load(path)
    if kept := _read_copy(db):
        return Found(_merged(kept, in_file, _read_superseded(db)), in_file)
    if not db.execute("SELECT 1 FROM meta WHERE name = 'epoch'").fetchone():
        # The store is new. Drop the invites, since only the old store may know they were used up.
        return Found(replace(in_file, invites={}), in_file)
    if not path.exists() and _knows_other_nodes(db, card):
        return Found(LocalTrust(guest=True), LocalTrust(guest=True), is_lost=True)
    return Found(in_file, in_file)


def keep_copy(db: sqlite3.Connection, local: LocalTrust, before: LocalTrust) -> None:
    """Save the copy, and note which decisions of `before` it supersedes."""
    changed = (each for key, each in before.enrolments.items() if each != local.enrolments.get(key))
    superseded = set(map(_digest, changed))
    if before.guest and not local.guest:
        superseded.add(_GUEST)
    if superseded:
        write_note(db, _SUPERSEDED, b" ".join(sorted(superseded | _read_superseded(db))))
    write_note(db, _COPY, local.to_wire().SerializeToString())


def reconcile(db: sqlite3.Connection, path: Path, found: Found) -> None:
    """Write the merged trust to the file and the copy. If that fails, the next start retries."""
    if found.is_lost:
        return
    if found.local != found.in_file:
        state = "older than the store, or had invites that it does not know"
        log.warning("%s was %s, and is written anew", path, state if path.exists() else "missing")
        with suppress(OSError):
            found.local.save(path)
    if _read_copy(db) != found.local:
        # An edit of the file supersedes nothing, so it can be undone.
        with suppress(sqlite3.Error):
            keep_copy(db, found.local, before=found.local)


def _merged(kept: LocalTrust, in_file: LocalTrust, superseded: set[bytes]) -> LocalTrust:
    """Take the newer of each enrolment. Cuts are only ever added, so fewer cuts means older."""
    enrolments = dict(kept.enrolments)
    for key, enrolment in in_file.enrolments.items():
        is_older = key in enrolments and (
            _digest(enrolment) in superseded
            or _count_cuts(enrolment) < _count_cuts(enrolments[key])
        )
        if not is_older:
            enrolments[key] = enrolment
    guest = kept.guest or (in_file.guest and _GUEST not in superseded)
    contacts = {**in_file.contacts, **kept.contacts}
    return LocalTrust(enrolments, guest, contacts, _shared_invites(kept, in_file))


def _shared_invites(kept: LocalTrust, in_file: LocalTrust) -> dict[NodeKey, OpenInvite]:
    """An invite that only one side knows may have been used or withdrawn, so it is dropped."""
    return {
        key: replace(invite, used_by=tuple(dict.fromkeys(invite.used_by + other.used_by)))
        for key, invite in kept.invites.items()
        if (other := in_file.invites.get(key))
    }


def _knows_other_nodes(db: sqlite3.Connection, card: Card) -> bool:
    """Whether the store knows a node that this node's own grants do not account for."""
    logs = Logs(db)
    met = {*logs.by_origin, *(node for (node,) in db.execute("SELECT node FROM sightings"))}
    return not met <= derive_policy(card, LocalTrust(), logs).members.keys()


def _read_copy(db: sqlite3.Connection) -> LocalTrust | None:
    note = read_note(db, _COPY)
    return LocalTrust.from_wire(trust_pb2.LocalTrust.FromString(note)) if note else None


def _read_superseded(db: sqlite3.Connection) -> set[bytes]:
    return set((read_note(db, _SUPERSEDED) or b"").split())


def _digest(enrolment: Enrolment) -> bytes:
    wire = enrolment.to_wire().SerializeToString(deterministic=True)
    return hashlib.sha256(wire).hexdigest()[:16].encode()


def _count_cuts(enrolment: Enrolment) -> int:
    return sum(term.cut is not None for term in enrolment.terms)
