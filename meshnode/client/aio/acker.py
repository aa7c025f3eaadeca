"""Acks the mail that a `messages(auto_ack=True)` loop has handled, without making the loop wait."""

import logging
from asyncio import sleep
from collections.abc import Iterator

from meshnode.client.aio.transport import AsyncTransport
from meshnode.client.background_task import AsyncBackground
from meshnode.client.identity import client_closed
from meshnode.client.results import Inbox, Message
from meshnode.model.errors import NotFoundError, OutcomeUnknownError, UnavailableError
from meshnode.wire.v1.api_pb2 import Ack, Request
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ

GATHER_S = 0.025
"""How long acks are gathered for one call."""
MOST_DUE = 2048
"""While this many acks are not stored, the loop reads no further page."""
FINISH_S = 5.0
"""How long the end of a loop waits for its acks."""


class AsyncAcker:
    """The acks of one loop. It sends one call at a time, and names each message by its id."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport
        self._background = AsyncBackground(self._send_due, FINISH_S)
        self.due: dict[str, None] = {}
        """The ids of handled messages, in order, until their acks are stored."""
        self._open: dict[str, bool] = {}
        """The ids that were yielded and are not due yet, each with whether it was deferred."""
        self._error: Exception | None = None

    def track(self, page: Inbox, handled: frozenset[str]) -> Iterator[Message]:
        """Yields the page's messages. The ack of each is due when the next one is asked for.

        `handled` is what was due when the page was requested. It is in the page if the node has
        refused the cursor, as after a rebuild.
        """
        for index, message in enumerate(page.messages):
            id_ = message.id
            if id_ in handled and not message.conflict:
                continue
            self.raise_error()
            self._open.setdefault(id_, False)
            yield message
            # One ack covers all messages with this id, so it waits until none of them can follow.
            if not message.conflict or not (
                page.has_more or any(each.id == id_ for each in page.messages[index + 1 :])
            ):
                self._make_due(id_)
        if not page.has_more:
            for id_ in list(self._open):
                self._make_due(id_)

    def on_deferral(self, ack: Ack) -> None:
        """Leaves alone what the handler defers. An ack without ids may cover any message."""
        for id_ in list(self._open):
            if not ack.ids or bytes.fromhex(id_) in ack.ids:
                self._open[id_] = True

    def raise_error(self) -> None:
        if self._error:
            error, self._error = self._error, None
            raise error

    async def wait_for_room(self) -> None:
        interruptions = self._transport.interruptions
        while len(self.due) >= MOST_DUE:
            self.raise_error()
            await sleep(GATHER_S)
        if interruptions != self._transport.interruptions:
            raise client_closed()

    async def wait(self) -> None:
        """Waits until the due acks are stored, for `FINISH_S` at most."""
        await self._background.wait()

    async def finish(self) -> None:
        """Like `wait`, and then gives up the acks that are left."""
        await self.wait()
        if left := len(self.due):
            self.due.clear()
            cause = self._error or "The node does not answer."
            logging.getLogger("meshnode").warning(
                "The acks of %d handled messages failed, so they may come again. %s", left, cause
            )
            await self._background.cancel()

    def _make_due(self, id_: str) -> None:
        is_deferred = self._open.pop(id_)
        if not is_deferred:
            self.due[id_] = None
            self._background.start()

    async def _send_due(self) -> None:
        while self.due:
            if len(self.due) < MOST_DUE // 2:
                await sleep(GATHER_S)
            try:
                await self._send(list(self.due))
            except (UnavailableError, OutcomeUnknownError):
                await sleep(self._transport.retry_s)
            except Exception as error:
                self._error = error
                return

    async def _send(self, ids: list[str]) -> None:
        if not (ids and self.due):  # `finish` has given them up
            return
        ack = Ack(ids=map(bytes.fromhex, ids), status=ACK_STATUS_READ)
        try:
            await self._transport.call(Request(ack=ack))
        except NotFoundError:
            # One unknown id fails the whole call, so halve the list until that id stands alone.
            if half := len(ids) // 2:
                await self._send(ids[:half])
                await self._send(ids[half:])
        for id_ in ids:
            self.due.pop(id_, None)
