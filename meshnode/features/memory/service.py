"""The operations on memories: writing, reading and searching."""

import asyncio
import re
from asyncio import Semaphore
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TypeVar

from meshnode.api import table
from meshnode.api.memory import Namespace, Namespaces
from meshnode.api.operation import serves
from meshnode.features.agents.queries import Directory
from meshnode.features.memory.kinds import MemoryChanges
from meshnode.features.memory.queries import Memory, MemoryQueries, Position, Version
from meshnode.ipc.server import to_failure
from meshnode.model import limits
from meshnode.model.concurrency import keep_running
from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES, hash_body, make_body
from meshnode.model.errors import (
    ConflictError,
    InvalidError,
    MeshnodeError,
    NotFoundError,
    StaleError,
    StorageError,
    TooLargeError,
    UnavailableError,
    excerpt,
)
from meshnode.model.globs import check_namespace_glob, check_namespace_globs, matches_namespace
from meshnode.model.mail import check_length
from meshnode.model.memories import (
    DEFAULT_NAMESPACE,
    DEFAULT_PRIORITY,
    DEFAULT_TIER,
    DELETED,
    WITHDRAWN,
    check_has_content,
    check_namespace,
    check_plain_fields,
    check_query,
    encode_metadata,
    is_hex_name,
    memory_id,
    nonce_of,
    parse_metadata,
    tokens_of,
    version_of,
)
from meshnode.model.names import check_agent_id
from meshnode.replication.effects import Outcome, Write
from meshnode.runtime.context import NodeContext
from meshnode.runtime.outbox import WriteGroup
from meshnode.runtime.quorum import check_quorum, receipt_of, timeout_of
from meshnode.runtime.service import Chore, Service
from meshnode.search.client import IndexClient
from meshnode.search.protocol import Answer, Query
from meshnode.search.source import Filter
from meshnode.wire.v1.api_pb2 import MemoryReceipt, MemoryReceipts, Receipt, Report
from meshnode.wire.v1.log_pb2 import KIND_MEMORY, KIND_MEMORY_DELETE, Header, Kind, MemoryVersion
from meshnode.wire.v1.memory_pb2 import (
    DeleteMemory,
    EditMemory,
    FindMemories,
    GetMemory,
    ListMemories,
    MemoryFields,
    MemoryFilter,
    MemoryPage,
    NewMemory,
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
STEP_MEMORIES = 32
STEP_BYTES = limits.MIB
"""A bulk write is done in steps of this size, so that other work can run between them."""
METADATA_WEIGHT = 128
"""A byte of metadata counts this many times towards a step, because it must be parsed as JSON."""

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


@dataclass(slots=True)
class _Draft:
    """An entry to write, with what its receipt will say."""

    header: Header
    body: bytes
    title: str
    creator: str
    dedupe_key: str = ""
    duplicate: bool = False
    outcome: "asyncio.Future[Outcome | MeshnodeError] | None" = None
    """Set when it is submitted. An import does not submit a memory that already exists."""


class MemoryService(Service):
    """A `caller` is an agent's id, or empty for the operator, who may read every namespace."""

    def __init__(self, context: NodeContext, directory: Directory, model: str | None) -> None:
        """`model` names the embedding model. Without one, recall uses only words."""
        self._context = context
        self._directory = directory
        self._model = model if model and all(map(find_spec, _SEMANTIC_PACKAGES)) else None
        self._queries = context.store.queries(MemoryQueries)
        self._locks: dict[bytes, asyncio.Event] = {}
        self._created_us = 0
        self.index = IndexClient(
            context.home, "meshnode.features.memory.index_process", self._model
        )
        self._read_limits = defaultdict[str, Semaphore](lambda: Semaphore(AGENT_READS))
        self._query_limits = defaultdict[str, Semaphore](lambda: Semaphore(AGENT_QUERIES))
        context.store.subscribe(MemoryChanges, self._on_commit)

    @property
    def is_semantic(self) -> bool:
        """Whether a model is set, its packages are installed, and it has not failed to load."""
        return self._model is not None and not self.index.model_failed

    def chores(self) -> Iterable[Chore]:
        return [keep_running(self._run_index)]

    # Writing

    @serves(table.STORE_MEMORIES)
    async def store(self, agent: str, call: StoreMemories) -> MemoryReceipts:
        check_quorum(call.quorum, call.timeout_ms)
        if len(call.memories) > limits.BULK_MEMORIES:
            raise TooLargeError(
                f"One call can store {limits.BULK_MEMORIES:,} memories, and this one has"
                f" {len(call.memories):,}. Nothing was stored. Send them in several calls."
            )
        results: list[_Draft | MeshnodeError] = []
        for number, step in enumerate(_steps(call.memories)):
            if number:
                committed = asyncio.Event()
                self._context.outbox.after_commit(committed.set)
                await committed.wait()
            results += await self._store_step(agent, step, call)
        receipts = MemoryReceipts()
        for each in results:
            receipt = await self._receipt(each) if isinstance(each, _Draft) else each
            if isinstance(receipt, MeshnodeError):
                receipt = MemoryReceipt(failure=to_failure(receipt))
            receipts.receipts.append(receipt)
        return receipts

    @serves(table.EDIT_MEMORY)
    async def edit(self, agent: str, call: EditMemory) -> MemoryReceipts:
        """The edit replaces every current version that this node has, so it resolves a conflict."""
        check_quorum(call.quorum, call.timeout_ms)
        async with self._locked([call.id]):
            old = await self._current(agent, call)
            version = decode(MemoryVersion, old.shown.content)
            header = _next_header(old, KIND_MEMORY, agent)
            header.parents[:] = [version_of(old.shown.header), *old.conflict_ids][: limits.PARENTS]
            header.expires_at_ms = old.expires_at_ms
            body = self._apply_fields(call.fields, header, version)
            draft = self._submit(_Draft(header, body, version.title, old.creator), call)
        receipts = await self._receipt_or_raise(draft)
        receipts.receipts[0].memory.content = body[SALT_BYTES:]
        return receipts

    @serves(table.DELETE_MEMORY)
    async def delete(self, agent: str, call: DeleteMemory) -> MemoryReceipts:
        check_quorum(call.quorum, call.timeout_ms)
        async with self._locked([call.id]):
            old = await self._current(agent, call)
            header = _next_header(old, KIND_MEMORY_DELETE, agent)
            title = decode(MemoryVersion, old.shown.content).title
            draft = self._submit(_Draft(header, b"", title, old.creator), call)
        return await self._receipt_or_raise(draft)

    async def repeat(self, agent: str, id_: bytes, call: StoreMemories) -> MemoryReceipts:
        """Appends the agent's first version again, as a retry would, to wait for a new quorum."""
        async with self._locked([id_]):
            await self.load(agent, id_)
            firsts = await self._queries.first_versions(id_)
            first = next((each for each in firsts if each.header.sender == agent), None)
            if first is None:
                raise NotFoundError(f"This node no longer has what {agent} stored as {id_.hex()}.")
            draft = self._submit(_Draft(first.header, first.body, "", agent), call)
        return await self._receipt_or_raise(draft)

    @asynccontextmanager
    async def _locked(self, ids: Collection[bytes]) -> AsyncIterator[None]:
        """Makes a second write to one of these memories start from the result of the first.

        The lock is held until the writes in the block are committed here, not until their quorum.
        """
        while earlier := next((self._locks[id_] for id_ in ids if id_ in self._locks), None):
            await earlier.wait()
        released, locked = asyncio.Event(), set(ids)
        self._locks.update(dict.fromkeys(locked, released))

        def release() -> None:
            for id_ in locked:
                del self._locks[id_]
            released.set()

        try:
            yield
        finally:
            self._context.outbox.after_commit(release)

    async def _current(self, agent: str, call: EditMemory | DeleteMemory) -> Memory:
        memory = await self.load(agent, call.id)
        version = version_of(memory.shown.header)
        if call.if_version and call.if_version != version:
            raise StaleError(
                f"The memory has changed: its version is now {version.hex()}. Nothing was written."
                " Read it again, and repeat the change."
            )
        return memory

    async def _store_step(
        self, agent: str, step: Sequence[NewMemory], call: StoreMemories
    ) -> list[_Draft | MeshnodeError]:
        results = [self._new_draft(agent, asked, call.importing) for asked in step]
        drafts = {at: each for at, each in enumerate(results) if isinstance(each, _Draft)}
        keyed = [each.header.object_id for each in drafts.values() if each.dedupe_key]
        async with self._locked(keyed):
            submitted: dict[bytes, _Draft] = {}
            known = None
            for at, draft in drafts.items():
                try:
                    if call.importing:
                        is_due = not self._is_imported(draft, submitted)
                    else:
                        known = self._queries.known(keyed) if known is None else known
                        is_due = await self._deduplicate(draft, submitted, known)
                    if is_due:
                        submitted[draft.header.object_id] = self._submit(draft, call)
                except MeshnodeError as refusal:
                    results[at] = refusal
        return results

    async def _deduplicate(
        self, draft: _Draft, submitted: dict[bytes, _Draft], known: dict[bytes, bool]
    ) -> bool:
        """Makes a retry equal to its first attempt, and returns whether to submit the draft.

        `known` maps the ids that the store already has to whether they are deleted.
        """
        id_ = draft.header.object_id
        if earlier := submitted.get(id_):
            _check_same(draft, [earlier.body])
            draft.header, draft.outcome, draft.duplicate = earlier.header, earlier.outcome, True
            return False
        if id_ in known:
            now_ms = self._context.now_ms()
            if known[id_] or (await self._queries.why_absent(id_, now_ms))[1] == "expired":
                raise ConflictError(
                    f"This dedupe key names memory {id_.hex()}, which"
                    f" {'was deleted' if known[id_] else 'has expired'}. Nothing was stored. For a"
                    " new memory, use a new key."
                )
            if firsts := await self._queries.first_versions(id_):
                # Appending the same version again waits for a new quorum, and undoes no edit.
                first = firsts[_check_same(draft, [each.body for each in firsts])]
                draft.header, draft.body, draft.duplicate = first.header, first.body, True
        return True

    def _is_imported(self, draft: _Draft, submitted: dict[bytes, _Draft]) -> bool:
        """Finds the exported memory itself, or any agent's import of it, and takes its id."""
        header, key = draft.header, draft.dedupe_key
        if header.object_id in submitted:
            same = [header.object_id]
        elif is_hex_name(key) and self._queries.is_in(header.namespace, bytes.fromhex(key)):
            same = [bytes.fromhex(key)]
        else:
            same = [
                id_
                for id_, creator in self._queries.with_same_prefix(header.namespace, header.nonce)
                if id_ in (header.object_id, memory_id(header.namespace, creator, header.nonce))
            ]
        if same:
            header.object_id = same[0]
        return bool(same)

    def _new_draft(self, agent: str, asked: NewMemory, importing: bool) -> _Draft | MeshnodeError:
        try:
            namespace = check_namespace(asked.namespace or DEFAULT_NAMESPACE)
            self._directory.check_namespace(agent, namespace)
            key = asked.dedupe_key
            check_length("dedupe key", key, limits.LABEL_CHARS)
            check_has_content(asked.fields.HasField("content"))
            nonce = nonce_of(f"import\0{key}" if importing and key else key)
            header = Header(
                kind=KIND_MEMORY,
                namespace=namespace,
                sender=agent,
                object_id=memory_id(namespace, agent, nonce),
                creator=agent,
                nonce=nonce,
            )
            version = MemoryVersion(
                tier=DEFAULT_TIER,
                priority=DEFAULT_PRIORITY,
                confidence=1.0,
                created_at_us=(importing and asked.created_at_us) or self._next_created_us(),
            )
            body = self._apply_fields(asked.fields, header, version)
            return _Draft(header, body, version.title, agent, key)
        except MeshnodeError as refusal:
            return refusal

    def _next_created_us(self) -> int:
        """Each time is later than the last, so that a bulk write is listed in its own order."""
        now_us = int(self._context.driver.clock.wall() * 1e6)
        close = 0 <= self._created_us - now_us < 1_000_000
        self._created_us = self._created_us + 1 if close else now_us
        return self._created_us

    def _apply_fields(self, fields: MemoryFields, header: Header, version: MemoryVersion) -> bytes:
        """Writes the given fields into the header and the version, and returns the new body."""
        for descriptor, value in fields.ListFields():
            match descriptor.name:
                case "tags":
                    version.tags[:] = dict.fromkeys(filter(None, value.tags))
                case "metadata":
                    metadata = parse_metadata(value)
                    metadata.pop("agent_id", None)  # Readers get the creator under this key.
                    version.metadata = encode_metadata(metadata)
                case "ttl_ms" if value > limits.TTL_S * 1000:
                    raise InvalidError("A ttl can be 100 years at most. For never, leave it out.")
                case "ttl_ms":
                    header.expires_at_ms = value and self._context.expiry_ms(value)
                case name:
                    setattr(version, name, value)
        check_plain_fields(version)
        body = make_body(version)
        header.body_hash = hash_body(body)
        return body

    def _submit(self, draft: _Draft, call: StoreMemories | EditMemory | DeleteMemory) -> _Draft:
        draft.outcome = future = asyncio.get_running_loop().create_future()

        def done(outcome: Outcome | MeshnodeError) -> None:
            if not future.done():
                future.set_result(outcome)

        needed = call.quorum or self._context.default_quorum
        write = Write(draft.header, draft.body, done, needed, timeout_of(call.timeout_ms))
        self._context.outbox.submit(WriteGroup([write]))
        return draft

    async def _receipt(self, draft: _Draft) -> MemoryReceipt | MeshnodeError:
        header = draft.header
        if draft.outcome is None:
            memory = StoredMemory(id=header.object_id, namespace=header.namespace)
            return MemoryReceipt(receipt=Receipt(id=memory.id, duplicate=True), memory=memory)
        if isinstance(outcome := await draft.outcome, MeshnodeError):
            return outcome
        memory = self._version_to_wire(Version(header, self._context.me, b""), draft.creator)
        receipt = receipt_of(self._context, header.object_id, draft.duplicate, outcome)
        return MemoryReceipt(receipt=receipt, memory=memory, title=draft.title)

    async def _receipt_or_raise(self, draft: _Draft) -> MemoryReceipts:
        if isinstance(receipt := await self._receipt(draft), MeshnodeError):
            raise receipt
        return MemoryReceipts(receipts=[receipt])

    # Reading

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
            seen = {_comparable(memory.shown.content)}
            for version in memory.conflicts:
                if (content := _comparable(version.content)) not in seen:
                    seen.add(content)
                    wire.conflicts.append(self._version_to_wire(version, memory.creator))
        return wire

    def _version_to_wire(self, version: Version, creator: str) -> StoredMemory:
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

    # Searching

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

    async def _run_index(self) -> None:
        """A node without memories starts no index process until one is stored or searched for."""
        with suppress(StorageError):
            if self._context.home.index.exists() or await self._queries.has_any():
                self.index.start()
        await self.index.run()

    def _on_commit(self, changes: MemoryChanges) -> None:
        changed, erased = changes.memories, changes.expired
        if changed or erased:
            any_removed = bool(erased) or any(c.change in (DELETED, WITHDRAWN) for c in changed)
            self.index.on_changed([*(c.id for c in changed), *erased], any_removed=any_removed)


def _steps(memories: Sequence[NewMemory]) -> list[list[NewMemory]]:
    steps: list[list[NewMemory]] = []
    size = 0
    for memory in memories:
        if not steps or len(steps[-1]) >= STEP_MEMORIES or size >= STEP_BYTES:
            steps.append([])
            size = 0
        steps[-1].append(memory)
        size += memory.ByteSize() + METADATA_WEIGHT * len(memory.fields.metadata)
    return steps


def _next_header(memory: Memory, kind: Kind, sender: str) -> Header:
    shown = memory.shown.header
    return Header(
        kind=kind,
        namespace=shown.namespace,
        sender=sender,
        object_id=shown.object_id,
        creator=shown.creator,
        nonce=shown.nonce,
    )


def _comparable(content: bytes) -> bytes:
    """An encoded version without its time of creation, which differs between retries."""
    version = decode(MemoryVersion, content)
    version.created_at_us = 0
    return version.SerializeToString(deterministic=True)


def _check_same(draft: _Draft, bodies: Sequence[bytes]) -> int:
    """Returns the index of the body with the same content, or raises ConflictError."""
    contents = [_comparable(body[SALT_BYTES:]) for body in bodies]
    if (content := _comparable(draft.body[SALT_BYTES:])) not in contents:
        raise ConflictError(
            f"This dedupe key already names memory {draft.header.object_id.hex()}, which was stored"
            " with other content. Nothing was stored. To change it, update it; for a new memory,"
            " use a new key."
        )
    return contents.index(content)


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
