"""Reads and acks mail. It also builds the services that send, trace and expire mail."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from meshnode.api import table
from meshnode.api.mail import Acked, ThreadList, ThreadSummary
from meshnode.api.operation import Slot, serves
from meshnode.features.agents.queries import Directory
from meshnode.features.mail import cursors
from meshnode.features.mail.arrivals import ArrivalFeed
from meshnode.features.mail.catch_up import CatchUp
from meshnode.features.mail.cursors import Cursor, id_suffix, inbox_tag
from meshnode.features.mail.expiry import MailExpiry
from meshnode.features.mail.kinds import InboxCache, MailNotes
from meshnode.features.mail.queries.inbox import Conversation, InboxQueries, Listed, Selection
from meshnode.features.mail.reader import InboxReader
from meshnode.features.mail.sender import MailSender
from meshnode.features.mail.shown import ShownMail, in_ack_chunks
from meshnode.features.mail.tables.inboxes import NEW, SHOWN
from meshnode.features.mail.trace import MessageTracer
from meshnode.model import limits
from meshnode.model.concurrency import call_each, wait_at_most
from meshnode.model.errors import InvalidError, NotFoundError, excerpt
from meshnode.model.mail import ACK_NAMES, InboxCounts
from meshnode.model.names import owner_of
from meshnode.model.routing import OFFLINE, wake_id
from meshnode.model.times import iso_ms
from meshnode.record.sqlite.database import LOW_MASK
from meshnode.record.sqlite.reserve import Need
from meshnode.record.store import resolving
from meshnode.replication.effects import Outcome
from meshnode.runtime.context import NodeContext
from meshnode.runtime.outbox import WriteGroup
from meshnode.runtime.service import Service
from meshnode.wire.v1 import api_pb2 as pb
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, AckStatus, Mail

DEFAULT_LIMIT = 50

_FOREIGN_CURSOR = (
    "The cursor belongs to another node or agent, or to this store before a restore. The page"
    " starts from the beginning."
)


class MailService(Service):
    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._store = context.store
        self._queries = context.store.queries(InboxQueries)
        self._counts = context.store.cache(InboxCache)
        self._directory = directory
        self.shown = ShownMail(context, directory)
        self.sender = MailSender(context, directory, self.shown)
        self.tracer = MessageTracer(context, directory, self.shown)
        self.arrivals = ArrivalFeed(context.driver)
        self.arrivals.watchers.append(self.shown.on_arrivals)
        self._reader = InboxReader(context.store, self.arrivals, self.shown)
        self.catch_up = CatchUp(context.driver, context.store)
        self.read_watchers: list[Callable[[str], None]] = []
        """Called with an agent that has just been shown mail, or has acked some."""
        self._thread_queries: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.expiry = MailExpiry(context)
        if context.online:
            self.catch_up.start()

    async def alerts(self, caller: str) -> list[str]:
        return list(filter(None, [self.catch_up.alert()]))

    async def finish_writes(self) -> None:
        self.shown.submit_all()

    def counts_of(self, agent: str) -> InboxCounts:
        return self._counts.get(agent) or InboxCounts()

    # Reading an inbox

    @serves(table.READ_INBOX).with_slot
    async def read_inbox(self, agent: str, call: pb.ReadInbox, slot: Slot) -> pb.InboxPage:
        """Returns a page, after waiting for new mail if asked to, and marks it as shown."""
        await self.catch_up.wait_if_brief(agent)
        select, cursor = self._selection(agent, call)
        new_mail = None
        if call.wait_ms:
            wait_s = min(call.wait_ms / 1000, limits.WAIT_S)
            new_mail = await wait_at_most(wait_s, self._reader.wait(select, slot))
        read = self._reader.batch if call.batch else self._reader.page
        listed, has_more = new_mail or await read(select, slot)
        unshown = [(each.header.object_id, each.number) for each in listed if each.stage == NEW]
        if unshown and not call.peek:
            self.shown.mark(agent, unshown)
            call_each(self.read_watchers, agent)

        counts, tag = self.counts_of(agent), inbox_tag(self._store.opened.epoch, agent)
        if listed:
            last = listed[-1]
            next_cursor = Cursor(tag, last.number, call.newest, id_suffix(last.header.object_id))
        else:
            start = counts.high_watermark + 1 if call.newest else 0
            next_cursor = cursor or Cursor(tag, start, call.newest)
        warnings = (call.after and not cursor and _FOREIGN_CURSOR, self.catch_up.warning(agent))
        found = listed if select.counts_shown_as_new else unshown
        return pb.InboxPage(
            messages=map(self._message, listed),
            unread_count=counts.unread,
            next_cursor="" if call.batch else str(next_cursor),
            has_more=has_more,
            warning=" ".join(each for each in warnings if each),
            high_watermark=counts.high_watermark,
            timed_out=bool(call.wait_ms and not new_mail and not found),
        )

    async def forget_shown(self, agent: str) -> None:
        """Makes unread mail new again, for a new session. A trace still says that it was shown."""
        await self.shown.flush(agent)
        counts = self.counts_of(agent)
        if counts.unread or counts.kept:
            await self._store.run(
                lambda ledger: ledger.tables(MailNotes).unshow(agent), Need.CLEANUP
            )

    def _selection(self, agent: str, call: pb.ReadInbox) -> tuple[Selection, Cursor | None]:
        """Returns the mail to read, and the call's cursor if it is valid in this store."""
        if call.limit > limits.PAGE_ROWS:
            raise InvalidError(
                f"A page can hold {limits.PAGE_ROWS} messages. Read the rest with its cursor."
            )
        if call.batch and call != pb.ReadInbox(batch=True, limit=call.limit, peek=call.peek):
            raise InvalidError("A batch takes a limit, and no other option.")
        select = Selection(
            agent,
            call.limit or DEFAULT_LIMIT,
            newest_first=call.newest,
            unread_only=not (call.all or call.id),
            id=call.id,
            conversation=call.conversation_id,
        )
        if not call.after:
            return select, None
        cursor = Cursor.parse(call.after)
        if not self._is_valid(agent, cursor):
            # Use after=0, not None: with None, a wait ignores mail that was shown but never acked.
            return (select if call.newest else replace(select, after=0)), None
        if cursor.newest_first == call.newest:
            return replace(select, after=cursor.number), cursor
        raise InvalidError(
            "This cursor comes from a page in the other order. Use --newest with both, or neither."
        )

    def _is_valid(self, agent: str, cursor: Cursor) -> bool:
        """Whether the cursor's number still means the message that it was made for."""
        end = self.counts_of(agent).high_watermark + cursor.newest_first
        if cursor.inbox != inbox_tag(self._store.opened.epoch, agent) or cursor.number > end:
            return False
        if not (cursor.number and cursor.id_suffix):
            return True
        id_ = self._queries.id_at(agent, cursor.number)  # None if it has been erased since
        return id_ is None or id_suffix(id_) == cursor.id_suffix

    def _message(self, listed: Listed) -> pb.InboxMessage:
        header = listed.header
        return pb.InboxMessage(
            id=header.object_id,
            sender=header.sender,
            origin=self._context.policy.name_of(listed.origin),
            clock=header.clock,
            expires_at_ms=header.expires_at_ms,
            mail=listed.mail,
            status=listed.status,
            conflict=listed.conflict,
            wake_id=wake_id(header.object_id),
            recipient_state=listed.recipient_state or OFFLINE,
            shown=listed.stage == SHOWN,
            deferrals=listed.deferrals,
        )

    # Reading conversations, which marks nothing as shown

    @serves(table.LIST_THREADS)
    async def list_threads(self, agent: str, call: pb.ReadThreads) -> ThreadList:
        await self.catch_up.wait_if_brief(agent)
        limit = _thread_limit(call)
        before = cursors.numbers(cursors.THREAD_LIST, call.after)[0] if call.after else None
        async with self._thread_queries[agent]:
            found = await self._queries.conversations(agent, before, limit + 1)
        described = [await self._describe(each) for each in found[:limit]]
        more = len(found) > limit
        return {
            "threads": [each for each in described if each],
            "next_cursor": f"t{found[limit - 1].last_key & LOW_MASK}" if more else None,
            "has_more": more,
        }

    @serves(table.READ_THREAD)
    async def read_thread(self, agent: str, call: pb.ReadThreads) -> pb.InboxPage:
        await self.catch_up.wait_if_brief(agent)
        limit = _thread_limit(call)
        clock, key = cursors.numbers(cursors.THREAD, call.after) if call.after else (0, 0)
        async with self._thread_queries[agent]:
            places = await self._queries.conversation(
                agent, call.conversation_id, (clock, key), limit + 1
            )
        if not (places or call.after):
            raise NotFoundError(
                f"{agent} has no mail in conversation {excerpt(call.conversation_id)} on this node."
                " Take an id from `meshnode threads`."
            )
        keys = [key for _, key in places[:limit]]
        shown = self.shown.unstored(agent)
        listed, taken = await self._queries.by_keys(keys)
        page = pb.InboxPage(
            unread_count=self.counts_of(agent).unread,
            next_cursor="m{}-{}".format(*places[taken - 1]) if taken else call.after,
            has_more=taken < len(places),
        )
        for each in listed:
            message = self._message(each.with_shown(shown))
            if (to := owner_of(each.header.namespace)) != agent:
                # The agent sent this one, and only the recipient's host knows of its delivery.
                message.to, message.wake_id, message.recipient_state = to or "", b"", ""
            page.messages.append(message)
        return page

    async def _describe(self, summary: Conversation) -> ThreadSummary | None:
        listed, _ = await self._queries.by_keys([summary.last_key])
        if not listed:
            return None
        header = listed[0].header
        return {
            "conversation_id": summary.name,
            "received": summary.received,
            "unread_count": summary.unread,
            "last_id": header.object_id.hex(),
            "last_from": header.sender,
            "last_title": Mail.FromString(listed[0].mail).title,
            "last_at": iso_ms(header.clock // 1000),
        }

    # Acking

    @serves(table.ACK).with_slot
    async def ack(self, agent: str, call: pb.Ack, slot: Slot) -> Acked:
        await self.catch_up.wait_if_brief(agent)
        if call.status not in ACK_NAMES:
            raise InvalidError("An ack's status is read, deferred or replied.")
        if sum(map(bool, (call.ids, call.through, call.all))) != 1:
            raise InvalidError("Say what to ack in one way: by ids, through a cursor, or all.")
        if call.failure and not (call.ids and call.status == ACK_STATUS_DEFERRED):
            raise InvalidError("A failure goes with ids that are deferred.")
        if call.ids:
            ids = list(dict.fromkeys(call.ids))
            count = await self.ack_ids(agent, ids, call.status, must_exist=True)
            if failure := call.failure[: limits.LABEL_CHARS]:
                await self._store.run(
                    lambda ledger: ledger.tables(MailNotes).note_failure(agent, ids, failure),
                    Need.CLEANUP,
                )
        else:
            async with slot():
                last = self._last_to_ack(agent, call)
                count = await self._ack_through(agent, last, call.status)
        unread = self.counts_of(agent).unread
        return {"count": count, "status": ACK_NAMES[call.status], "unread_count": unread}

    async def ack_ids(
        self, agent: str, ids: list[bytes], status: AckStatus, must_exist: bool = False
    ) -> int:
        """Acks these messages, and returns how many of them got a higher status than they had."""
        known = await self._queries.statuses(agent, ids)
        unknown = next((id_ for id_ in ids if id_ not in known), None)
        if must_exist and unknown is not None:
            raise NotFoundError(
                f"There is no message {unknown[:32].hex()} in the inbox of {agent} on this node, so"
                " nothing was acked. Take the ids from `meshnode inbox`."
            )
        rising = [id_ for id_ in ids if known.get(id_, status) < status]
        # A repeated deferral is written too, since `meshnode run` counts a message's deferrals.
        again = [id_ for id_ in ids if known.get(id_) == status == ACK_STATUS_DEFERRED]
        await asyncio.gather(*self._write_acks(agent, rising + again, status))
        return len(rising)

    def _last_to_ack(self, agent: str, call: pb.Ack) -> int:
        if call.all:
            return self.counts_of(agent).high_watermark
        cursor = Cursor.parse(call.through)
        if cursor.newest_first:
            raise InvalidError(
                "This cursor comes from a --newest page, and would ack older mail that the page"
                " did not show. Ack by id instead."
            )
        if not self._is_valid(agent, cursor):
            raise InvalidError(
                "This cursor belongs to another node or agent, or to this store before a restore,"
                " so nothing was acked. Read the inbox again and use its cursor."
            )
        return cursor.number

    async def _ack_through(self, agent: str, last: int, status: AckStatus) -> int:
        count = after = 0
        while page := await self._queries.unread_ids(agent, after, last):
            count += await self.ack_ids(agent, [id_ for _, id_ in page], status)
            after = page[-1][0]
        if self.counts_of(agent).kept:
            await self.shown.flush(agent)
            ids = await self._queries.kept_but_shown(agent, last)
            count += await self.ack_ids(agent, ids, status)
        return count

    def _write_acks(
        self, agent: str, ids: Sequence[bytes], status: AckStatus
    ) -> list[asyncio.Future[Outcome]]:
        call_each(self.read_watchers if ids else (), agent)
        stored: list[asyncio.Future[Outcome]] = []
        for chunk in in_ack_chunks(ids):
            stored.append(asyncio.get_running_loop().create_future())
            write = self.shown.ack_write(agent, chunk, status, resolving(stored[-1]))
            self._context.outbox.submit(WriteGroup([write]))
        return stored


def _thread_limit(call: pb.ReadThreads) -> int:
    if call.limit > limits.PAGE_ROWS:
        raise InvalidError(f"A page can hold {limits.PAGE_ROWS} rows. Read the rest by its cursor.")
    return call.limit or DEFAULT_LIMIT
