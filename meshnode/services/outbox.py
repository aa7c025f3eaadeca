"""The one way into this node's log: gathers writes into batches, and screens repeated messages."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from meshnode.federation.driver import Driver
from meshnode.model import limits
from meshnode.model.clock import HybridClock
from meshnode.model.entries import content_digest
from meshnode.model.errors import ConflictError, MeshnodeError, TooLargeError, UnavailableError
from meshnode.model.names import owner_of
from meshnode.replication.effects import Write

Contents = Callable[[Sequence[bytes]], dict[bytes, set[bytes | str]]]
"""For each message id, its known content digests and the agents that acked it; a defaultdict."""

_HEADER_SLACK = 16  # for the clock, which is set last


@dataclass(slots=True)
class Draft:
    """Writes that enter one batch together, or not at all."""

    writes: Sequence[Write]
    is_message: bool = False
    """Whether the first is a message, which may repeat an earlier one."""
    duplicate: bool = False
    """Set before the writes are settled."""


class Outbox:
    """One batch is on its way to the disk at a time, and the next gathers meanwhile.

    So every earlier message is committed, and can be looked up, when a batch is screened.
    """

    def __init__(self, driver: Driver, contents: Contents) -> None:
        self._driver = driver
        self._contents = contents
        self._clock = HybridClock()
        self._drafts: deque[Draft] = deque()
        self._closed = False
        self._taken = 0
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        """Each with the number of drafts that must be done first."""
        self.busy = False

    def submit(self, draft: Draft) -> None:
        if self._closed:
            _fail([draft], UnavailableError("The node is stopping. Nothing was stored."))
            return
        if len(draft.writes[0].body) > limits.BODY_BYTES:
            _fail(
                [draft], TooLargeError("The entry is past the limit of 2 MiB. Nothing was stored.")
            )
            return
        self._drafts.append(draft)
        if not self.busy:
            self.busy = True
            self._driver.clock.call_later(0, self._seal)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call it once all that is submitted by now has been committed here, or has failed."""
        if self.busy:
            self._waiting.append((self._taken + len(self._drafts), callback))
        else:
            callback()

    def observe(self, clocks: Iterable[int]) -> None:
        for clock in clocks:
            self._clock.observe(clock, self._wall_us())

    def close(self) -> None:
        """Refuse new writes. Those already taken are done when `busy` is false."""
        self._closed = True

    def _seal(self) -> None:
        writes: list[Write] = []
        self._call_back()
        while self._drafts and not writes:
            writes = [write for draft in self._screen(self._take()) for write in draft.writes]
        if not writes:
            self.busy = False
            self._call_back()
            return
        wall_us = self._wall_us()
        for write in writes:
            write.header.clock = self._clock.next(wall_us)
        self._driver.append(writes, self._seal)

    def _call_back(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._taken:
            self._waiting.popleft()[1]()

    def _take(self) -> list[Draft]:
        """As many drafts as fit one batch."""
        taken: list[Draft] = []
        entries = header_bytes = body_bytes = 0
        for draft in self._drafts:
            for write in draft.writes:
                entries += 1
                header_bytes += write.header.ByteSize() + _HEADER_SLACK
                body_bytes += len(write.body)
            if taken and (
                entries > limits.BATCH_ENTRIES
                or header_bytes > limits.BATCH_HEADER_BYTES
                or body_bytes > limits.BATCH_BODY_BYTES
            ):
                break
            taken.append(draft)
        for _ in taken:
            self._drafts.popleft()
        self._taken += len(taken)
        return taken

    def _screen(self, drafts: list[Draft]) -> list[Draft]:
        messages = [draft for draft in drafts if draft.is_message]
        ids = [draft.writes[0].header.object_id for draft in messages]
        try:
            known = self._contents(ids)
        except MeshnodeError as fault:
            _fail(drafts, fault)
            return []
        if not known and len(set(ids)) == len(ids):
            return drafts
        refused = []
        for id_, draft in zip(ids, messages, strict=True):
            facts, content = known[id_], content_digest(draft.writes[0].body)
            draft.duplicate = content in facts
            if facts and not draft.duplicate and (error := _clash(draft, facts)):
                refused.append(draft)
                _fail([draft], error)
            else:
                facts.add(content)
        if not refused:
            return drafts
        refused_ids = set(map(id, refused))
        return [draft for draft in drafts if id(draft) not in refused_ids]

    def _wall_us(self) -> int:
        return int(self._driver.clock.wall() * 1e6)


def _clash(draft: Draft, facts: set[bytes | str]) -> ConflictError | None:
    """Acks name ids, so new content under an id that is acked would never be unread."""
    header = draft.writes[0].header
    known = f"This dedupe key already names message {header.object_id.hex()}"
    if any(isinstance(fact, bytes) for fact in facts):
        return ConflictError(
            f"{known}, which has other content. Nothing was sent. To retry, send the same content;"
            " for a new message, use a new key."
        )
    if owner_of(header.namespace) in facts:
        return ConflictError(
            f"{known}, which its recipient has acked. This node has no copy to compare, so nothing"
            " was sent. A retry is not needed; for a new message, use a new key."
        )
    return None


def _fail(drafts: Iterable[Draft], error: MeshnodeError) -> None:
    for draft in drafts:
        for write in draft.writes:
            write.done(error)
