"""The operations on memories. Reads and searches are here, and writes are in `writer.py`."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from typing import TypeVar

from meshnode.api import table
from meshnode.api.memory import Namespace, Namespaces
from meshnode.api.operation import serves
from meshnode.features.agents.queries import Directory
from meshnode.features.memory.kinds import MemoryChanges
from meshnode.features.memory.queries import Memory, MemoryQueries, Position, Version
from meshnode.features.memory.writer import MemoryWriter, comparable_content, header_to_wire
from meshnode.model import limits
from meshnode.model.concurrency import keep_running
from meshnode.model.decoding import decode
from meshnode.model.errors import (
    InvalidError,
    NotFoundError,
    StorageError,
    UnavailableError,
    excerpt,
)
from meshnode.model.globs import check_namespace_glob, check_namespace_globs, matches_namespace
from meshnode.model.mail import check_length
from meshnode.model.memories import DELETED, WITHDRAWN, check_query, tokens_of
from meshnode.model.names import check_agent_id
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Chore, Service
from meshnode.search.client import IndexClient
from meshnode.search.protocol import Answer, Query
from meshnode.search.source import Filter
from meshnode.wire.v1.api_pb2 import MemoryReceipts, Report
from meshnode.wire.v1.log_pb2 import MemoryVersion
from meshnode.wire.v1.memory_pb2 import (
    DeleteMemory,
    EditMemory,
    FindMemories,
    GetMemory,
    ListMemories,
    MemoryFilter,
    MemoryPage,
    ReadHistory,
    StoredMemory,
    StoreMemories,
)

T = TypeVar("T")

LIST_LIMIT = 50
SEARCH_LIMIT = 20
RECALL_LIMIT = 10
SPARE_HITS = 40
"""With a token budget, this many more memories are ranked, to replace those that do not fit."""
AGENT_READS = 4
"""Concurrent reads of one agent. All agents share one thread, so this limits the others' wait."""
AGENT_QUERIES = 2
"""Concurrent searches of one agent, so that it cannot occupy all the threads of the index."""

_SEMANTIC_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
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


class MemoryService(Service):
    """A `caller` is an agent's id, or empty for the operator, who may read every namespace."""

    def __init__(self, context: NodeContext, directory: Directory, model: str | None) -> None:
        """`model` names the embedding model. Without one, recall uses only words."""
        self._context = context
        self._directory = directory
        self._model = model if model and all(map(find_spec, _SEMANTIC_PACKAGES)) else None
        self._queries = context.store.queries(MemoryQueries)
        self._writer = MemoryWriter(context, directory, self.load)
        self.index = IndexClient(context.home, "meshnode.features.memory.index_process")
        self._read_limits = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(AGENT_READS)
        )
        self._query_limits = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(AGENT_QUERIES)
        )
        context.store.subscribe(MemoryChanges, self._on_commit)

    @property
    def is_semantic(self) -> bool:
        """Whether a model is set, its packages are installed, and it has not failed to load."""
        return self._model is not None and not self.index.model_failed

    def chores(self) -> Iterable[Chore]:
        return [keep_running(self._run_index)]

    @serves(table.STORE_MEMORIES)
    async def store(self, agent: str, call: StoreMemories) -> MemoryReceipts:
        return await self._writer.store(agent, call)

    @serves(table.EDIT_MEMORY)
    async def edit(self, agent: str, call: EditMemory) -> MemoryReceipts:
        return await self._writer.edit(agent, call)

    @serves(table.DELETE_MEMORY)
    async def delete(self, agent: str, call: DeleteMemory) -> MemoryReceipts:
        return await self._writer.delete(agent, call)

    async def repeat(self, agent: str, id_: bytes, call: StoreMemories) -> MemoryReceipts:
        return await self._writer.repeat(agent, id_, call)

    @serves(table.GET_MEMORY)
    async def get(self, caller: str, call: GetMemory) -> MemoryPage:
        return MemoryPage(memories=[self._to_wire(await self.load(caller, call.id))])

    @serves(table.LIST_MEMORIES)
    async def list_memories(self, caller: str, call: ListMemories) -> MemoryPage:
        select, after = self._filter(caller, call.filter), _parse_cursor("m", call.after)
        async with self._read_limits[caller]:
            memories, end = await self._queries.page(select, _page_rows(call.limit), after)
        return _page(list(map(self._to_wire, memories)), "m", end)

    @serves(table.MEMORY_HISTORY)
    async def history(self, caller: str, call: ReadHistory) -> MemoryPage:
        limit, after = _page_rows(call.limit), _parse_cursor("v", call.after)
        creator = (await self.load(caller, call.id)).creator
        async with self._read_limits[caller]:
            versions, end = await self._queries.history(call.id, limit, after)
        return _page([self._version_to_wire(each, creator) for each in versions], "v", end)

    @serves(table.LIST_NAMESPACES)
    async def namespaces(self, caller: str, call: Report) -> Namespaces:
        async with self._read_limits[caller]:
            rows = await self._queries.namespaces(self._filter(caller, MemoryFilter()))
        listed = [Namespace(namespace=name, count=n) for name, n in rows[: limits.NAMESPACES]]
        return {"namespaces": listed, "has_more": len(rows) > len(listed)}

    @serves(table.SEARCH, table.RECALL)
    async def find(self, caller: str, call: FindMemories) -> MemoryPage:
        """Search and recall. The index only ranks: the memories are then read from the store."""
        limit = _page_rows(call.limit, RECALL_LIMIT if call.recall else SEARCH_LIMIT)
        budget = call.budget_tokens
        answer = await self._rank(caller, call, limit + SPARE_HITS if budget else limit)
        sized = ((hit, hit.tokens) for hit in answer.hits)
        scores = {hit.id: hit.score for hit, _ in within_budget(sized, budget, limit)}
        # The caller's rights and the memories may have changed while the index was working.
        select = self._filter(caller, call.filter)
        async with self._read_limits[caller]:
            memories, _ = await self._queries.load(select, list(scores))
        loaded = list(map(self._to_wire, memories))
        kept = within_budget(((memory, _tokens(memory)) for memory in loaded), budget, limit)
        for memory, _ in kept:
            memory.score = scores[memory.id]
        warnings = [*answer.warnings, _budget_warning(answer, loaded, budget)]
        # If the page has room, the missing memories were deleted or hidden a moment ago.
        if len(loaded) < len(scores) and _is_nearly_full(loaded):
            warnings.append(
                f"More memories match than fit a page of {limits.PAGE_BYTES // limits.MIB} MiB."
                " Narrow the query to see the others."
            )
        return MemoryPage(
            memories=[memory for memory, _ in kept],
            mode="hybrid" if answer.is_hybrid else "keyword",
            tokens=sum(tokens for _, tokens in kept),
            warning=" ".join(filter(None, warnings)),
        )

    async def load(self, caller: str, id_: bytes) -> Memory:
        """A memory outside the caller's namespaces gets the same error as an unknown id."""
        select = self._filter(caller, MemoryFilter())
        async with self._read_limits[caller]:
            memories, _ = await self._queries.load(select, [id_])
            if memories:
                return memories[0]
            namespace, why = await self._queries.why_absent(id_, select.now_ms)
        if not matches_namespace(select.readable, namespace):
            why = "unknown"
        raise NotFoundError(f"There is no memory {id_[:32].hex()} on this node. {_WHY_ABSENT[why]}")

    async def _rank(self, caller: str, call: FindMemories, count: int) -> Answer:
        check_query(call.text)
        if not self._context.online:
            start = self._context.home.command("up")
            raise UnavailableError(f"Only a running node can search. Start it with `{start}`.")
        async with self._query_limits[caller]:
            select = self._filter(caller, call.filter)
            answer = await self.index.query(Query(call.text, select, count, call.recall))
        if answer.failure:
            raise UnavailableError(answer.failure)
        return answer

    def _filter(self, caller: str, asked: MemoryFilter) -> Filter:
        if namespace := asked.namespace:
            check_namespace_glob(namespace)
            # Only patterns get the stricter check, so that any existing name can be asked for.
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
        wire = self._version_to_wire(memory.shown, memory.creator)
        wire.expires_at_ms = memory.expires_at_ms
        if memory.conflicts:
            # A write that was retried across a partition has equal versions, which is no conflict.
            seen = {comparable_content(memory.shown.content)}
            for version in memory.conflicts:
                if (content := comparable_content(version.content)) not in seen:
                    seen.add(content)
                    wire.conflicts.append(self._version_to_wire(version, memory.creator))
        return wire

    def _version_to_wire(self, version: Version, creator: str) -> StoredMemory:
        wire = header_to_wire(version.header, creator, self._context.policy.name_of(version.origin))
        wire.content = version.content
        return wire

    async def _run_index(self) -> None:
        """A node without memories starts no index process until one is stored or searched for."""
        with suppress(StorageError):
            if self._context.home.index.exists() or await self._queries.has_any():
                self.index.start()
        await self.index.run(self._model)

    def _on_commit(self, changes: MemoryChanges) -> None:
        changed, erased = changes.memories, changes.expired
        if changed or erased:
            any_removed = bool(erased) or any(c.change in (DELETED, WITHDRAWN) for c in changed)
            self.index.on_changed([*(c.id for c in changed), *erased], any_removed=any_removed)


def within_budget(sized: Iterable[tuple[T, int]], budget: int, limit: int) -> list[tuple[T, int]]:
    """Takes items in order, and skips each whose tokens do not fit. A budget of 0 is unlimited."""
    kept: list[tuple[T, int]] = []
    total = 0
    for item, tokens in sized:
        if len(kept) < limit and (not budget or total + tokens <= budget):
            kept.append((item, tokens))
            total += tokens
    return kept


def _tokens(memory: StoredMemory) -> int:
    """Conflicting versions are returned with the memory, so they count too."""
    return sum(tokens_of(decode(MemoryVersion, v.content)) for v in (memory, *memory.conflicts))


def _budget_warning(answer: Answer, loaded: list[StoredMemory], budget: int) -> str:
    if not (budget and answer.hits):
        return ""
    best = answer.hits[0]
    tokens = _tokens(loaded[0]) if loaded and loaded[0].id == best.id else best.tokens
    if tokens <= budget:
        return ""
    return (
        f"The best match takes about {tokens:,} tokens, and the budget is {budget:,}, so it is left"
        " out. Raise the budget to get it."
    )


def _is_nearly_full(page: list[StoredMemory]) -> bool:
    return sum(memory.ByteSize() for memory in page) > limits.PAGE_BYTES - limits.BODY_BYTES


def _page_rows(limit: int, default: int = LIST_LIMIT) -> int:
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
