"""Reads an inbox, at once or when there is something new."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from meshnode.features.agents.queries import Directory
from meshnode.features.mail.acks import AckWriter
from meshnode.features.mail.arrivals import ArrivalFeed
from meshnode.features.mail.cursors import Cursor, inbox_tag, witness_of
from meshnode.features.mail.queries.inbox import Listed, Selection, first_unshown, read_page
from meshnode.features.mail.queries.pending import read_batch
from meshnode.features.mail.tables.inboxes import NEW, SHOWN
from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.mail import Arrival
from meshnode.model.routing import OFFLINE, wake_id
from meshnode.runtime.context import NodeContext
from meshnode.wire.v1.api_pb2 import InboxMessage, InboxPage, ReadInbox

DEFAULT_LIMIT = 50
AGENT_READS = 4
"""At once. All agents share one reader, so this bounds how long one can make the others wait."""

Turn = Callable[[], AbstractAsyncContextManager[object]]
"""A door's leave to make a large answer."""

_FOREIGN = (
    "The cursor belongs to another node or agent, or to this store before a restore. The page"
    " starts from the beginning."
)


class InboxReader:
    def __init__(
        self, context: NodeContext, directory: Directory, acking: AckWriter, gate: ArrivalFeed
    ) -> None:
        self._context = context
        self._directory = directory
        self._acking = acking
        self._gate = gate
        self._bells: dict[str, asyncio.Event] = {}
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AGENT_READS)
        )
        gate.watchers.append(self._ring)

    async def read(self, agent: str, call: ReadInbox, turn: Turn = nullcontext) -> InboxPage:
        select, cursor = await self._selection(agent, call)
        store, news = self._context.store, None
        if call.wait_ms:
            news = await self._wait(select, min(call.wait_ms / 1000, limits.WAIT_S))
        async with turn(), self._slots[agent]:
            await self._acking.settled(agent)
            read = read_batch if call.batch else read_page
            listed, has_more = await read(store.fetch, news or select, store.suspect)
        unshown = [each.header.object_id for each in listed if each.stage == NEW]
        if unshown and not call.peek:
            self._acking.mark_shown(agent, unshown)

        counts, tag = self._directory.counts_of(agent), inbox_tag(self._epoch, agent)
        following = cursor or Cursor(
            tag, counts.high_watermark + 1 if call.newest else 0, call.newest
        )
        if listed:
            last = listed[-1]
            following = Cursor(tag, last.number, call.newest, witness_of(last.header.object_id))
        found = listed if _waits_for_any(select) else unshown
        return InboxPage(
            messages=(message_of(self._context, each) for each in listed),
            unread_count=counts.unread,
            next_cursor="" if call.batch else str(following),
            has_more=has_more,
            warning=_FOREIGN if call.after and not cursor else "",
            high_watermark=counts.high_watermark,
            timed_out=bool(call.wait_ms and not news and not found),
        )

    @property
    def _epoch(self) -> bytes:
        return self._context.store.opened.epoch

    async def _selection(self, agent: str, call: ReadInbox) -> tuple[Selection, Cursor | None]:
        """And the call's cursor, if it is current."""
        if call.limit > limits.PAGE_ROWS:
            raise InvalidError(
                f"A page can hold {limits.PAGE_ROWS} messages. Read the rest with its cursor."
            )
        if call.batch and call != ReadInbox(batch=True, limit=call.limit, peek=call.peek):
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
        async with self._slots[agent]:
            is_current = await self._acking.is_current(agent, cursor)
        if not is_current:
            # From 0, so that a wait does not pass over mail that was shown but never acked.
            return (select if call.newest else replace(select, after=0)), None
        if cursor.newest_first == call.newest:
            return replace(select, after=cursor.number), cursor
        raise InvalidError(
            "This cursor comes from a page in the other order. Use --newest with both, or neither."
        )

    async def _wait(self, select: Selection, timeout_s: float) -> Selection | None:
        """The page that starts with the news, or None at the timeout."""
        agent = select.agent
        held_back = self._gate.holds(agent)
        try:
            async with asyncio.timeout(timeout_s):
                while True:
                    bell = self._bells.setdefault(agent, asyncio.Event())
                    async with self._slots[agent]:
                        if not held_back and (news := await self._news(select)):
                            return news
                    await bell.wait()
                    held_back = False
        except TimeoutError:
            return None

    async def _news(self, select: Selection) -> Selection | None:
        fetch = self._context.store.fetch
        if _waits_for_any(select):
            listed, _ = await read_page(
                fetch, replace(select, limit=1), self._context.store.suspect
            )
            return select if listed else None
        await self._acking.settled(select.agent)
        number = await first_unshown(fetch, select.agent, select.conversation)
        if number is None:
            return None
        return select if select.newest_first else replace(select, after=number - 1)

    def _ring(self, agent: str, _arrivals: Sequence[Arrival]) -> None:
        if bell := self._bells.pop(agent, None):
            bell.set()


def message_of(context: NodeContext, listed: Listed) -> InboxMessage:
    header = listed.header
    return InboxMessage(
        id=header.object_id,
        sender=header.sender,
        origin=context.policy.name_of(listed.origin),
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


def _waits_for_any(select: Selection) -> bool:
    """A reader that names a place, or a message, has its own idea of what is new."""
    return select.after is not None or bool(select.id)
