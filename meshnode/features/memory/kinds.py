"""Memory's kinds of entry: a version of a memory, and the delete of a memory."""

from collections.abc import Sequence

from meshnode.features.memory.tables.tombstones import Tombstones
from meshnode.features.memory.tables.versions import MemoryChanges, Versions
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.entries import HASH_BYTES, SALT_BYTES
from meshnode.model.memories import (
    NONCE_BYTES,
    VERSION_BYTES,
    check_version,
    is_namespace,
    memory_id,
)
from meshnode.model.names import is_agent_id
from meshnode.record.kinds import Admitted, Kind, Transaction
from meshnode.record.logs import Log
from meshnode.record.sqlite.reserve import Need
from meshnode.trust.admission import NO_BODY_HASH, Rights
from meshnode.wire.v1.log_pb2 import KIND_MEMORY, KIND_MEMORY_DELETE, Header, MemoryVersion

__all__ = ["MemoryChanges", "Versions"]


class _MemoryKind(Kind):
    tables = (Versions, Tombstones)
    rules_version = 0
    applies_without_body = True

    def namespace_fault(self, namespace: str, sender: str) -> str | None:
        if not is_namespace(namespace):
            return "malformed: a memory outside any namespace for memories"
        return None


class VersionKind(_MemoryKind):
    number = KIND_MEMORY
    in_slot = True

    def header_fault(self, header: Header) -> str | None:
        parents = header.parents
        if fault := _id_fault(header):
            return fault
        if len(header.body_hash) != HASH_BYTES:
            return NO_BODY_HASH
        if parents and (len(parents) > limits.PARENTS or set(map(len, parents)) != {VERSION_BYTES}):
            return f"malformed: a version replaces up to {limits.PARENTS} others"
        if not parents and header.sender != header.creator:
            return f"only its creator may begin a memory, and {header.sender} is not its creator"
        return None

    def decode(self, log: Log, header: Header, body: bytes) -> MemoryVersion:
        version = decode(MemoryVersion, body[SALT_BYTES:])
        check_version(version)
        return version

    def apply(self, tx: Transaction, log: Log, entries: Sequence[Admitted]) -> None:
        tx.tables(Versions).add(tx.tables(Tombstones).erase_deleted(entries))

    def retract(self, tx: Transaction, entry: int, header: Header, body: bytes) -> None:
        tx.tables(Versions).retract(entry)

    def on_held(self, tx: Transaction, entry: int, header: Header) -> None:
        tx.tables(Tombstones).note_held(entry, header)

    def on_released(self, tx: Transaction, entry: int) -> None:
        tx.tables(Tombstones).forget_held(entry)

    def is_gone_at_peer(self, tx: Transaction, entry: int, header: Header, erased: bool) -> bool:
        """Stop asking only for an expired version: a peer's delete can be lost with its disk."""
        return erased and 0 < header.expires_at_ms <= tx.now_ms


class DeleteKind(_MemoryKind):
    number = KIND_MEMORY_DELETE
    need = Need.CLEANUP
    needs_sender = False  # When a node repeats a delete that was later refused, it names no agent.

    def header_fault(self, header: Header) -> str | None:
        if fault := _id_fault(header):
            return fault
        return "malformed: a delete with a body" if header.body_hash else None

    def refusal(self, rights: Rights, namespace: str, sender: str) -> str | None:
        if sender:
            return super().refusal(rights, namespace, sender)
        if not rights.scope.senders:
            return f"{rights.name} may speak for no agent, so it may not delete"
        return rights.namespace_refusal(namespace)

    def apply(self, tx: Transaction, log: Log, entries: Sequence[Admitted]) -> None:
        tombstones = tx.tables(Tombstones)
        for each in entries:
            tombstones.add(each.entry, each.header)

    def retract(self, tx: Transaction, entry: int, header: Header, body: bytes) -> None:
        tx.tables(Tombstones).retract(entry)


def _id_fault(header: Header) -> str | None:
    """The id must hash the namespace, or a header could name a memory in another namespace."""
    creator, nonce = header.creator, header.nonce
    named = is_agent_id(creator) and len(nonce) == NONCE_BYTES
    if not named or header.object_id != memory_id(header.namespace, creator, nonce):
        return "malformed: the memory's id does not match its namespace and creator"
    return None


# Deletes come first, so that a version which is deleted in its own batch is never listed.
REGISTERED = (DeleteKind(), VersionKind())
