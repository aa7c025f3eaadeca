"""Acks, and the receipts that say that mail was shown. Both are entries, and both replicate."""

import asyncio
from collections.abc import Callable, Sequence

from meshnode.features.agents.queries import Directory
from meshnode.features.mail.cursors import Cursor, inbox_tag, witness_of
from meshnode.features.mail.queries.inbox import (
    Selection,
    kept_but_shown,
    read_page,
    statuses,
    unread_ids,
)
from meshnode.features.mail.tables.notes import note_failure, unshow
from meshnode.model import limits
from meshnode.model.concurrency import call_each
from meshnode.model.errors import InvalidError, NotFoundError
from meshnode.model.mail import ACK_NAMES
from meshnode.model.names import inbox_of
from meshnode.record.sqlite.reserve import Need
from meshnode.replication.effects import Outcome
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.api_pb2 import Ack
from meshnode.wire.v1.log_pb2 import (
    ACK_STATUS_DEFERRED,
    ACK_STATUS_SHOWN,
    KIND_ACK,
    AckStatus,
    Header,
)


class AckWriter:
    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._directory = directory
        self._showing: dict[str, asyncio.Future[list[Outcome | BaseException]]] = {}
        self.watchers: list[Callable[[str], None]] = []
        """Told of an agent that has been shown mail, or has acked some."""

    async def ack(self, agent: str, call: Ack) -> Document:
        """`count` is the number of messages whose status rose."""
        if call.status not in ACK_NAMES:
            raise InvalidError("An ack's status is read, deferred or replied.")
        if sum(map(bool, (call.ids, call.through, call.all))) != 1:
            raise InvalidError("Say what to ack in one way: by ids, through a cursor, or all.")
        if call.failure and not (call.ids and call.status == ACK_STATUS_DEFERRED):
            raise InvalidError("A failure goes with ids that are deferred.")
        if call.ids:
            count = await self._ack_ids(agent, list(dict.fromkeys(call.ids)), call.status)
            if call.failure:
                ids, failure = list(call.ids), call.failure[: limits.LABEL_CHARS]
                await self._context.store.run(
                    lambda ledger: note_failure(ledger.db, agent, ids, failure), Need.CLEANUP
                )
        else:
            count = await self._ack_through(
                agent, await self._last_number(agent, call), call.status
            )
        unread = self._directory.counts_of(agent).unread
        return {"count": count, "status": ACK_NAMES[call.status], "unread_count": unread}

    def mark_shown(self, agent: str, ids: Sequence[bytes]) -> None:
        """The reader does not wait for this, and reads go on even if the disk is full."""
        writes = self._write(agent, ids, ACK_STATUS_SHOWN)
        self._showing[agent] = asyncio.gather(*writes, return_exceptions=True)

    async def forget_shown(self, agent: str) -> None:
        """For a new session. The receipts stay, so a trace still says that the mail was seen."""
        await self.settled(agent)
        counts = self._directory.counts_of(agent)
        if counts.unread or counts.kept:
            await self._context.store.run(lambda ledger: unshow(ledger.db, agent), Need.CLEANUP)

    async def settled(self, agent: str) -> None:
        """Wait until what the agent was last shown is recorded."""
        showing = self._showing.get(agent)
        if showing and not showing.done():
            await asyncio.shield(showing)

    def has_lost_shown(self, agent: str) -> bool:
        """Whether what it was last shown could not be recorded."""
        showing = self._showing.get(agent)
        outcomes = showing.result() if showing and showing.done() else []
        return any(isinstance(each, BaseException) for each in outcomes)

    async def is_current(self, agent: str, cursor: Cursor) -> bool:
        """Whether its number means here what it meant when it was made."""
        store = self._context.store
        end = self._directory.counts_of(agent).high_watermark + cursor.newest_first
        if cursor.inbox != inbox_tag(store.opened.epoch, agent) or cursor.number > end:
            return False
        if not cursor.number:
            return True
        there = Selection(agent, 1, cursor.number - 1, unread_only=False)
        listed, _ = await read_page(store.fetch, there)
        if not listed or listed[0].number != cursor.number or not cursor.witness:
            return True  # it has been erased since, or the cursor stands before any message
        return witness_of(listed[0].header.object_id) == cursor.witness

    async def _last_number(self, agent: str, call: Ack) -> int:
        if call.all:
            return self._directory.counts_of(agent).high_watermark
        cursor = Cursor.parse(call.through)
        if cursor.newest_first:
            raise InvalidError(
                "This cursor comes from a --newest page, and would ack older mail that the page"
                " did not show. Ack by id instead."
            )
        if not await self.is_current(agent, cursor):
            raise InvalidError(
                "This cursor belongs to another node or agent, or to this store before a restore,"
                " so nothing was acked. Read the inbox again and use its cursor."
            )
        return cursor.number

    async def _ack_through(self, agent: str, last: int, status: AckStatus) -> int:
        count = after = 0
        while page := await unread_ids(self._context.store.fetch, agent, after, last):
            count += await self._ack_ids(agent, [id_ for _, id_ in page], status, strict=False)
            after = page[-1][0]
        if self._directory.counts_of(agent).kept:
            ids = await kept_but_shown(self._context.store.fetch, agent, last)
            count += await self._ack_ids(agent, ids, status, strict=False)
        return count

    async def _ack_ids(
        self, agent: str, ids: list[bytes], status: AckStatus, strict: bool = True
    ) -> int:
        known = await statuses(self._context.store.fetch, agent, ids)
        unknown = next((id_ for id_ in ids if id_ not in known), None)
        if strict and unknown is not None:
            raise NotFoundError(
                f"There is no message {unknown[:32].hex()} in the inbox of {agent} on this node, so"
                " nothing was acked. Take the ids from `meshnode inbox`."
            )
        rising = [id_ for id_ in ids if known.get(id_, status) < status]
        # Written too, so that `run` can tell that its pass has deferred a message again.
        again = [id_ for id_ in ids if known.get(id_) == status == ACK_STATUS_DEFERRED]
        await asyncio.gather(*self._write(agent, rising + again, status))
        return len(rising)

    def _write(
        self, agent: str, ids: Sequence[bytes], status: AckStatus
    ) -> list[asyncio.Future[Outcome]]:
        call_each(self.watchers if ids else (), agent)
        hosts = self._directory.hosts_of(agent)
        headers = (
            Header(
                kind=KIND_ACK,
                namespace=inbox_of(agent),
                sender=agent,
                ack_status=status,
                acked_ids=ids[start : start + limits.ACK_IDS],
            )
            for start in range(0, len(ids), limits.ACK_IDS)
        )
        return [self._context.write(header, hosts=hosts) for header in headers]
