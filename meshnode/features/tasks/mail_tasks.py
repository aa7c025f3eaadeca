"""Tasks for agents of the mesh: their messages go out as mail, and its fate moves them on.

A message is stored with the call that sends it, which is safe to repeat. A reply is acked before
the task takes it, and is looked for among acked mail too. So a crash loses and doubles nothing.
"""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from meshnode.features.mail.queries.inbox import Selection, read_page
from meshnode.features.mail.service import MailService
from meshnode.features.tasks import queries as task_reads
from meshnode.features.tasks.followers import Bell, Followers
from meshnode.features.tasks.service import TaskService
from meshnode.features.tasks.tables import tasks
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.features.tasks.tables.tasks import ANSWER, CANCEL, QUESTION, REQUEST, Item, Step, Task
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import ConflictError, StorageError, TooLargeError
from meshnode.model.mail import Arrival, InboxCounts, check_mail, message_id
from meshnode.record.changes import Changes
from meshnode.runtime.context import NodeContext
from meshnode.wire.v1.api_pb2 import Notify, Receipt
from meshnode.wire.v1.log_pb2 import (
    ACK_STATUS_DEFERRED,
    ACK_STATUS_READ,
    ACK_STATUS_SHOWN,
    PRIORITY_HIGH,
    Mail,
)

HISTORY_ITEMS = 32
HISTORY_BYTES = 4 * limits.MIB
"""Past either, a task takes no follow-up, and no reply but one to its last message."""
_PAGE_ROWS = 50

_NOTES: dict[int, str] = {
    ACK_STATUS_SHOWN: "",
    ACK_STATUS_DEFERRED: "The agent has deferred the message.",
    ACK_STATUS_READ: "The agent has acked the message without a reply. It can still send one.",
}


class TaskMail:
    def __init__(self, context: NodeContext, book: TaskService, mail: MailService) -> None:
        self._context = context
        self._book = book
        self._mail = mail
        self._followers = Followers(self._follow)
        self._watermarks: dict[str, int] = {}
        """For new tasks: how much of the owner's inbox is too old to hold their replies."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._followers:
            self._context.store.watchers.append(self._on_commit)
            self._mail.arrivals.should_delay = self.is_awaited
            self._book.watchers.append(self._on_change)
            for task in await task_reads.unfinished(self._context.store.fetch):
                self._on_change(task)
            yield

    async def send(self, task: Task, item: Item, call: Notify, receiver: Receiver | None) -> None:
        """The first message of a new task, or a follow-up to an open one."""
        if _is_full(task):
            raise TooLargeError(
                f"This task has reached the limit of {HISTORY_ITEMS} messages and replies, or of"
                f" {HISTORY_BYTES // limits.MIB} MiB. Start a new one with its contextId."
            )
        state = None if task.revision else tasks.SUBMITTED
        if question := task.question:
            call.mail.correlation_id, state = question.mail.hex(), tasks.WORKING
        step = Step([_owing(task, item, call)], state, receiver=receiver)
        if not task.revision:
            counts = self._context.store.inboxes.get(task.owner) or InboxCounts()
            self._watermarks[task.id] = counts.high_watermark
        try:
            await self._book.advance(task, step)
        finally:
            self._watermarks.pop(task.id, None)

    async def cancel(self, task: Task) -> None:
        asked = [item.mail.hex() for item in task.of_kind(REQUEST)]
        mail = Mail(
            title="Task canceled",
            payload=f"{task.owner} has canceled the task that began with message {asked[0]}."
            " Stop work on it. It needs no reply.",
            priority=PRIORITY_HIGH,
            correlation_id=asked[-1],
        )
        notice = _owing(task, Item(CANCEL, ""), Notify(mail=mail))
        await self._book.advance(task, Step([notice], tasks.CANCELED))

    def is_awaited(self, arrival: Arrival) -> bool:
        """Whether an open task may take this mail as its reply."""
        is_heeded = self._followers.is_heeded
        return is_heeded((arrival.recipient, arrival.sender)) and is_heeded(self._topic_of(arrival))

    def _on_change(self, task: Task) -> None:
        if task.agent:
            self._followers.attend(task.id)

    def _on_commit(self, changes: Changes) -> None:
        if self._followers:
            for id_ in changes.restaged:
                self._followers.ring(id_)
            for arrival in (*changes.arrivals, *changes.kept):
                if self.is_awaited(arrival):
                    self._followers.ring(self._topic_of(arrival))

    def _topic_of(self, arrival: Arrival) -> tuple[str, ...]:
        """With its conversation, so that a reply does not rouse every task for that agent."""
        pair = (arrival.recipient, arrival.sender)
        with suppress(StorageError):
            if found := self._context.store.lookups.parent(arrival.recipient, arrival.message_id):
                return (*pair, found.conversation)
        return pair

    async def _follow(self, id_: str, bell: Bell) -> None:
        fetch = self._context.store.fetch
        start = self._watermarks.pop(id_, 0)
        scanned, last = start, b""
        while task := await task_reads.read_task(fetch, id_):
            if last != (newest := task.of_kind(REQUEST)[-1].mail):
                # After a restore, a follow-up that is sent again may have its reply already.
                scanned, last = start, newest
            for topic in (last, (task.owner, task.agent), (task.owner, task.agent, task.context)):
                bell.heed(topic)
            if unsent := next((item for item in task.items if item.owed), None):
                await self._post(task, unsent)
                continue
            if not task.is_open:
                return
            # Read first, so that no ack is seen without the replies that came before it.
            progress = await task_reads.progress_of(fetch, task.agent, last)
            if progress.status and task.state == tasks.SUBMITTED:
                await self._book.advance(task, Step(state=tasks.WORKING))
                continue
            step, scanned = await self._next_reply(task, scanned)
            if step:
                await self._mail.ack_ids(task.owner, [step.items[0].mail], ACK_STATUS_READ)
            if step := step or _after(task, progress):
                await self._book.advance(task, step)
            else:
                await bell.wait()

    async def _post(self, task: Task, item: Item) -> None:
        sent = self._mail.send(task.owner, decode(Notify, item.owed or b""))
        note = ""
        with suppress(ConflictError):  # it was sent and acked, and this node has lost its copy
            note = _trouble(await sent)
        await self._context.store.run(
            lambda ledger: tasks.note_sent(ledger.db, task.id, item.number)
        )
        if note and task.state == tasks.SUBMITTED:
            await self._book.advance(task, Step(state=task.state, note=note))

    async def _next_reply(self, task: Task, scanned: int) -> tuple[Step | None, int]:
        """Also returns how far the owner's inbox has been searched."""
        store, has_more = self._context.store, True
        known = {item.mail for item in task.items}
        asked = [item.mail.hex() for item in task.of_kind(REQUEST)]
        while has_more:
            select = Selection(
                task.owner, _PAGE_ROWS, scanned, unread_only=False, conversation=task.context
            )
            page, has_more = await read_page(store.fetch, select, store.suspect)
            for each in page:
                scanned, id_ = each.number, each.header.object_id
                # Anyone who has seen the mail's id can name it, so the sender counts too.
                if each.header.sender == task.agent and id_ not in known:
                    mail = decode(Mail, each.mail)
                    is_last = mail.correlation_id == asked[-1]
                    if mail.correlation_id in asked and (step := _taking(task, id_, mail, is_last)):
                        return step, scanned
            has_more &= bool(page)
        return None, scanned


def _is_full(task: Task) -> bool:
    return len(task.items) >= HISTORY_ITEMS or task.size >= HISTORY_BYTES


def _owing(task: Task, item: Item, call: Notify) -> Item:
    """The key comes from the item, since a restored task counts the same revisions again."""
    call.to, call.allow_unknown = task.agent, True
    call.mail.conversation_id = task.context
    digest = hashlib.sha256(f"{item.kind} {item.text}".encode()).hexdigest()[:32]
    call.mail.dedupe_key = key = f"a2a:{task.id}:{digest}"
    check_mail(call.mail)
    id_ = message_id(task.owner, task.agent, key)
    return replace(item, mail=id_, owed=call.SerializeToString())


def _taking(task: Task, id_: bytes, mail: Mail, is_last: bool) -> Step | None:
    """A reply that wants one itself is a question, unless the task has no room for its answer."""
    if _is_full(task) and not is_last:
        return None
    item = Item(QUESTION, id_.hex(), mail.payload, id_)
    grown = replace(task, items=(*task.items, item), size=task.size + len(mail.payload.encode()))
    if mail.requires_reply and not _is_full(grown):
        return Step([item], tasks.INPUT_REQUIRED)
    return Step([replace(item, kind=ANSWER)], tasks.COMPLETED if is_last else None)


def _after(task: Task, progress: task_reads.Progress) -> Step | None:
    """What the progress of its last message makes of a task that has no new reply."""
    if task.state == tasks.INPUT_REQUIRED:
        return None
    if progress.status == ACK_STATUS_READ and task.of_kind(ANSWER):
        return Step(state=tasks.COMPLETED)  # one reply has answered several messages
    if progress.expired or (progress.erased and progress.status < ACK_STATUS_READ):
        return Step(state=tasks.FAILED, note="The message expired before the agent acked it.")
    # After `replied` the reply's body may still be on its way, which needs no note.
    note = _NOTES.get(progress.status, "")
    if progress.status and (task.state, task.note) != (tasks.WORKING, note):
        return Step(state=tasks.WORKING, note=note)
    return None


def _trouble(receipt: Receipt) -> str:
    held = "; ".join(f"{each.node} holds it: {each.reason}" for each in receipt.refused_by)
    if cause := receipt.reason or held:
        return f"The message is stored and goes on replicating. When it was sent: {cause}"
    return ""
