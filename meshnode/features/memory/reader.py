"""Reads memories, for an agent or for the operator, within what the reader may see."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence

from meshnode.features.agents.queries import Directory
from meshnode.features.memory.queries import Filter, Listed, Place, Version
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import DeniedError, InvalidError, NotFoundError, excerpt
from meshnode.model.globs import check_namespace_glob, check_namespace_globs, matches_namespace
from meshnode.model.mail import check_length
from meshnode.model.memories import version_of
from meshnode.model.names import check_agent_id
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.log_pb2 import MemoryVersion
from meshnode.wire.v1.memory_pb2 import (
    ListMemories,
    MemoryFilter,
    MemoryPage,
    ReadHistory,
    StoredMemory,
)

DEFAULT_LIMIT = 50
AGENT_READS = 4
"""At once. All agents share one reader, so this bounds how long one can make the others wait."""

_CURSOR = re.compile(r"([mv])([0-9]{1,18})-([0-9a-f]{40})")
_FATES = {
    "deleted": "It was deleted, and that is final.",
    "expired": "Its ttl has run out.",
    "bodiless": "This node has its header but not its text. If that lasts, its peers do not let it"
    " read that namespace: see --read in `meshnode peer allow`.",
    "unknown": "Check the id. If it was stored on another node, see `meshnode status` and"
    " `meshnode peer held`.",
}


class MemoryReadService:
    """The reader is an agent's id, or empty for the operator."""

    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._directory = directory
        self._reader = context.store.memories
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AGENT_READS)
        )

    async def get(self, reader: str, id_: bytes) -> MemoryPage:
        return MemoryPage(memories=[self.to_wire(await self.shown(reader, id_))])

    async def page(self, reader: str, call: ListMemories) -> MemoryPage:
        select, after = self.filter_for(reader, call.filter), _place("m", call.after)
        async with self._slots[reader]:
            listed, following = await self._reader.page(select, page_rows(call.limit), after)
        return _page(list(map(self.to_wire, listed)), "m", following)

    async def history(self, reader: str, call: ReadHistory) -> MemoryPage:
        limit, after = page_rows(call.limit), _place("v", call.after)
        creator = (await self.shown(reader, call.id)).creator
        async with self._slots[reader]:
            versions, following = await self._reader.history(call.id, limit, after)
        return _page([self._version(each, creator) for each in versions], "v", following)

    async def namespaces(self, reader: str) -> Document:
        async with self._slots[reader]:
            rows = await self._reader.namespaces(self.filter_for(reader, MemoryFilter()))
        listed = [{"namespace": name, "count": count} for name, count in rows[: limits.NAMESPACES]]
        return {"namespaces": listed, "has_more": len(rows) > len(listed)}

    async def load(self, reader: str, select: Filter, ids: Sequence[bytes]) -> list[StoredMemory]:
        """Those that match, in this order, as far as they fit a page."""
        async with self._slots[reader]:
            listed, _ = await self._reader.load(select, ids)
        return list(map(self.to_wire, listed))

    async def shown(self, reader: str, id_: bytes) -> Listed:
        """A memory outside the reader's namespaces is as unknown as one that never was."""
        select = self.filter_for(reader, MemoryFilter())
        async with self._slots[reader]:
            listed, _ = await self._reader.load(select, [id_])
            if listed:
                return listed[0]
            namespace, why = await self._reader.fate(id_) or ("", "unknown")
        if not matches_namespace(select.readable, namespace):
            why = "unknown"
        raise NotFoundError(f"There is no memory {id_[:32].hex()} on this node. {_FATES[why]}")

    def filter_for(self, reader: str, asked: MemoryFilter) -> Filter:
        if namespace := asked.namespace:
            check_namespace_glob(namespace)
            if "*" in namespace:  # a whole name is taken as it is, so that any can be asked for
                check_namespace_globs([namespace])
            elif reader:
                self.check_allowed(reader, namespace)
        if len(asked.tags) > limits.TAGS:
            raise InvalidError(f"A filter can name {limits.TAGS} tags. Give fewer.")
        for text in (asked.tier, *asked.tags):
            check_length("tag or tier", text, limits.LABEL_CHARS)
        return Filter(
            self._context.now_ms(),
            self._directory.namespaces_of(reader) if reader else ("**",),
            namespace or "**",
            tuple(asked.tags),
            asked.creator and check_agent_id(asked.creator),
            asked.tier,
        )

    def check_allowed(self, agent: str, namespace: str) -> None:
        allowed = self._directory.namespaces_of(agent)
        if not matches_namespace(allowed, namespace):
            raise DeniedError(
                f"{agent} may not use the namespace {excerpt(namespace)}: it is limited to"
                f" {', '.join(allowed) or 'none'}. The node's operator can change that with"
                " `meshnode agents register --namespaces`."
            )

    def to_wire(self, listed: Listed) -> StoredMemory:
        memory = self._version(listed.shown, listed.creator)
        memory.expires_at_ms = listed.expires_at_ms
        if listed.conflicts:
            # One write that was retried across a partition is no disagreement.
            seen = {essence(listed.shown.content)}
            for loser in listed.conflicts:
                if (said := essence(loser.content)) not in seen:
                    seen.add(said)
                    memory.conflicts.append(self._version(loser, listed.creator))
        return memory

    def _version(self, version: Version, creator: str) -> StoredMemory:
        header = version.header
        return StoredMemory(
            id=header.object_id,
            namespace=header.namespace,
            creator=creator,
            sender=header.sender,
            origin=self._context.policy.name_of(version.origin),
            clock=header.clock,
            expires_at_ms=header.expires_at_ms,
            version=version_of(header),
            content=version.content,
        )


def essence(content: bytes) -> bytes:
    """What a version says, without when it was created."""
    version = decode(MemoryVersion, content)
    version.created_at_us = 0
    return version.SerializeToString(deterministic=True)


def page_rows(limit: int, default: int = DEFAULT_LIMIT) -> int:
    if limit > limits.PAGE_ROWS:
        raise InvalidError(f"A page can hold {limits.PAGE_ROWS} memories. Ask for fewer.")
    return limit or default


def _place(kind: str, cursor: str) -> Place | None:
    """It names a place in an order that all nodes share, so it is good on any, and for ever."""
    if not cursor:
        return None
    match = _CURSOR.fullmatch(cursor.strip().lower())
    if not match or match[1] != kind:
        raise InvalidError(
            f"{excerpt(cursor)} is not a cursor of this listing. Use the next_cursor of its last"
            " page, unchanged."
        )
    return int(match[2]), bytes.fromhex(match[3])


def _page(memories: list[StoredMemory], kind: str, following: Place | None) -> MemoryPage:
    cursor = f"{kind}{following[0]}-{following[1].hex()}" if following else ""
    return MemoryPage(memories=memories, next_cursor=cursor, has_more=bool(following))
