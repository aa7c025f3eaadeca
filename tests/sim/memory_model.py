"""What a node must show of its memories, worked out without the code that shows them."""

from collections import defaultdict
from hashlib import sha256
from typing import NamedTuple

from meshnode.wire.v1.log_pb2 import KIND_MEMORY, KIND_MEMORY_DELETE, MemoryVersion

KINDS = (KIND_MEMORY, KIND_MEMORY_DELETE)


class Memory(NamedTuple):
    namespace: str
    creator: str
    expires_at_ms: int
    sender: str
    origin: bytes
    text: str
    conflicts: tuple[str, ...]


class Copy(NamedTuple):
    """An admitted entry that carries a version."""

    log: bytes
    position: int
    header: object
    body: bytes | None


def name_of(header):
    named = b"meshnode/v1/version\0" + header.sender.encode() + b"\0" + header.object_id
    named += header.body_hash + header.expires_at_ms.to_bytes(8) + b"".join(header.parents)
    return sha256(named).digest()[:20]


def text_of(body):
    return MemoryVersion.FromString(body[16:]).content


def is_well_formed(header):
    named = f"meshnode/v1/memory\0{header.namespace}\0{header.creator}\0".encode() + header.nonce
    if header.object_id != header.nonce[:6] + sha256(named).digest()[:14]:
        return False
    if header.namespace.startswith("_"):
        return False
    if header.kind == KIND_MEMORY_DELETE:
        return not header.body_hash
    if header.parents:
        return bool(header.sender) and all(len(parent) == 20 for parent in header.parents)
    return header.sender == header.creator


def is_in(globs, namespace):
    parent = namespace.rpartition("/")[0]
    return any(
        glob in ("**", namespace, f"{parent}/*")
        or (glob.endswith("/**") and f"{namespace}/".startswith(glob[:-2]))
        for glob in globs
    )


class Lineage:
    """The admitted versions of one memory."""

    def __init__(self, copies):
        self._versions = {}
        """Best first, each with its copies, earliest first."""
        for copy in sorted(copies, key=lambda c: (c.header.clock, c.log, c.position)):
            self._versions.setdefault(name_of(copy.header), []).append(copy)
        self._versions = dict(reversed(self._versions.items()))
        replaced = {parent for copy in copies for parent in copy.header.parents}
        self.current = [name for name in self._versions if name not in replaced]
        self.expires_at_ms = self._versions[self.current[0]][0].header.expires_at_ms
        self._begun = any(not copy.header.parents for copy in copies)

    def has_expired(self, now_ms):
        return 0 < self.expires_at_ms <= now_ms

    def shown(self):
        readable = self._with_bodies(self.current) or self._with_bodies(self._versions)[:1]
        if not readable:
            return None
        best, *losers = readable
        header = best.header
        return Memory(
            header.namespace,
            header.creator if self._begun else header.sender,
            self.expires_at_ms,
            header.sender,
            best.log[:32],
            text_of(best.body),
            tuple(text_of(loser.body) for loser in losers),
        )

    def _with_bodies(self, names):
        copies = ([copy for copy in self._versions[name] if copy.body] for name in names)
        return [each[0] for each in copies if each]


def lineages(copies):
    by_id = defaultdict(list)
    for copy in copies:
        if copy.header.kind == KIND_MEMORY:
            by_id[copy.header.object_id].append(copy)
    return {id_: Lineage(each) for id_, each in by_id.items()}
