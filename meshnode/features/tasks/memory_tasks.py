"""Tasks that write a memory: `remember` reports its quorum, and `share` waits until it is met.

The memory is written first, under a dedupe key from the request. So a retry after a crash is the
same memory, and the task never holds its text, which a delete would have to find.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from meshnode.client import memory_results
from meshnode.features.memory.service import MemoryService
from meshnode.features.tasks import queries as task_reads
from meshnode.features.tasks.followers import Bell, Followers
from meshnode.features.tasks.service import TaskService
from meshnode.features.tasks.tables import tasks
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.features.tasks.tables.tasks import RECEIPT, Item, Step, Task
from meshnode.model.errors import ConflictError, NotFoundError, StaleError
from meshnode.model.memories import memory_id, nonce_of
from meshnode.record.changes import Changes
from meshnode.replication.effects import Notice
from meshnode.replication.state import LinkChanged
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.api_pb2 import MemoryReceipts, Request, Response
from meshnode.wire.v1.memory_pb2 import StoreMemories

FIRST_WAIT_MS = 500
"""For the quorum of a share, before its task is answered as working."""
WAIT_MS = 30_000
AGAIN_S, LONGEST_S = 2.0, 3600.0
"""A linked peer that held the memory sends no word when it relents, so it is asked again."""
REST_S = 1.0
"""Between two appends, however often a link comes and goes."""

_PEERS = "peers"


class TaskMemories:
    def __init__(
        self,
        context: NodeContext,
        book: TaskService,
        memory: MemoryService,
    ) -> None:
        self._context = context
        self._book = book
        self._memory = memory
        self._followers = Followers(self._follow)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._followers:
            self._context.store.watchers.append(self._on_commit)
            self._context.driver.watchers.append(self._on_notice)
            self._book.watchers.append(self._on_change)
            for task in await task_reads.unfinished(self._context.store.fetch):
                self._on_change(task)
            yield

    async def write(
        self, task: Task, item: Item, call: StoreMemories, share: bool, receiver: Receiver | None
    ) -> None:
        """Afterwards a task has this request: this one, or that of an earlier attempt."""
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
                await self._book.check_room(task.owner)
        # A retry is written too, since that is what refuses other content under its key.
        receipt = _receipt(call, await self._memory.store(task.owner, call))
        if task.revision:
            return
        if share and not receipt["quorum_met"]:
            step = Step([item], tasks.WORKING, _waiting(receipt), receiver)
        else:
            step = Step([item, _artifact(receipt)], tasks.COMPLETED, receiver=receiver)
        with suppress(StaleError):
            await self._book.advance(replace(task, memory=id_, quorum=call.quorum), step)

    async def cancel(self, task: Task) -> None:
        note = f"Memory {task.memory.hex()} stays, and goes on replicating until it is deleted."
        await self._book.advance(task, Step(state=tasks.CANCELED, note=note))

    def _on_change(self, task: Task) -> None:
        if task.memory:
            self._followers.attend(task.id)

    def _on_commit(self, changes: Changes) -> None:
        if self._followers:
            for change in changes.memories:
                self._followers.ring(change.id)
            if changes.policy:
                self._followers.ring(_PEERS)

    def _on_notice(self, notice: Notice) -> None:
        if isinstance(notice, LinkChanged) and notice.down_because is None:
            self._followers.ring(_PEERS)

    async def _follow(self, id_: str, bell: Bell) -> None:
        """Only a write that is under way counts acks, so the version is appended again."""
        context, again_s = self._context, AGAIN_S
        bell.heed(_PEERS)
        while (task := await task_reads.read_task(context.store.fetch, id_)) and task.is_open:
            bell.heed(task.memory)
            call = StoreMemories(quorum=task.quorum, timeout_ms=WAIT_MS)
            try:
                header = (await self._memory.load(task.owner, task.memory)).shown.header
                if 1 + self._readers(header.namespace) < (task.quorum or context.default_quorum):
                    left_ms = header.expires_at_ms - context.now_ms()
                    await bell.wait(max(left_ms / 1000, REST_S) if header.expires_at_ms else None)
                    continue
                receipts = await self._memory.repeat(task.owner, task.memory, call)
            except NotFoundError as gone:
                await self._book.advance(task, Step(state=tasks.FAILED, note=str(gone)))
                return
            if (receipt := _receipt(call, receipts))["quorum_met"]:
                await self._book.advance(task, Step([_artifact(receipt)], tasks.COMPLETED))
                return
            await asyncio.sleep(REST_S)
            await bell.wait(again_s)
            again_s = min(2 * again_s, LONGEST_S)

    def _readers(self, namespace: str) -> int:
        """Linked peers whose acks would count."""
        peers, links = self._context.policy.peers, self._context.driver.state.links
        return sum(peers[peer].scope.may_read(namespace) for peer in links if peer in peers)


def _receipt(call: StoreMemories, receipts: MemoryReceipts) -> Document:
    """Without the title, which is text of the memory."""
    receipt = memory_results.receipt(
        Request(store_memories=call), Response(memory_receipts=receipts)
    ).to_dict()
    del receipt["title"]
    return receipt


def _artifact(receipt: Document) -> Item:
    return Item(RECEIPT, receipt["id"], json.dumps(receipt))


def _waiting(receipt: Document) -> str:
    return (
        f"Memory {receipt['id']} is stored, and waits until {receipt['needed']} nodes have it."
        f" When it was written: {receipt['reason']}"
    )
