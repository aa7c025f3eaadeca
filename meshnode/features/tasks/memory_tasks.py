"""Tasks that write a memory: `remember` reports its quorum, and `share` waits until it is met.

The memory is written first, under a dedupe key from the request. So a retry after a crash is the
same memory. The task never holds the memory's text, so a delete need not look there.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

from meshnode.client import memory_results
from meshnode.features.memory.kinds import MemoryChanges
from meshnode.features.memory.service import MemoryService
from meshnode.features.tasks.keyed_loops import KeyedLoops, Signal
from meshnode.features.tasks.queries import TaskQueries
from meshnode.features.tasks.tables import check_open_tasks
from meshnode.features.tasks.values import Apply, Item, Kind, PushConfig, State, Task, Update
from meshnode.model.errors import ConflictError, NotFoundError, StaleError
from meshnode.model.memories import memory_id, nonce_of
from meshnode.replication.effects import Notice
from meshnode.replication.state import LinkChanged
from meshnode.runtime.context import Document, NodeContext
from meshnode.trust.policy import Policy
from meshnode.wire.v1.api_pb2 import MemoryReceipts, Request, Response
from meshnode.wire.v1.memory_pb2 import StoreMemories

FIRST_WAIT_MS = 500
"""How long a share waits for its quorum before its task is answered as working."""
RETRY_WAIT_MS = 30_000
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 2.0, 3600.0
"""Retries are timed, since a peer that refused the memory does not say when it accepts it later."""
MIN_PAUSE_S = 1.0
"""The least time between two attempts, however often links go up and down."""

_PEERS = "peers"
"""The topic that is published when a link comes up or the membership changes."""


class MemoryTasks:
    def __init__(
        self, context: NodeContext, memory: MemoryService, loops: KeyedLoops, apply: Apply
    ) -> None:
        self._context = context
        self._apply = apply
        self._queries = context.store.queries(TaskQueries)
        self._memory = memory
        self._loops = loops
        context.store.subscribe(MemoryChanges, self._on_memories)
        context.store.subscribe(Policy, lambda _: loops.publish(_PEERS))
        context.driver.watchers.append(self._on_notice)

    async def write(
        self, task: Task, item: Item, call: StoreMemories, share: bool, push: PushConfig | None
    ) -> None:
        """Writes the memory, and stores the task unless an earlier attempt has done that."""
        [new] = call.memories
        id_ = memory_id(new.namespace, task.owner, nonce_of(new.dedupe_key))
        if task.revision and task.memory != id_:
            raise ConflictError(
                f"This messageId has written memory {task.memory.hex()}, and now names another."
                " Nothing was stored. Give each message an id of its own."
            )
        if share:
            call.timeout_ms = FIRST_WAIT_MS
            if not task.revision:
                check_open_tasks(task.owner, await self._queries.count_open(task.owner))
        # A retry is written too, since the write refuses other content under the same key.
        receipt = _receipt(call, await self._memory.store(task.owner, call))
        if task.revision:
            return
        if share and not receipt["quorum_met"]:
            update = Update([item], State.WORKING, _waiting_note(receipt), push)
        else:
            update = Update([item, _artifact(receipt)], State.COMPLETED, push_config=push)
        with suppress(StaleError):
            await self._apply(replace(task, memory=id_, quorum=call.quorum), update)

    async def cancel(self, task: Task) -> None:
        note = f"Memory {task.memory.hex()} stays, and goes on replicating until it is deleted."
        await self._apply(task, Update(state=State.CANCELED, note=note))

    def _on_memories(self, changes: MemoryChanges) -> None:
        for change in changes.memories if self._loops else ():
            self._loops.publish(change.id)

    def _on_notice(self, notice: Notice) -> None:
        if isinstance(notice, LinkChanged) and notice.down_because is None:
            self._loops.publish(_PEERS)

    async def run(self, id_: str, signal: Signal) -> None:
        """Repeats the write until it meets its quorum, since only a pending write counts acks."""
        context, backoff_s = self._context, FIRST_BACKOFF_S
        signal.subscribe(_PEERS)
        while (task := await self._queries.task(id_)) and task.is_open:
            signal.subscribe(task.memory)
            call = StoreMemories(quorum=task.quorum, timeout_ms=RETRY_WAIT_MS)
            try:
                header = (await self._memory.reader.load(task.owner, task.memory)).shown.header
                if 1 + self._readers(header.namespace) < (task.quorum or context.default_quorum):
                    left_s = max((header.expires_at_ms - context.now_ms()) / 1000, MIN_PAUSE_S)
                    await signal.wait(left_s if header.expires_at_ms else None)
                    continue
                receipts = await self._memory.repeat(task.owner, task.memory, call)
            except NotFoundError as gone:
                await self._apply(task, Update(state=State.FAILED, note=str(gone)))
                return
            if (receipt := _receipt(call, receipts))["quorum_met"]:
                await self._apply(task, Update([_artifact(receipt)], State.COMPLETED))
                return
            await asyncio.sleep(MIN_PAUSE_S)
            await signal.wait(backoff_s)
            backoff_s = min(2 * backoff_s, LONGEST_BACKOFF_S)

    def _readers(self, namespace: str) -> int:
        """Counts the linked peers that may read the namespace, since only their acks count."""
        peers, links = self._context.policy.peers, self._context.driver.state.links
        return sum(peers[peer].scope.may_read(namespace) for peer in links if peer in peers)


def _receipt(call: StoreMemories, receipts: MemoryReceipts) -> Document:
    """The write's receipt without the title, since a task stores no text of its memory."""
    receipt = memory_results.receipt(
        Request(store_memories=call), Response(memory_receipts=receipts)
    ).to_dict()
    del receipt["title"]
    return receipt


def _artifact(receipt: Document) -> Item:
    return Item(Kind.RECEIPT, receipt["id"], json.dumps(receipt))


def _waiting_note(receipt: Document) -> str:
    return (
        f"Memory {receipt['id']} is stored, and waits until {receipt['needed']} nodes have it."
        f" When it was written: {receipt['reason']}"
    )
