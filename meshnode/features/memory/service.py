"""Stores, edits and deletes memories. `MemoryReader` and `MemorySearch` serve the reads."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from meshnode.api import table
from meshnode.api.operation import serves
from meshnode.features.agents.queries import Directory
from meshnode.features.memory.queries import Memory, MemoryQueries, Version
from meshnode.features.memory.reader import MemoryReader, without_creation_time
from meshnode.features.memory.search import MemorySearch
from meshnode.ipc.server import to_failure
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES, hash_body, make_body
from meshnode.model.errors import (
    ConflictError,
    InvalidError,
    MeshnodeError,
    NotFoundError,
    StaleError,
    TooLargeError,
)
from meshnode.model.mail import check_length
from meshnode.model.memories import (
    DEFAULT_NAMESPACE,
    DEFAULT_PRIORITY,
    DEFAULT_TIER,
    check_has_content,
    check_namespace,
    check_plain_fields,
    encode_metadata,
    is_hex_name,
    memory_id,
    nonce_of,
    parse_metadata,
    version_of,
)
from meshnode.replication.effects import Outcome, Write
from meshnode.runtime.context import NodeContext
from meshnode.runtime.outbox import WriteGroup
from meshnode.runtime.quorum import check_quorum, receipt_of, timeout_of
from meshnode.runtime.service import Service
from meshnode.wire.v1.api_pb2 import MemoryReceipt, MemoryReceipts, Receipt
from meshnode.wire.v1.log_pb2 import KIND_MEMORY, KIND_MEMORY_DELETE, Header, Kind, MemoryVersion
from meshnode.wire.v1.memory_pb2 import (
    DeleteMemory,
    EditMemory,
    MemoryFields,
    NewMemory,
    StoredMemory,
    StoreMemories,
)

STEP_MEMORIES = 32
STEP_BYTES = limits.MIB
"""A bulk write is done in steps of this size, so that other work can run between them."""
METADATA_WEIGHT = 128
"""A byte of metadata counts this many times towards a step, because it must be parsed as JSON."""
_DEFAULTS = MemoryVersion(
    tier=DEFAULT_TIER, priority=DEFAULT_PRIORITY, confidence=1.0
).SerializeToString()
"""Parsing these is faster than setting them."""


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
    """Set when the draft is submitted. An import does not submit a memory that already exists."""


class MemoryService(Service):
    def __init__(self, context: NodeContext, directory: Directory, model: str | None) -> None:
        self._context = context
        self._directory = directory
        self._queries = context.store.queries(MemoryQueries)
        self._locks: dict[bytes, asyncio.Event] = {}
        self._created_us = 0
        self.reader = MemoryReader(context, directory)
        self.search = MemorySearch(context, self.reader, model)
        self.parts = (self.reader, self.search)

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

    async def store_one(
        self, agent: str, call: StoreMemories, *, may_be_retry: bool
    ) -> tuple[Header, Receipt]:
        """Like `store` for one memory, but it raises a refusal, and returns the version's header.

        `may_be_retry` is false only if the node itself has just generated the dedupe key.
        """
        check_quorum(call.quorum, call.timeout_ms)
        if may_be_retry:
            [draft] = await self._store_step(agent, call.memories, call)
        elif isinstance(draft := self._new_draft(agent, call.memories[0], False), _Draft):
            self._submit(draft, call)
        if isinstance(draft, MeshnodeError):
            raise draft
        assert draft.outcome
        if isinstance(outcome := await draft.outcome, MeshnodeError):
            raise outcome
        header = draft.header
        return header, receipt_of(self._context, header.object_id, draft.duplicate, outcome)

    @serves(table.EDIT_MEMORY)
    async def edit(self, agent: str, call: EditMemory) -> MemoryReceipts:
        """The edit replaces every current version that this node has, so it resolves a conflict."""
        check_quorum(call.quorum, call.timeout_ms)
        async with self._locked([call.id]):
            old, header = await self._begin_change(agent, call, KIND_MEMORY)
            version = decode(MemoryVersion, old.shown.content)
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
            old, header = await self._begin_change(agent, call, KIND_MEMORY_DELETE)
            title = decode(MemoryVersion, old.shown.content).title
            draft = self._submit(_Draft(header, b"", title, old.creator), call)
        return await self._receipt_or_raise(draft)

    async def repeat(self, agent: str, id_: bytes, call: StoreMemories) -> MemoryReceipts:
        """Appends the agent's first version again, as a retry would, to wait for a new quorum."""
        async with self._locked([id_]):
            await self.reader.load(agent, id_)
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

    async def _begin_change(
        self, agent: str, call: EditMemory | DeleteMemory, kind: Kind
    ) -> tuple[Memory, Header]:
        """The memory as it is, and a header for the entry that changes it."""
        memory = await self.reader.load(agent, call.id)
        shown = memory.shown.header
        if call.if_version and call.if_version != (version := version_of(shown)):
            raise StaleError(
                f"The memory has changed: its version is now {version.hex()}. Nothing was written."
                " Read it again, and repeat the change."
            )
        header = Header(kind=kind, namespace=shown.namespace, sender=agent)
        header.object_id, header.creator, header.nonce = shown.object_id, shown.creator, shown.nonce
        return memory, header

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
                        is_needed = not self._is_imported(draft, submitted)
                    else:
                        known = self._queries.known(keyed) if known is None else known
                        is_needed = await self._deduplicate(draft, submitted, known)
                    if is_needed:
                        submitted[draft.header.object_id] = self._submit(draft, call)
                except MeshnodeError as refusal:
                    results[at] = refusal
        return results

    async def _deduplicate(
        self, draft: _Draft, submitted: dict[bytes, _Draft], known: dict[bytes, bool]
    ) -> bool:
        """Turns a retry's draft into a copy of the first attempt. Returns whether to submit it.

        `known` maps the ids that the store already has to whether they are deleted.
        """
        id_ = draft.header.object_id
        if earlier := submitted.get(id_):
            _index_of_same(draft, [earlier.body])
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
                first = firsts[_index_of_same(draft, [each.body for each in firsts])]
                draft.header, draft.body, draft.duplicate = first.header, first.body, True
        return True

    def _is_imported(self, draft: _Draft, submitted: dict[bytes, _Draft]) -> bool:
        """Whether the original, or any agent's import of it, exists. The draft then gets its id."""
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
            version = MemoryVersion.FromString(_DEFAULTS)
            version.created_at_us = (importing and asked.created_at_us) or self._next_created_us()
            body = self._apply_fields(asked.fields, header, version)
            return _Draft(header, body, version.title, agent, key)
        except MeshnodeError as refusal:
            return refusal

    def _next_created_us(self) -> int:
        """A creation time later than the previous one, so that a bulk write keeps its order."""
        now_us = int(self._context.driver.clock.wall() * 1e6)
        is_just_ahead = 0 <= self._created_us - now_us < 1_000_000
        self._created_us = self._created_us + 1 if is_just_ahead else now_us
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
        memory = self.reader.version_to_wire(Version(header, self._context.me, b""), draft.creator)
        receipt = receipt_of(self._context, header.object_id, draft.duplicate, outcome)
        return MemoryReceipt(receipt=receipt, memory=memory, title=draft.title)

    async def _receipt_or_raise(self, draft: _Draft) -> MemoryReceipts:
        if isinstance(receipt := await self._receipt(draft), MeshnodeError):
            raise receipt
        return MemoryReceipts(receipts=[receipt])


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


def _index_of_same(draft: _Draft, bodies: Sequence[bytes]) -> int:
    """Which of the bodies has the draft's content. Raises ConflictError if none has."""
    contents = [without_creation_time(body[SALT_BYTES:]) for body in bodies]
    if (content := without_creation_time(draft.body[SALT_BYTES:])) not in contents:
        raise ConflictError(
            f"This dedupe key already names memory {draft.header.object_id.hex()}, which was stored"
            " with other content. Nothing was stored. To change it, update it; for a new memory,"
            " use a new key."
        )
    return contents.index(content)
