"""The mail of a worker: reading a batch, and settling it after the pass."""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from meshnode.client import responses
from meshnode.client.results import Message
from meshnode.model import limits
from meshnode.model.errors import NotFoundError
from meshnode.model.routing import IDLE, WAKE_SESSION, route
from meshnode.wire.v1.api_pb2 import Ack, ReadInbox, Request, Response
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, ACK_STATUS_READ, AckStatus


class Item(NamedTuple):
    message: Message
    shown: bool
    deferrals: int


class Standing(NamedTuple):
    """What a pass has left of its batch, by id. The rest is acked or has expired."""

    open: list[str]
    deferred: list[str]


class Batches:
    def __init__(self, agent_id: str, call: Callable[[Request], Response], size: int) -> None:
        self._agent_id = agent_id
        self._call = call
        self._size = size
        self._deferred: set[str] = set()
        """The node offers these again whenever it forgets what it has shown."""

    def take(self, failing: Collection[str], *, peek: bool = False) -> list[Item]:
        """The next batch. The node also lists the mail that waits for a retry."""
        return self._fresh(self._size + len(failing), failing, peek)[: self._size]

    def has_stranded(self, failing: Collection[str]) -> bool:
        """Whether mail wants a pass that the node will not call for, since it has been shown.

        Any read of the inbox as this agent does that, such as one from within a pass. It may lie
        behind more than a batch of mail that starts no pass.
        """
        return any(
            each.shown and route(IDLE, each.message.interrupt_policy).decision == WAKE_SESSION
            for each in self._fresh(limits.PAGE_ROWS, failing, peek=True)
        )

    def unread(self, id_: str) -> list[Item]:
        """More than one if they conflict, and none if it is acked or has expired."""
        listed, now = self._read(ReadInbox(id=bytes.fromhex(id_), peek=True)), datetime.now(UTC)
        return [
            each
            for each in listed
            if not each.message.read and now <= (each.message.expires_at or now)
        ]

    def standing(self, batch: Sequence[Item]) -> Standing:
        standing = Standing([], [])
        for id_, before in {each.message.id: each.deferrals for each in batch}.items():
            for now in self.unread(id_)[:1]:
                (standing.deferred if now.deferrals > before else standing.open).append(id_)
        self._deferred.update(standing.deferred)
        return standing

    def ack(self, ids: Sequence[str]) -> None:
        self._mark(ids, ACK_STATUS_READ)

    def give_up(self, id_: str, failure: str) -> None:
        self._mark([id_], ACK_STATUS_DEFERRED, failure)
        self._deferred.add(id_)

    def _fresh(self, rows: int, failing: Collection[str], peek: bool) -> list[Item]:
        listed = self._read(ReadInbox(batch=True, limit=min(rows, limits.PAGE_ROWS), peek=peek))
        fresh = [each for each in listed if each.message.id not in failing]
        return [each for each in fresh if each.message.id not in self._deferred]

    def _read(self, asked: ReadInbox) -> list[Item]:
        response = self._call(Request(inbox=asked))
        if not response.page.unread_count:
            self._deferred.clear()
        rows = zip(responses.inbox(self._agent_id, response), response.page.messages, strict=True)
        return [Item(message, wire.shown, wire.deferrals) for message, wire in rows]

    def _mark(self, ids: Sequence[str], status: AckStatus, failure: str = "") -> None:
        if not ids:
            return
        try:
            self._call(
                Request(ack=Ack(status=status, ids=map(bytes.fromhex, ids), failure=failure))
            )
        except NotFoundError:  # one has been withdrawn, and the node refuses them all for it
            for id_ in ids if len(ids) > 1 else ():
                self._mark([id_], status, failure)
