"""Search and recall: the index ranks, and the store has the last word on what is shown."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec

from meshnode.features.memory.reader import MemoryReadService, page_rows
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import StorageError, TooLargeError, UnavailableError
from meshnode.model.memories import DELETED, WITHDRAWN
from meshnode.record.changes import Changes
from meshnode.runtime.context import NodeContext
from meshnode.search.budget import fitting, tokens_of
from meshnode.search.child import IndexProcess
from meshnode.search.protocol import Answer, Query
from meshnode.search.source import ANY_MEMORY
from meshnode.wire.v1.log_pb2 import MemoryVersion
from meshnode.wire.v1.memory_pb2 import FindMemories, MemoryPage, StoredMemory

SEARCH_LIMIT = 20
RECALL_LIMIT = 10
SPARE_HITS = 40
"""Under a budget, so many more are ranked, to take the places of those that do not fit."""
AGENT_QUERIES = 2
"""At once, so that one agent cannot take all the index's threads."""

_EXTRA = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")


class MemorySearch:
    """The caller is an agent's id, or empty for the operator."""

    def __init__(self, context: NodeContext, recalling: MemoryReadService) -> None:
        self._context = context
        self._recalling = recalling
        self.index = IndexProcess(context.home)
        self._model: str | None = None
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AGENT_QUERIES)
        )
        context.store.watchers.append(self._on_commit)

    @property
    def is_semantic(self) -> bool:
        """The extra is installed, a model is set, and it has not failed to load."""
        return self._model is not None and not self.index.model_failed

    async def run(self, model: str | None) -> None:
        """Keeps the index going, until cancelled. A node that has no memories pays nothing."""
        self._model = model if model and all(map(find_spec, _EXTRA)) else None
        with suppress(StorageError):
            if self._context.home.index.exists() or await self._context.store.fetch(ANY_MEMORY):
                self.index.want()
        await self.index.run(self._model)

    async def find(self, caller: str, call: FindMemories) -> MemoryPage:
        limit = page_rows(call.limit, RECALL_LIMIT if call.recall else SEARCH_LIMIT)
        budget = call.budget_tokens
        answer = await self._rank(caller, call, limit + SPARE_HITS if budget else limit)
        sized = ((hit, hit.tokens) for hit in answer.hits)
        scores = {hit.id: hit.score for hit, _ in fitting(sized, budget, limit)}
        # Rights, and the memories themselves, may have changed while the index worked.
        select = self._recalling.filter_for(caller, call.filter)
        loaded = await self._recalling.load(caller, select, list(scores))
        kept = fitting(((memory, _tokens(memory)) for memory in loaded), budget, limit)
        for memory, _ in kept:
            memory.score = scores[memory.id]
        warnings = [*answer.warnings, _over_budget(answer, loaded, budget)]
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
        if len(call.text) > limits.QUERY_CHARS:
            raise TooLargeError(
                f"The query has {len(call.text):,} characters, and the limit is"
                f" {limits.QUERY_CHARS:,}. Shorten it."
            )
        if not self._context.online:
            start = self._context.home.command("up")
            raise UnavailableError(f"Only a running node can search. Start it with `{start}`.")
        async with self._slots[caller]:
            select = self._recalling.filter_for(caller, call.filter)
            answer = await self.index.ask(Query(call.text, select, count, call.recall))
        if answer.failure:
            raise UnavailableError(answer.failure)
        return answer

    def _on_commit(self, changes: Changes) -> None:
        shown, erased = changes.memories, changes.expired_memories
        if shown or erased:
            any_removed = bool(erased) or any(c.change in (DELETED, WITHDRAWN) for c in shown)
            self.index.on_changed([*(c.id for c in shown), *erased], any_removed=any_removed)


def _tokens(memory: StoredMemory) -> int:
    """Its conflicts come with it, so they count."""
    return sum(tokens_of(decode(MemoryVersion, v.content)) for v in (memory, *memory.conflicts))


def _over_budget(answer: Answer, loaded: list[StoredMemory], budget: int) -> str:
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
    """Otherwise what `load` left out was deleted, or put out of reach, a moment ago."""
    return sum(memory.ByteSize() for memory in page) > limits.PAGE_BYTES - limits.BODY_BYTES
