"""What the index needs from the store: the memories, and a filter that works on either's table."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from meshnode.model.memories import label
from meshnode.wire.v1.log_pb2 import MemoryVersion

Stamp = tuple[bytes, str, int | None]
"""A memory's version, creator and expiry. The memory is indexed again when one of them changes."""


class SourceMemory(NamedTuple):
    """A memory, with the version of it that the node shows."""

    namespace: str
    labels: str
    """The `label` of its tier and of each of its tags."""
    stamp: Stamp
    version: MemoryVersion
    sender: str = ""
    clock: int = 0
    """When the version was written, in microseconds."""

    @property
    def expires_at_ms(self) -> int:
        return int(self.stamp[2] or 0)

    @property
    def digest(self) -> bytes:
        """A hash of the text from which the memory's vectors are made."""
        text = f"{self.version.title}\0{self.version.content}"
        return hashlib.sha256(text.encode()).digest()[:16]


class MemorySource(Protocol):
    """Each thread has a source of its own. A read that fails raises StorageError."""

    def stamps(self) -> Iterable[tuple[bytes, int, Stamp]]:
        """The id, the time of creation and the stamp of every memory."""

    def read(self, ids: Sequence[bytes]) -> dict[bytes, SourceMemory | None]:
        """Reads the first one or more of the ids, in order. A deleted or damaged memory is None."""


class Filter(NamedTuple):
    """Selects the memories that have not expired, that the reader may see, and that it wants."""

    now_ms: int
    readable: Sequence[str] = ("**",)
    """The namespace patterns that the reader may see."""
    namespace: str = "**"
    tags: Sequence[str] = ()
    creator: str = ""
    tier: str = ""

    def sql(self) -> tuple[str, list[object]]:
        """A condition and its parameters, for the `memories` table of the store or of the index."""
        terms: list[tuple[str, Sequence[object]]] = [
            ("(expires_at_ms IS NULL OR expires_at_ms > ?)", [self.now_ms]),
            _in_namespaces(self.readable),
            _in_namespaces([self.namespace]),
            *(("instr(labels, ?)", [label("tag", tag)]) for tag in self.tags),
        ]
        if self.creator:
            terms.append(("creator = ?", [self.creator]))
        if self.tier:
            terms.append(("instr(labels, ?)", [label("tier", self.tier)]))
        return " AND ".join(sql for sql, _ in terms), [p for _, each in terms for p in each]


def _in_namespaces(globs: Sequence[str]) -> tuple[str, list[object]]:
    if "**" in globs:
        return "1", []
    terms: list[str] = []
    parameters: list[object] = []
    for glob in globs:
        parent, _, last = glob.rpartition("/")
        below = [f"{parent}/", f"{parent}0"]  # "0" is the character after "/"
        if glob == "*":
            terms.append("NOT instr(namespace, '/')")
        elif last == "**":
            terms.append("namespace = ? OR (namespace > ? AND namespace < ?)")
            parameters += [parent, *below]
        elif last == "*":
            terms.append("namespace > ? AND namespace < ? AND NOT instr(substr(namespace, ?), '/')")
            parameters += [*below, len(parent) + 2]
        else:
            terms.append("namespace = ?")
            parameters.append(glob)
    return f"({' OR '.join(terms) or '0'})", parameters
