"""Tasks for agents of the mesh. Their messages go out as mail, and acks and replies advance them.

A crash loses and repeats nothing. A message is stored with the call that sends it, which is safe to
repeat. A reply is acked before the task records it, so the search for replies includes acked mail.
"""

import hashlib
from contextlib import suppress
from dataclasses import replace

from meshnode.features.mail.kinds import MailChanges
from meshnode.features.mail.queries.inbox import InboxQueries, Progress, Selection
from meshnode.features.mail.service import MailService
from meshnode.features.tasks.keyed_loops import KeyedLoops, Signal
from meshnode.features.tasks.queries import TaskQueries
from meshnode.features.tasks.tables import TaskTables
from meshnode.features.tasks.values import Apply, Item, Kind, PushConfig, State, Task, Update
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import ConflictError, StorageError, TooLargeError
from meshnode.model.mail import Arrival, check_mail, message_id
from meshnode.runtime.context import NodeContext
from meshnode.wire.v1.api_pb2 import Notify, Receipt
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, ACK_STATUS_READ, PRIORITY_HIGH, Mail

HISTORY_ITEMS = 32
HISTORY_BYTES = 4 * limits.MIB
"""At either limit a task refuses follow-ups, and accepts only a reply to its last message."""
_PAGE_ROWS = 50

_NOTES: dict[int, str] = {
    ACK_STATUS_DEFERRED: "The agent has deferred the message.",
    ACK_STATUS_READ: "The agent has acked the message without a reply. It can still send one.",
}


class MailTasks:
    def __init__(
        self, context: NodeContext, mail: MailService, loops: KeyedLoops, apply: Apply
    ) -> None:
        self._context = context
        self._apply = apply
        self._queries = context.store.queries(TaskQueries)
        self._mail = mail
        self._inboxes = context.store.queries(InboxQueries)
        self._loops = loops
        self._watermarks: dict[str, int] = {}
        """For each new task, the number in its owner's inbox after which a reply can come."""
        context.store.subscribe(MailChanges, self._on_commit)

    async def send(self, task: Task, item: Item, call: Notify, push: PushConfig | None) -> None:
        """Stores the first message of a new task, or a follow-up. The task's loop then sends it."""
        if _is_full(task):
            raise TooLargeError(
                f"This task has reached the limit of {HISTORY_ITEMS} messages and replies, or of"
                f" {HISTORY_BYTES // limits.MIB} MiB. Start a new one with its contextId."
            )
        state = None if task.revision else State.SUBMITTED
        if question := task.question:
            call.mail.correlation_id, state = question.mail.hex(), State.WORKING
        update = Update([_with_mail(task, item, call)], state, push_config=push)
        if not task.revision:
            self._watermarks[task.id] = self._mail.counts_of(task.owner).high_watermark
        try:
            await self._apply(task, update)
        finally:
            self._watermarks.pop(task.id, None)

    async def cancel(self, task: Task) -> None:
        mail = Mail(
            title="Task canceled",
            payload=f"{task.owner} has canceled the task that began with message"
            f" {task.mail_ids[0]}. Stop work on it. It needs no reply.",
            priority=PRIORITY_HIGH,
            correlation_id=task.mail_ids[-1],
        )
        notice = _with_mail(task, Item(Kind.CANCEL, ""), Notify(mail=mail))
        await self._apply(task, Update([notice], State.CANCELED))

    def may_be_reply(self, arrival: Arrival) -> bool:
        """Whether an open task may take this mail as its reply."""
        wanted = self._loops.has_subscriber
        return wanted((arrival.recipient, arrival.sender)) and wanted(self._topic_of(arrival))

    def _on_commit(self, changes: MailChanges) -> None:
        if self._loops:
            for id_ in changes.restaged:
                self._loops.publish(id_)
            for arrival in (*changes.arrivals, *changes.kept):
                if self.may_be_reply(arrival):
                    self._loops.publish(self._topic_of(arrival))

    def _topic_of(self, arrival: Arrival) -> tuple[str, ...]:
        """Recipient, sender and conversation, so that a reply wakes only the tasks it may fit."""
        pair = (arrival.recipient, arrival.sender)
        with suppress(StorageError):
            if found := self._inboxes.parent(arrival.recipient, arrival.message_id):
                return (*pair, found.conversation)
        return pair

    async def run(self, id_: str, signal: Signal) -> None:
        """Sends the task's mail and records its acks and replies, until the task has ended."""
        start = self._watermarks.pop(id_, 0)
        scanned, last = start, b""
        while task := await self._queries.task(id_):
            if last != (newest := task.of_kind(Kind.REQUEST)[-1].mail):
                # Rescan: after a restore, the reply to a resent follow-up may be here already.
                scanned, last = start, newest
            for topic in (last, (task.owner, task.agent), (task.owner, task.agent, task.context)):
                signal.subscribe(topic)
            if unsent := next((item for item in task.items if item.unsent), None):
                await self._send_mail(task, unsent)
                continue
            if not task.is_open:
                return
            # The acks are read before the replies, so no reply that preceded an ack is missed.
            progress = await self._inboxes.progress(task.agent, last)
            if progress.status and task.state == State.SUBMITTED:
                await self._apply(task, Update(state=State.WORKING))
                continue
            update, scanned = await self._next_reply(task, scanned)
            if update:
                await self._mail.ack_ids(task.owner, [update.items[0].mail], ACK_STATUS_READ)
            if update := update or _update_for_progress(task, progress):
                await self._apply(task, update)
            else:
                await signal.wait()

    async def _send_mail(self, task: Task, item: Item) -> None:
        sent = self._mail.sender.send(task.owner, decode(Notify, item.unsent or b""))
        note = ""
        with suppress(ConflictError):  # it was sent and acked, and this node has lost its copy
            note = _note_for_receipt(await sent)
        await self._context.store.run(
            lambda ledger: ledger.tables(TaskTables).note_sent(task.id, item.number)
        )
        if note and task.state == State.SUBMITTED:
            await self._apply(task, Update(state=task.state, note=note))

    async def _next_reply(self, task: Task, scanned: int) -> tuple[Update | None, int]:
        """Returns the update for the next reply, if any, and how far the inbox was searched."""
        has_more = True
        known = {item.mail for item in task.items}
        while has_more:
            select = Selection(
                task.owner, _PAGE_ROWS, scanned, unread_only=False, conversation=task.context
            )
            page, has_more = await self._inboxes.page(select)
            for each in page:
                scanned, id_ = each.number, each.header.object_id
                # Anyone who has seen the mail's id can name it, so the sender is checked too.
                if each.header.sender == task.agent and id_ not in known:
                    mail = decode(Mail, each.mail)
                    if update := _update_for_reply(task, id_, mail):
                        return update, scanned
            has_more &= bool(page)
        return None, scanned


def _is_full(task: Task) -> bool:
    return len(task.items) >= HISTORY_ITEMS or task.size >= HISTORY_BYTES


def _with_mail(task: Task, item: Item, call: Notify) -> Item:
    """Returns the item with the call that mails it, and with that mail's id.

    The dedupe key comes from the text, not from the revision, which can repeat after a restore.
    """
    call.to, call.allow_unknown = task.agent, True
    call.mail.conversation_id = task.context
    digest = hashlib.sha256(f"{item.kind} {item.text}".encode()).hexdigest()[:32]
    call.mail.dedupe_key = key = f"a2a:{task.id}:{digest}"
    check_mail(call.mail)
    id_ = message_id(task.owner, task.agent, key)
    return replace(item, mail=id_, unsent=call.SerializeToString())


def _update_for_reply(task: Task, id_: bytes, mail: Mail) -> Update | None:
    """Records a reply as an answer, or as a question if it needs a reply and the task has room."""
    is_last = mail.correlation_id == task.mail_ids[-1]
    if mail.correlation_id not in task.mail_ids or (_is_full(task) and not is_last):
        return None
    item = Item(Kind.QUESTION, id_.hex(), mail.payload, id_)
    grown = replace(task, items=(*task.items, item), size=task.size + len(mail.payload.encode()))
    if mail.requires_reply and not _is_full(grown):
        return Update([item], State.INPUT_REQUIRED)
    # A reply can come before the news that the last message was shown.
    state = State.WORKING if task.state == State.SUBMITTED else None
    return Update([replace(item, kind=Kind.ANSWER)], State.COMPLETED if is_last else state)


def _update_for_progress(task: Task, progress: Progress) -> Update | None:
    """The update, if any, for a task with no new reply, from its last message's acks or expiry."""
    if task.state == State.INPUT_REQUIRED:
        return None
    if progress.status == ACK_STATUS_READ and task.of_kind(Kind.ANSWER):
        return Update(state=State.COMPLETED)  # one reply has answered several messages
    if progress.expired or (progress.erased and progress.status < ACK_STATUS_READ):
        return Update(state=State.FAILED, note="The message expired before the agent acked it.")
    # After `replied` the reply's body may still be on its way, which needs no note.
    note = _NOTES.get(progress.status, "")
    if progress.status and (task.state, task.note) != (State.WORKING, note):
        return Update(state=State.WORKING, note=note)
    return None


def _note_for_receipt(receipt: Receipt) -> str:
    held = "; ".join(f"{each.node} holds it: {each.reason}" for each in receipt.refused_by)
    if cause := receipt.reason or held:
        return f"The message is stored and goes on replicating. When it was sent: {cause}"
    return ""
