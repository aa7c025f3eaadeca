"""Stores, edits and deletes memories."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeAlias

from meshnode.features.agents.queries import Directory
from meshnode.features.memory.queries import Memory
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
from meshnode.runtime.receipts import check_quorum, receipt_of, timeout_of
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

WriteCall: TypeAlias = StoreMemories | EditMemory | DeleteMemory
Pending: TypeAlias = "asyncio.Future[Outcome | MeshnodeError]"


@dataclass(slots=True)
class _NewMemory:
    header: Header
    body: bytes
    title: str
    dedupe_key: str
    duplicate: bool = False
    pending: "Pending | None" = None
    """None if an import skips the memory because it already exists."""


class MemoryWriter:
    def __init__(
        self,
        context: NodeContext,
        directory: Directory,
        load: Callable[[str, bytes], Awaitable[Memory]],
    ) -> None:
        """`load` reads a memory for an agent, and raises NotFoundError if it may not see it."""
        self._context = context
        self._directory = directory
        self._load = load
        self._queries = context.store.memories
        self._lookups = context.store.memory_lookups
        self._locks: dict[bytes, asyncio.Event] = {}
        self._created_us = 0

    async def store(self, agent: str, call: StoreMemories) -> MemoryReceipts:
        check_quorum(call.quorum, call.timeout_ms)
        if len(call.memories) > limits.BULK_MEMORIES:
            raise TooLargeError(
                f"One call can store {limits.BULK_MEMORIES:,} memories, and this one has"
                f" {len(call.memories):,}. Nothing was stored. Send them in several calls."
            )
        results: list[_NewMemory | MeshnodeError] = []
        for number, step in enumerate(_steps(call.memories)):
            if number:
                committed = asyncio.Event()
                self._context.outbox.after_commit(committed.set)
                await committed.wait()
            results += await self._store_step(agent, step, call)
        receipts = MemoryReceipts()
        for each in results:
            receipts.receipts.append(await self._receipt_of_new(each))
        return receipts

    async def edit(self, agent: str, call: EditMemory) -> MemoryReceipts:
        """The edit replaces every current version that this node has, so it resolves a conflict."""
        check_quorum(call.quorum, call.timeout_ms)
        async with self._locked([call.id]):
            old = await self._current(agent, call)
            version = decode(MemoryVersion, old.shown.content)
            header = _next_header(old, KIND_MEMORY, agent)
            header.parents[:] = [version_of(old.shown.header), *old.conflict_ids][: limits.PARENTS]
            header.expires_at_ms = old.expires_at_ms
            body = self._apply(call.fields, header, version)
            pending = self._submit(header, body, call)
        receipt = self._receipt(header, version.title, old.creator, await _outcome(pending))
        receipt.memory.content = body[SALT_BYTES:]
        return MemoryReceipts(receipts=[receipt])

    async def delete(self, agent: str, call: DeleteMemory) -> MemoryReceipts:
        check_quorum(call.quorum, call.timeout_ms)
        async with self._locked([call.id]):
            old = await self._current(agent, call)
            header = _next_header(old, KIND_MEMORY_DELETE, agent)
            pending = self._submit(header, b"", call)
        title = decode(MemoryVersion, old.shown.content).title
        return MemoryReceipts(
            receipts=[self._receipt(header, title, old.creator, await _outcome(pending))]
        )

    async def repeat(self, agent: str, id_: bytes, call: StoreMemories) -> MemoryReceipts:
        """Appends the agent's first version again, as a retry would, to wait for a new quorum."""
        async with self._locked([id_]):
            await self._load(agent, id_)
            firsts = await self._queries.first_versions(id_)
            first = next((each for each in firsts if each.header.sender == agent), None)
            if first is None:
                raise NotFoundError(f"This node no longer has what {agent} stored as {id_.hex()}.")
            pending = self._submit(first.header, first.body, call)
        receipt = self._receipt(first.header, "", agent, await _outcome(pending))
        return MemoryReceipts(receipts=[receipt])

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
        memory = await self._load(agent, call.id)
        version = version_of(memory.shown.header)
        if call.if_version and call.if_version != version:
            raise StaleError(
                f"The memory has changed: its version is now {version.hex()}. Nothing was written."
                " Read it again, and repeat the change."
            )
        return memory

    async def _store_step(
        self, agent: str, step: Sequence[NewMemory], call: StoreMemories
    ) -> list[_NewMemory | MeshnodeError]:
        results = [self._compose(agent, asked, call.importing) for asked in step]
        keyed = [
            each.header.object_id
            for each in results
            if isinstance(each, _NewMemory) and each.dedupe_key
        ]
        async with self._locked(keyed):
            earlier: dict[bytes, _NewMemory] = {}
            known: dict[bytes, bool] | None = {} if call.importing else None
            for index, new in enumerate(results):
                if isinstance(new, _NewMemory):
                    try:
                        if known is None:
                            known = self._lookups.known(keyed)
                        await self._store_one(new, call, known, earlier)
                    except MeshnodeError as refusal:
                        results[index] = refusal
        return results

    async def _store_one(
        self,
        new: _NewMemory,
        call: StoreMemories,
        known: dict[bytes, bool],
        earlier: dict[bytes, _NewMemory],
    ) -> None:
        """`known` says which stored ids are deleted. `earlier` has this step's memories by id."""
        id_ = new.header.object_id
        if call.importing:
            if same := id_ if id_ in earlier else self._imported_as(new):
                new.header.object_id, new.duplicate = same, True
                return
        elif same_key := earlier.get(id_):
            _check_same(new, [same_key.body])
            new.header, new.pending, new.duplicate = same_key.header, same_key.pending, True
            return
        elif id_ in known:
            now_ms = self._context.now_ms()
            if known[id_] or (await self._queries.why_absent(id_, now_ms))[1] == "expired":
                raise ConflictError(
                    f"This dedupe key names memory {id_.hex()}, which"
                    f" {'was deleted' if known[id_] else 'has expired'}. Nothing was stored. For a"
                    " new memory, use a new key."
                )
            if firsts := await self._queries.first_versions(id_):
                # Appending the same version again waits for a new quorum, and undoes no edit.
                first = firsts[_check_same(new, [each.body for each in firsts])]
                new.header, new.body, new.duplicate = first.header, first.body, True
        earlier[id_] = new
        new.pending = self._submit(new.header, new.body, call)

    def _imported_as(self, new: _NewMemory) -> bytes | None:
        """The id of the exported memory itself, or of any agent's import of the same line."""
        lookups, header = self._lookups, new.header
        if is_hex_name(new.dedupe_key) and lookups.is_in(
            header.namespace, bytes.fromhex(new.dedupe_key)
        ):
            return bytes.fromhex(new.dedupe_key)
        for id_, creator in lookups.with_same_prefix(header.namespace, header.nonce):
            if id_ in (header.object_id, memory_id(header.namespace, creator, header.nonce)):
                return id_
        return None

    def _compose(self, agent: str, asked: NewMemory, importing: bool) -> _NewMemory | MeshnodeError:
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
            return _NewMemory(
                header, self._apply(asked.fields, header, version), version.title, key
            )
        except MeshnodeError as refusal:
            return refusal

    def _next_created_us(self) -> int:
        """Each time is later than the last, so that a bulk write is listed in its own order."""
        now_us = int(self._context.driver.clock.wall() * 1e6)
        close = 0 <= self._created_us - now_us < 1_000_000
        self._created_us = self._created_us + 1 if close else now_us
        return self._created_us

    def _apply(self, fields: MemoryFields, header: Header, version: MemoryVersion) -> bytes:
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

    def _submit(self, header: Header, body: bytes, call: WriteCall) -> Pending:
        pending: Pending = asyncio.get_running_loop().create_future()

        def done(outcome: Outcome | MeshnodeError) -> None:
            if not pending.done():
                pending.set_result(outcome)

        needed = call.quorum or self._context.default_quorum
        write = Write(header, body, done, needed, timeout_of(call.timeout_ms))
        self._context.outbox.submit(WriteGroup([write]))
        return pending

    async def _receipt_of_new(self, new: _NewMemory | MeshnodeError) -> MemoryReceipt:
        if isinstance(new, MeshnodeError):
            return MemoryReceipt(failure=to_failure(new))
        header = new.header
        if new.pending is None:
            return MemoryReceipt(
                receipt=Receipt(id=header.object_id, duplicate=True),
                memory=StoredMemory(id=header.object_id, namespace=header.namespace),
            )
        if isinstance(outcome := await new.pending, MeshnodeError):
            return MemoryReceipt(failure=to_failure(outcome))
        return self._receipt(header, new.title, header.creator, outcome, new.duplicate)

    def _receipt(
        self, header: Header, title: str, creator: str, outcome: Outcome, duplicate: bool = False
    ) -> MemoryReceipt:
        policy = self._context.policy
        memory = StoredMemory(
            id=header.object_id,
            namespace=header.namespace,
            creator=creator,
            sender=header.sender,
            origin=policy.name_of(policy.me),
            clock=header.clock,
            expires_at_ms=header.expires_at_ms,
            version=version_of(header) if header.kind == KIND_MEMORY else b"",
        )
        receipt = receipt_of(self._context, header.object_id, duplicate, outcome)
        return MemoryReceipt(receipt=receipt, memory=memory, title=title)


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


def comparable_content(content: bytes) -> bytes:
    """An encoded version without its time of creation, which differs between retries."""
    version = decode(MemoryVersion, content)
    version.created_at_us = 0
    return version.SerializeToString(deterministic=True)


def _check_same(new: _NewMemory, bodies: Sequence[bytes]) -> int:
    """Returns the index of the body with the same content, or raises ConflictError."""
    contents = [comparable_content(body[SALT_BYTES:]) for body in bodies]
    if (content := comparable_content(new.body[SALT_BYTES:])) not in contents:
        raise ConflictError(
            f"This dedupe key already names memory {new.header.object_id.hex()}, which was stored"
            " with other content. Nothing was stored. To change it, update it; for a new memory,"
            " use a new key."
        )
    return contents.index(content)


async def _outcome(pending: Pending) -> Outcome:
    if isinstance(outcome := await pending, MeshnodeError):
        raise outcome
    return outcome
