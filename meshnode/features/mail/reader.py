"""Finds the mail for a page of an inbox, at once or after waiting for it."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from meshnode.api.operation import Slot
from meshnode.features.mail.arrivals import ArrivalFeed
from meshnode.features.mail.kinds import InboxCache, MailChanges
from meshnode.features.mail.queries.inbox import InboxQueries, Listed, Page, Selection
from meshnode.features.mail.shown import ShownMail
from meshnode.features.mail.tables.inboxes import NEW, Fresh
from meshnode.model import limits
from meshnode.model.entries import SALT_BYTES
from meshnode.model.mail import Arrival, InboxCounts
from meshnode.model.names import origin_of
from meshnode.record.store import Store
from meshnode.wire.v1.log_pb2 import ACK_STATUS_UNSPECIFIED

AGENT_READS = 4
"""Inbox queries that one agent may run at once, since all agents share one database reader."""


class _NextMail(asyncio.Event):
    """Set when mail next arrives for an agent."""

    mail: Sequence[tuple[Arrival, Fresh]] = ()
    """All of that mail, if its commit can stand in for a query."""


class InboxReader:
    def __init__(self, store: Store, arrivals: ArrivalFeed, shown: ShownMail) -> None:
        self._queries = store.queries(InboxQueries)
        self._counts = store.cache(InboxCache)
        self._arrivals = arrivals
        self._shown = shown
        self._next_mail: dict[str, _NextMail] = {}
        self._fresh: Mapping[bytes, Fresh] = {}
        """The messages of the commit whose arrivals are being passed on."""
        self._running: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AGENT_READS)
        )
        store.subscribe(MailChanges, self._on_commit)
        arrivals.watchers.append(self._end_waits)

    async def page(self, select: Selection, slot: Slot) -> Page:
        async with slot(), self._running[select.agent]:
            shown = self._shown.unstored(select.agent)
            return (await self._queries.page(select)).with_shown(shown)

    async def batch(self, select: Selection, slot: Slot) -> Page:
        async with slot(), self._running[select.agent]:
            await self._shown.flush(select.agent)
            return await self._queries.batch(select)

    async def wait(self, select: Selection, slot: Slot) -> Page:
        """Waits until there is new mail, and returns the page that starts with it."""
        agent = select.agent
        must_look = not self._arrivals.is_delaying(agent)
        while True:
            arrived = self._next_mail.get(agent) or self._next_mail.setdefault(agent, _NextMail())
            if must_look and (page := await self._look(select, slot)):
                return page
            # Mail that came during the query may have changed since, so only a query will do.
            may_use_commit = select.takes_arrivals and not arrived.is_set()
            await arrived.wait()
            if may_use_commit and (page := _page_of(arrived.mail, select)).listed:
                async with slot():
                    return page.with_shown(self._shown.unstored(agent))
            must_look = True  # more mail may have come before this task resumed

    async def _look(self, select: Selection, slot: Slot) -> Page | None:
        """The page that starts with the new mail, if there is any."""
        agent = select.agent
        counts = self._counts.get(agent) or InboxCounts()
        if select.unread_only and not counts.unread:
            return None
        if select.after == counts.high_watermark and not select.newest_first:
            return None
        if not select.counts_shown_as_new:
            async with self._running[agent]:
                shown = self._shown.unstored(agent)
                number = await self._queries.first_unshown(agent, select.conversation, shown)
            if number is None:
                return None
            select = select if select.newest_first else replace(select, after=number - 1)
        page = await self.page(select, slot)
        return page if page.listed else None

    def _on_commit(self, changes: MailChanges) -> None:
        self._fresh = changes.fresh
        self._arrivals.on_commit(changes)
        self._fresh = {}

    def _end_waits(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if arrived := self._next_mail.pop(agent, None):
            fresh = self._fresh
            if arrivals and all(each.message_id in fresh for each in arrivals):
                arrived.mail = [(each, fresh[each.message_id]) for each in arrivals]
            arrived.set()


def _page_of(mail: Sequence[tuple[Arrival, Fresh]], select: Selection) -> Page:
    """The page that a query would have found just after the commit that brought this mail."""
    listed: list[Listed] = []
    size = 0
    for arrival, (entry, state) in mail:
        if arrival.number > (select.after or 0) and select.is_in_conversation(
            arrival.message_id, entry.content.conversation_id
        ):
            size += len(entry.body)
            if len(listed) == select.limit or size > limits.PAGE_BYTES:
                return Page(listed, has_more=True)
            source = (arrival.number, entry.header, origin_of(arrival.log), entry.body[SALT_BYTES:])
            listed.append(Listed(*source, NEW, ACK_STATUS_UNSPECIFIED, False, state, 0))
    return Page(listed, has_more=False)
