"""Gets and lists memories, within the namespaces that the caller may read."""

import re
from asyncio import Semaphore
from collections import defaultdict
from collections.abc import Sequence

from meshnode.api import table
from meshnode.api.memory import Namespace, Namespaces
from meshnode.api.operation import serves
from meshnode.features.agents.queries import Directory
from meshnode.features.memory.queries import Memory, MemoryQueries, Position, Version
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import InvalidError, NotFoundError, excerpt
from meshnode.model.globs import check_namespace_glob, check_namespace_globs, matches_namespace
from meshnode.model.mail import check_length
from meshnode.model.memories import version_of
from meshnode.model.names import check_agent_id
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.search.source import Filter
from meshnode.wire.v1.api_pb2 import Report
from meshnode.wire.v1.log_pb2 import KIND_MEMORY, MemoryVersion
from meshnode.wire.v1.memory_pb2 import (
    GetMemory,
    ListMemories,
    MemoryFilter,
    MemoryPage,
    ReadHistory,
    StoredMemory,
)

LIST_LIMIT = 50
AGENT_READS = 4
"""The limit on one agent's concurrent reads, because all agents share one reading thread."""

_CURSOR = re.compile(r"([mv])([0-9]{1,18})-([0-9a-f]{40})")
"""m for a listing of memories or v for one of versions, then a `Position`."""
_WHY_ABSENT = {
    "deleted": "It was deleted, and that is final.",
    "expired": "Its ttl has run out.",
    "bodiless": "This node has its header but not its text. If that lasts, its peers do not let it"
    " read that namespace: see --read in `meshnode peer allow`.",
    "unknown": "Check the id. If it was stored on another node, see `meshnode status` and"
    " `meshnode peer held`.",
}


class MemoryReader(Service):
    """A `caller` is an agent's id, or empty for the operator, who may read every namespace."""

    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._directory = directory
        self._queries = context.store.queries(MemoryQueries)
        self._read_limits = defaultdict[str, Semaphore](lambda: Semaphore(AGENT_READS))

    @serves(table.GET_MEMORY)
    async def get(self, caller: str, call: GetMemory) -> MemoryPage:
        return MemoryPage(memories=[self._to_wire(await self.load(caller, call.id))])

    @serves(table.LIST_MEMORIES)
    async def list_memories(self, caller: str, call: ListMemories) -> MemoryPage:
        select, after = self.filter_for(caller, call.filter), _parse_cursor("m", call.after)
        async with self._read_limits[caller]:
            memories, end = await self._queries.page(select, page_rows(call.limit), after)
        return _page(list(map(self._to_wire, memories)), "m", end)

    @serves(table.MEMORY_HISTORY)
    async def history(self, caller: str, call: ReadHistory) -> MemoryPage:
        limit, after = page_rows(call.limit), _parse_cursor("v", call.after)
        creator = (await self.load(caller, call.id)).creator
        async with self._read_limits[caller]:
            versions, end = await self._queries.history(call.id, limit, after)
        return _page([self.version_to_wire(each, creator) for each in versions], "v", end)

    @serves(table.LIST_NAMESPACES)
    async def namespaces(self, caller: str, call: Report) -> Namespaces:
        async with self._read_limits[caller]:
            rows = await self._queries.namespaces(self.filter_for(caller, MemoryFilter()))
        listed = [Namespace(namespace=name, count=n) for name, n in rows[: limits.NAMESPACES]]
        return {"namespaces": listed, "has_more": len(rows) > len(listed)}

    async def load(self, caller: str, id_: bytes) -> Memory:
        """A memory outside the caller's namespaces gets the same error as an unknown id."""
        select = self.filter_for(caller, MemoryFilter())
        async with self._read_limits[caller]:
            memories, _ = await self._queries.load(select, [id_])
            if memories:
                return memories[0]
            namespace, why = await self._queries.why_absent(id_, select.now_ms)
        if not matches_namespace(select.readable, namespace):
            why = "unknown"
        raise NotFoundError(f"There is no memory {id_[:32].hex()} on this node. {_WHY_ABSENT[why]}")

    async def load_page(
        self, caller: str, asked: MemoryFilter, ids: Sequence[bytes]
    ) -> list[StoredMemory]:
        """Those of the memories that pass the filter, in this order, as far as they fit a page."""
        select = self.filter_for(caller, asked)
        async with self._read_limits[caller]:
            memories, _ = await self._queries.load(select, ids)
        return list(map(self._to_wire, memories))

    def filter_for(self, caller: str, asked: MemoryFilter) -> Filter:
        if namespace := asked.namespace:
            check_namespace_glob(namespace)
            # A plain name skips the stricter check, so that any existing namespace can be read.
            if "*" in namespace:
                check_namespace_globs([namespace])
            elif caller:
                self._directory.check_namespace(caller, namespace)
        if len(asked.tags) > limits.TAGS:
            raise InvalidError(f"A filter can name {limits.TAGS} tags. Give fewer.")
        for text in (asked.tier, *asked.tags):
            check_length("tag or tier", text, limits.LABEL_CHARS)
        return Filter(
            self._context.now_ms(),
            self._directory.namespaces_of(caller) if caller else ("**",),
            namespace or "**",
            tuple(asked.tags),
            asked.creator and check_agent_id(asked.creator),
            asked.tier,
        )

    def _to_wire(self, memory: Memory) -> StoredMemory:
        wire = self.version_to_wire(memory.shown, memory.creator)
        wire.expires_at_ms = memory.expires_at_ms
        if memory.conflicts:
            # Leave out versions with equal content, which a retry across a partition produces.
            seen = {without_creation_time(memory.shown.content)}
            for version in memory.conflicts:
                if (content := without_creation_time(version.content)) not in seen:
                    seen.add(content)
                    wire.conflicts.append(self.version_to_wire(version, memory.creator))
        return wire

    def version_to_wire(self, version: Version, creator: str) -> StoredMemory:
        header = version.header
        return StoredMemory(
            id=header.object_id,
            namespace=header.namespace,
            creator=creator,
            sender=header.sender,
            origin=self._context.policy.name_of(version.origin),
            clock=header.clock,
            expires_at_ms=header.expires_at_ms,
            version=version_of(header) if header.kind == KIND_MEMORY else b"",
            content=version.content,
        )


def without_creation_time(content: bytes) -> bytes:
    """Zeroes the creation time in an encoded version, so that retries of a write compare equal."""
    version = decode(MemoryVersion, content)
    version.created_at_us = 0
    return version.SerializeToString(deterministic=True)


def page_rows(limit: int, default: int = LIST_LIMIT) -> int:
    if limit > limits.PAGE_ROWS:
        raise InvalidError(f"A page can hold {limits.PAGE_ROWS} memories. Ask for fewer.")
    return limit or default


def _parse_cursor(listing: str, cursor: str) -> Position | None:
    """All nodes list in the same order, so a cursor works on any node and never expires."""
    if not cursor:
        return None
    match = _CURSOR.fullmatch(cursor.strip().lower())
    if not match or match[1] != listing:
        raise InvalidError(
            f"{excerpt(cursor)} is not a cursor of this listing. Use the next_cursor of its last"
            " page, unchanged."
        )
    return int(match[2]), bytes.fromhex(match[3])


def _page(memories: list[StoredMemory], listing: str, end: Position | None) -> MemoryPage:
    cursor = f"{listing}{end[0]}-{end[1].hex()}" if end else ""
    return MemoryPage(memories=memories, next_cursor=cursor, has_more=bool(end))
