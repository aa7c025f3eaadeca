"""The one way into this node's log: gathers writes into batches, and screens repeated messages."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from meshnode.federation.driver import Driver
from meshnode.model import limits
from meshnode.model.concurrency import call_each, report
from meshnode.model.entries import content_digest
from meshnode.model.errors import (
    ConflictError,
    MeshnodeError,
    StorageError,
    UnavailableError,
)
from meshnode.model.names import owner_of
from meshnode.model.times import HybridClock
from meshnode.record.sqlite.database import DISK_FULL
from meshnode.record.sqlite.reserve import Need, need_of
from meshnode.replication.effects import Write
from meshnode.replication.writer import CLOCK_BYTES

Contents = Callable[[Sequence[bytes]], dict[bytes, set[bytes | str]]]
"""For each message id, its known content digests and the agents that acked it; a defaultdict."""


@dataclass(slots=True)
class Draft:
    """Writes that enter one batch together, or not at all."""

    writes: Sequence[Write]
    is_message: bool = False
    """Whether the first is a message, which may repeat an earlier one."""
    duplicate: bool = False
    """Set before the writes are settled."""

    @property
    def need(self) -> Need:
        """The first write is what was asked for, and any others come with it."""
        return need_of([self.writes[0].header])


class Outbox:
    """One batch is on its way to the disk at a time, and the next gathers meanwhile.

    So every earlier message is committed, and can be looked up, when a batch is screened.
    """

    def __init__(
        self, driver: Driver, contents: Contents, is_full: Callable[[], bool] = lambda: False
    ) -> None:
        self._driver = driver
        self._is_full = is_full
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
        if refusal := self._driver.replica.writer.refusal(draft.writes):
            _fail([draft], refusal)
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
            writes = self._prepare(self._take())
        if writes:
            self._driver.append(writes, self._seal)
        else:
            self.busy = False
            self._call_back()

    def _prepare(self, drafts: list[Draft]) -> list[Write]:
        """The writes to append, with their clocks. All others are told why they failed."""
        if self._is_full() and drafts[0].need is Need.ORDINARY:
            self._refuse_for_room(drafts)
            return []
        try:
            refusals = self._screen(drafts)
            writes = [w for draft in drafts if id(draft) not in refusals for w in draft.writes]
            wall_us = self._wall_us()
            for write in writes:
                write.header.clock = self._clock.next(wall_us)
        except MeshnodeError as fault:
            _fail(drafts, fault)
            return []
        except Exception as fault:
            report("the outbox", fault)
            _fail(
                drafts, MeshnodeError("Nothing was stored: an internal error. See the node's log.")
            )
            return []
        for draft, error in refusals.values():
            _fail([draft], error)
        return writes

    def _refuse_for_room(self, drafts: list[Draft]) -> None:
        """Refusing here signs and sends nothing, so the node does not have to start a new log."""
        error = StorageError(f"Nothing was stored or sent: {DISK_FULL}")
        if meter := self._driver.meter:
            writes = [write for draft in drafts for write in draft.writes]
            meter.on_settled(writes, error, self._driver.clock.monotonic())
        _fail(drafts, error)

    def _call_back(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._taken:
            call_each([self._waiting.popleft()[1]])

    def _take(self) -> list[Draft]:
        """As many drafts as fit one batch. On a full disk, they all have the same need."""
        is_full = self._is_full()
        taken: list[Draft] = []
        entries = header_bytes = body_bytes = 0
        for draft in self._drafts:
            for write in draft.writes:
                entries += 1
                header_bytes += write.header.ByteSize() + CLOCK_BYTES
                body_bytes += len(write.body)
            if taken and (
                entries > limits.BATCH_ENTRIES
                or header_bytes > limits.BATCH_HEADER_BYTES
                or body_bytes > limits.BATCH_BODY_BYTES
                or (is_full and draft.need is not taken[0].need)
            ):
                break
            taken.append(draft)
        for _ in taken:
            self._drafts.popleft()
        self._taken += len(taken)
        return taken

    def _screen(self, drafts: list[Draft]) -> dict[int, tuple[Draft, ConflictError]]:
        """Marks the duplicates. Returns the drafts to refuse, by their identity."""
        messages = [draft for draft in drafts if draft.is_message]
        ids = [draft.writes[0].header.object_id for draft in messages]
        known = self._contents(ids)
        if not known and len(set(ids)) == len(ids):
            return {}
        refusals = {}
        for id_, draft in zip(ids, messages, strict=True):
            facts, content = known[id_], content_digest(draft.writes[0].body)
            draft.duplicate = content in facts
            if facts and not draft.duplicate and (error := _clash(draft, facts)):
                refusals[id(draft)] = draft, error
            else:
                facts.add(content)
        return refusals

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
    call_each((write.done for draft in drafts for write in draft.writes), error)
