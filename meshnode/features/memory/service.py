"""Stores, edits and deletes memories."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from meshnode.features.memory.locks import MemoryLocks
from meshnode.features.memory.queries import Filter, Listed
from meshnode.features.memory.reader import MemoryReadService, essence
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
    check_namespace,
    check_version,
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
"""Of one bulk. Then the event loop, and the next commit, are free for others."""
METADATA_WEIGHT = 128
"""JSON is parsed, which costs about so much more for each byte than text does."""

Call: TypeAlias = StoreMemories | EditMemory | DeleteMemory
Pending: TypeAlias = "asyncio.Future[Outcome | MeshnodeError]"


@dataclass(slots=True)
class _New:
    header: Header
    body: bytes
    title: str
    key: str
    duplicate: bool = False
    pending: "Pending | None" = None
    """None if an import passes over it."""


class MemoryWriter:
    def __init__(self, context: NodeContext, recalling: MemoryReadService) -> None:
        self._context = context
        self._recalling = recalling
        self._turns = MemoryLocks(context.outbox)
        self._created_us = 0

    async def store(self, agent: str, call: StoreMemories) -> MemoryReceipts:
        check_quorum(call.quorum, call.timeout_ms)
        if len(call.memories) > limits.BULK_MEMORIES:
            raise TooLargeError(
                f"One call can store {limits.BULK_MEMORIES:,} memories, and this one has"
                f" {len(call.memories):,}. Nothing was stored. Send them in several calls."
            )
        results: list[_New | MeshnodeError] = []
        for number, step in enumerate(_steps(call.memories)):
            if number:
                await self._breathe()
            results += await self._store_step(agent, step, call)
        receipts = MemoryReceipts()
        for each in results:
            receipts.receipts.append(await self._receipt_of_new(each))
        return receipts

    async def edit(self, agent: str, call: EditMemory) -> MemoryReceipts:
        """The edit replaces every version that this node shows, so it ends a conflict."""
        check_quorum(call.quorum, call.timeout_ms)
        async with self._turns.taking([call.id]):
            was = await self._current(agent, call)
            version = decode(MemoryVersion, was.shown.content)
            header = _about(was, KIND_MEMORY, agent)
            header.parents[:] = [version_of(was.shown.header), *was.rivals][: limits.PARENTS]
            header.expires_at_ms = was.expires_at_ms
            body = self._apply(call.fields, header, version)
            pending = self._submit(header, body, call)
        receipt = self._receipt(header, version.title, was.creator, await _outcome(pending))
        receipt.memory.content = body[SALT_BYTES:]
        return MemoryReceipts(receipts=[receipt])

    async def delete(self, agent: str, call: DeleteMemory) -> MemoryReceipts:
        check_quorum(call.quorum, call.timeout_ms)
        async with self._turns.taking([call.id]):
            was = await self._current(agent, call)
            header = _about(was, KIND_MEMORY_DELETE, agent)
            pending = self._submit(header, b"", call)
        title = decode(MemoryVersion, was.shown.content).title
        return MemoryReceipts(
            receipts=[self._receipt(header, title, was.creator, await _outcome(pending))]
        )

    async def repeat(self, agent: str, id_: bytes, call: StoreMemories) -> MemoryReceipts:
        """Appends the agent's first version again, as a retry would, for a quorum of its own."""
        async with self._turns.taking([id_]):
            await self._recalling.shown(agent, id_)
            firsts = await self._context.store.memories.first_versions(id_)
            first = next((each for each in firsts if each.header.sender == agent), None)
            if first is None:
                raise NotFoundError(f"This node no longer has what {agent} stored as {id_.hex()}.")
            pending = self._submit(first.header, first.body, call)
        receipt = self._receipt(first.header, "", agent, await _outcome(pending))
        return MemoryReceipts(receipts=[receipt])

    async def _current(self, agent: str, call: EditMemory | DeleteMemory) -> Listed:
        listed = await self._recalling.shown(agent, call.id)
        version = version_of(listed.shown.header)
        if call.if_version and call.if_version != version:
            raise StaleError(
                f"The memory has changed: its version is now {version.hex()}. Nothing was written."
                " Read it again, and repeat the change."
            )
        return listed

    async def _breathe(self) -> None:
        committed = asyncio.Event()
        self._context.outbox.after_commit(committed.set)
        await committed.wait()

    async def _store_step(
        self, agent: str, step: Sequence[NewMemory], call: StoreMemories
    ) -> list[_New | MeshnodeError]:
        results = [self._compose(agent, asked, call.importing) for asked in step]
        keyed = [each.header.object_id for each in results if isinstance(each, _New) and each.key]
        async with self._turns.taking(keyed):
            earlier: dict[bytes, _New] = {}
            known: dict[bytes, bool] | None = None
            for index, new in enumerate(results):
                if isinstance(new, _New):
                    try:
                        if known is None:
                            known = self._context.store.memory_lookups.known(keyed)
                        await self._store_one(new, call, known, earlier)
                    except MeshnodeError as refusal:
                        results[index] = refusal
        return results

    async def _store_one(
        self, new: _New, call: StoreMemories, known: dict[bytes, bool], earlier: dict[bytes, _New]
    ) -> None:
        id_ = new.header.object_id
        if call.importing:
            if same := id_ if id_ in earlier else self._imported_as(new):
                new.header.object_id, new.duplicate = same, True
                return
        elif twin := earlier.get(id_):
            _check_same(new, [twin.body])
            new.header, new.pending, new.duplicate = twin.header, twin.pending, True
            return
        elif id_ in known and (known[id_] or await self._has_expired(id_)):
            raise ConflictError(
                f"This dedupe key names memory {id_.hex()}, which"
                f" {'was deleted' if known[id_] else 'has expired'}. Nothing was stored. For a new"
                " memory, use a new key."
            )
        elif id_ in known and (firsts := await self._context.store.memories.first_versions(id_)):
            # The same version once more: it gets a quorum of its own, and undoes no edit.
            first = firsts[_check_same(new, [each.body for each in firsts])]
            new.header, new.body, new.duplicate = first.header, first.body, True
        earlier[id_] = new
        new.pending = self._submit(new.header, new.body, call)

    async def _has_expired(self, id_: bytes) -> bool:
        memories = self._context.store.memories
        shown, _ = await memories.load(Filter(self._context.now_ms()), [id_])
        return not shown and (await memories.fate(id_) or ("", ""))[1] == "expired"

    def _imported_as(self, new: _New) -> bytes | None:
        """The memory that was exported, or one that any agent has imported from the same line."""
        lookups, header = self._context.store.memory_lookups, new.header
        if is_hex_name(new.key) and lookups.is_in(header.namespace, bytes.fromhex(new.key)):
            return bytes.fromhex(new.key)
        for id_, creator in lookups.akin(header.namespace, header.nonce):
            if id_ in (header.object_id, memory_id(header.namespace, creator, header.nonce)):
                return id_
        return None

    def _compose(self, agent: str, asked: NewMemory, importing: bool) -> _New | MeshnodeError:
        try:
            namespace = check_namespace(asked.namespace or DEFAULT_NAMESPACE)
            self._recalling.check_allowed(agent, namespace)
            key = asked.dedupe_key
            check_length("dedupe key", key, limits.LABEL_CHARS)
            if not asked.fields.HasField("content"):
                raise InvalidError("A memory needs its content. Give it as text.")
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
            return _New(header, self._apply(asked.fields, header, version), version.title, key)
        except MeshnodeError as refusal:
            return refusal

    def _next_created_us(self) -> int:
        """Rising, so that the memories of one bulk are listed in its order."""
        now_us = int(self._context.driver.clock.wall() * 1e6)
        close = 0 <= self._created_us - now_us < 1_000_000
        self._created_us = self._created_us + 1 if close else now_us
        return self._created_us

    def _apply(self, fields: MemoryFields, header: Header, version: MemoryVersion) -> bytes:
        """Changes the header and the version, and returns the body."""
        for descriptor, value in fields.ListFields():
            match descriptor.name:
                case "tags":
                    version.tags[:] = dict.fromkeys(filter(None, value.tags))
                case "metadata":
                    metadata = parse_metadata(value)
                    metadata.pop("agent_id", None)  # readers get the creator there
                    version.metadata = encode_metadata(metadata)
                case "ttl_ms" if value > limits.TTL_S * 1000:
                    raise InvalidError("A ttl can be 100 years at most. For never, leave it out.")
                case "ttl_ms":
                    header.expires_at_ms = value and self._context.expiry_ms(value)
                case name:
                    setattr(version, name, value)
        check_version(version)
        body = make_body(version)
        header.body_hash = hash_body(body)
        return body

    def _submit(self, header: Header, body: bytes, call: Call) -> Pending:
        pending: Pending = asyncio.get_running_loop().create_future()

        def done(outcome: Outcome | MeshnodeError) -> None:
            if not pending.done():
                pending.set_result(outcome)

        needed = call.quorum or self._context.default_quorum
        write = Write(header, body, done, needed, timeout_of(call.timeout_ms))
        self._context.outbox.submit(WriteGroup([write]))
        return pending

    async def _receipt_of_new(self, new: _New | MeshnodeError) -> MemoryReceipt:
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


def _about(listed: Listed, kind: Kind, sender: str) -> Header:
    shown = listed.shown.header
    return Header(
        kind=kind,
        namespace=shown.namespace,
        sender=sender,
        object_id=shown.object_id,
        creator=shown.creator,
        nonce=shown.nonce,
    )


def _check_same(new: _New, bodies: Sequence[bytes]) -> int:
    """The index of the body that says the same."""
    essences = [essence(body[SALT_BYTES:]) for body in bodies]
    if (said := essence(new.body[SALT_BYTES:])) not in essences:
        raise ConflictError(
            f"This dedupe key already names memory {new.header.object_id.hex()}, which was stored"
            " with other content. Nothing was stored. To change it, update it; for a new memory,"
            " use a new key."
        )
    return essences.index(said)


async def _outcome(pending: Pending) -> Outcome:
    if isinstance(outcome := await pending, MeshnodeError):
        raise outcome
    return outcome
