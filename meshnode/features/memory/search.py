"""Search and recall. The index only ranks: the memories are then read from the store."""

from asyncio import Semaphore
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from typing import TypeVar

from meshnode.api import table
from meshnode.api.operation import serves
from meshnode.features.memory.kinds import MemoryChanges
from meshnode.features.memory.queries import MemoryQueries
from meshnode.features.memory.reader import MemoryReader, page_rows
from meshnode.model import limits
from meshnode.model.concurrency import keep_running
from meshnode.model.decoding import decode
from meshnode.model.errors import StorageError, UnavailableError
from meshnode.model.memories import DELETED, WITHDRAWN, check_query, tokens_of
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Chore, Service
from meshnode.search.client import IndexClient
from meshnode.search.protocol import Answer, Query
from meshnode.wire.v1.log_pb2 import MemoryVersion
from meshnode.wire.v1.memory_pb2 import FindMemories, MemoryPage, StoredMemory

T = TypeVar("T")

SEARCH_LIMIT = 20
RECALL_LIMIT = 10
SPARE_HITS = 40
"""With a token budget, this many more memories are ranked, to replace those that do not fit."""
AGENT_QUERIES = 2
"""The limit on one agent's concurrent searches, so it cannot occupy all the index's threads."""

_SEMANTIC_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")


class MemorySearch(Service):
    def __init__(self, context: NodeContext, reader: MemoryReader, model: str | None) -> None:
        """`model` names the embedding model. Without one, recall uses only words."""
        self._context = context
        self._reader = reader
        self._model = model if model and all(map(find_spec, _SEMANTIC_PACKAGES)) else None
        self.index = IndexClient(
            context.home, "meshnode.features.memory.index_process", self._model
        )
        self._query_limits = defaultdict[str, Semaphore](lambda: Semaphore(AGENT_QUERIES))
        context.store.subscribe(MemoryChanges, self._on_commit)

    @property
    def is_semantic(self) -> bool:
        """Whether a model is set, its packages are installed, and it has not failed to load."""
        return self._model is not None and not self.index.model_failed

    def chores(self) -> Iterable[Chore]:
        return [keep_running(self._run_index)]

    @serves(table.SEARCH, table.RECALL)
    async def find(self, caller: str, call: FindMemories) -> MemoryPage:
        limit = page_rows(call.limit, RECALL_LIMIT if call.recall else SEARCH_LIMIT)
        budget = call.budget_tokens
        answer = await self._rank(caller, call, limit + SPARE_HITS if budget else limit)
        sized = ((hit, hit.tokens) for hit in answer.hits)
        scores = {hit.id: hit.score for hit, _ in within_budget(sized, budget, limit)}
        # The caller's rights and the memories may have changed while the index was working.
        loaded = await self._reader.load_page(caller, call.filter, list(scores))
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

    async def _rank(self, caller: str, call: FindMemories, count: int) -> Answer:
        check_query(call.text)
        if not self._context.online:
            start = self._context.home.command("up")
            raise UnavailableError(f"Only a running node can search. Start it with `{start}`.")
        async with self._query_limits[caller]:
            select = self._reader.filter_for(caller, call.filter)
            answer = await self.index.query(Query(call.text, select, count, call.recall))
        if answer.failure:
            raise UnavailableError(answer.failure)
        return answer

    async def _run_index(self) -> None:
        """A node without memories starts no index process until one is stored or searched for."""
        queries = self._context.store.queries(MemoryQueries)
        with suppress(StorageError):
            if self._context.home.index.exists() or await queries.has_any():
                self.index.start()
        await self.index.run()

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
