"""Records which mail an agent has been shown, usually without a commit of its own.

A mark is kept in memory, where reads see it at once. An ack of the message makes it needless.
Otherwise it is written with one of the node's next batches. If a crash loses it, the mail is new
again, so it is announced twice and never lost.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from meshnode.features.agents.queries import Directory
from meshnode.model import limits
from meshnode.model.errors import MeshnodeError
from meshnode.model.mail import Arrival
from meshnode.model.names import inbox_of
from meshnode.replication.effects import Outcome, Write
from meshnode.runtime.context import NodeContext
from meshnode.runtime.outbox import WriteGroup
from meshnode.wire.v1.log_pb2 import (
    ACK_STATUS_READ,
    ACK_STATUS_SHOWN,
    KIND_ACK,
    AckStatus,
    Header,
)

AWAIT_ACK_S = 0.2
"""A younger mark joins no batch, because its message may be about to be acked."""
AWAIT_BATCH_S = 1.0
"""How often the marks that no batch has taken get a batch of their own."""

Done = Callable[[Outcome | MeshnodeError], None]


class _Mark(NamedTuple):
    number: int
    made_at: float


@dataclass(slots=True)
class _Marks:
    """One agent's marks that the store does not have yet, by message id."""

    waiting: dict[bytes, _Mark] = field(default_factory=dict)
    """In the order in which they were made."""
    writing: dict[bytes, _Mark] = field(default_factory=dict)
    """Those whose entry, or an ack that replaces it, is on its way to the store."""

    def made_by(self, time: float) -> Iterable[bytes]:
        return takewhile(lambda id_: self.waiting[id_].made_at <= time, self.waiting)


class ShownMail:
    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._outbox = context.outbox
        self._clock = context.driver.clock
        self._directory = directory
        self._marks: dict[str, _Marks] = defaultdict(_Marks)
        self._has_timer = False
        self.failed: set[str] = set()
        """The agents whose latest marks could not be stored."""
        context.outbox.before_batch.append(self._submit_due)

    def mark(self, agent: str, messages: Iterable[tuple[bytes, int]]) -> None:
        """Takes the id and number of each message."""
        now, waiting = self._clock.monotonic(), self._marks[agent].waiting
        for id_, number in messages:
            waiting.setdefault(id_, _Mark(number, now))
        if not self._has_timer:
            self._has_timer = True
            self._clock.call_later(AWAIT_BATCH_S, self._on_timer)

    def unstored(self, agent: str) -> set[bytes]:
        """The ids that were shown, though the store may still list them as new."""
        marks = self._marks.get(agent)
        return marks.waiting.keys() | marks.writing.keys() if marks else set()

    def is_unstored(self, id_: bytes) -> bool:
        return any(id_ in marks.waiting or id_ in marks.writing for marks in self._marks.values())

    def on_arrivals(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        """Drops a mark that would also cover a later, conflicting message with the same id."""
        if marks := self._marks.get(agent):
            for arrival in arrivals:
                mark = marks.waiting.get(arrival.message_id)
                if mark and mark.number != arrival.number:
                    del marks.waiting[arrival.message_id]

    def ack_write(self, agent: str, ids: Sequence[bytes], status: AckStatus, done: Done) -> Write:
        """The write of an ack, which the caller must submit. It settles these messages' marks."""
        if (marks := self._marks.get(agent)) and (
            taken := {id_: marks.waiting[id_] for id_ in ids if id_ in marks.waiting}
        ):
            if ACK_STATUS_SHOWN < status < ACK_STATUS_READ:  # deferred mail stays unread
                self._submit(agent, list(taken))
            else:
                for id_ in taken:
                    marks.writing[id_] = marks.waiting.pop(id_)
                done = partial(self._on_settled, agent, taken, status, done)
        header = Header(
            kind=KIND_ACK, namespace=inbox_of(agent), sender=agent, ack_status=status, acked_ids=ids
        )
        return Write(header, b"", done, hosts=self._directory.hosts_of(agent))

    async def flush(self, agent: str) -> None:
        """Returns once the store has the agent's marks, for a query that knows only the store."""
        if marks := self._marks.get(agent):
            self._submit(agent, list(marks.waiting))
            if marks.writing:
                stored = asyncio.Event()
                self._outbox.after_commit(stored.set)
                await stored.wait()

    def submit_all(self) -> None:
        for agent, marks in self._marks.items():
            self._submit(agent, list(marks.waiting))

    def _on_timer(self) -> None:
        self._submit_due()
        for agent, marks in list(self._marks.items()):
            if not (marks.waiting or marks.writing):
                del self._marks[agent]
        self._has_timer = bool(self._marks)
        if self._has_timer:
            self._clock.call_later(AWAIT_BATCH_S, self._on_timer)

    def _submit_due(self) -> None:
        for agent, marks in self._marks.items():
            if marks.waiting:
                latest = self._clock.monotonic() - AWAIT_ACK_S
                self._submit(agent, list(marks.made_by(latest)))

    def _submit(self, agent: str, ids: Sequence[bytes]) -> None:
        for chunk in in_ack_chunks(ids):
            write = self.ack_write(agent, chunk, ACK_STATUS_SHOWN, lambda _: None)
            self._outbox.submit(WriteGroup([write]))

    def _on_settled(
        self,
        agent: str,
        taken: dict[bytes, _Mark],
        status: AckStatus,
        done: Done,
        outcome: Outcome | MeshnodeError,
    ) -> None:
        for id_ in taken:
            self._marks[agent].writing.pop(id_, None)
        if not isinstance(outcome, MeshnodeError):
            self.failed.discard(agent)
        elif status == ACK_STATUS_SHOWN:
            self.failed.add(agent)
        else:
            self.mark(agent, ((id_, mark.number) for id_, mark in taken.items()))
        done(outcome)


def in_ack_chunks(ids: Sequence[bytes]) -> Iterable[Sequence[bytes]]:
    return (ids[at : at + limits.ACK_IDS] for at in range(0, len(ids), limits.ACK_IDS))
