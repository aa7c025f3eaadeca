"""The one way into this node's log.

`submit` gathers new writes into batches. `reissue` appends entries that were written before.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from meshnode.federation.driver import Driver, Entries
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
from meshnode.record.sqlite.reserve import Need
from meshnode.replication.effects import Outcome, Write
from meshnode.replication.writer import CLOCK_BYTES
from meshnode.wire.v1.log_pb2 import Header

Contents = Callable[[Sequence[bytes]], dict[bytes, set[bytes | str]]]
"""For each message id, its known content digests and the agents that acked it; a defaultdict."""


@dataclass(slots=True)
class WriteGroup:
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

    def __init__(
        self,
        driver: Driver,
        contents: Contents,
        is_full: Callable[[], bool] = lambda: False,
        need_of: Callable[[Iterable[Header]], Need] = lambda _: Need.ORDINARY,
    ) -> None:
        self._driver = driver
        self._is_full = is_full
        self._contents = contents
        self._need_of = need_of
        self._clock = HybridClock()
        self._groups: deque[WriteGroup] = deque()
        self._closed = False
        self._taken = 0
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        """Each with the number of groups that must be done first."""
        self.busy = False
        driver.reissue = self.reissue

    def submit(self, group: WriteGroup) -> None:
        if self._closed:
            _fail([group], UnavailableError("The node is stopping. Nothing was stored."))
            return
        if refusal := self._driver.replica.writer.refusal(group.writes):
            _fail([group], refusal)
            return
        self._groups.append(group)
        if not self.busy:
            self.busy = True
            self._driver.clock.call_later(0, self._seal)

    def reissue(self, entries: Entries, done: Callable[[Outcome | MeshnodeError], None]) -> None:
        """Appends, as one batch, copies of entries that a fork or a later verdict has hidden.

        They were accepted once, so they do not queue, are not checked, and keep their clocks:
        the store recognises a reissued entry by its unchanged header.
        """
        self._driver.append([Write(header, body, done) for header, body in entries], lambda: None)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call it once all that is submitted by now has been committed here, or has failed."""
        if self.busy:
            self._waiting.append((self._taken + len(self._groups), callback))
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
        while self._groups and not writes:
            writes = self._prepare(self._take())
        if writes:
            self._driver.append(writes, self._seal)
        else:
            self.busy = False
            self._call_back()

    def _prepare(self, groups: list[WriteGroup]) -> list[Write]:
        """The writes to append, with their clocks. All others are told why they failed."""
        if self._is_full() and self._need(groups[0]) is Need.ORDINARY:
            self._refuse_for_room(groups)
            return []
        try:
            refusals = self._screen(groups)
            writes = [w for group in groups if id(group) not in refusals for w in group.writes]
            wall_us = self._wall_us()
            for write in writes:
                write.header.clock = self._clock.next(wall_us)
        except MeshnodeError as fault:
            _fail(groups, fault)
            return []
        except Exception as fault:
            report("the outbox", fault)
            _fail(
                groups, MeshnodeError("Nothing was stored: an internal error. See the node's log.")
            )
            return []
        for group, error in refusals.values():
            _fail([group], error)
        return writes

    def _refuse_for_room(self, groups: list[WriteGroup]) -> None:
        """Refusing here signs and sends nothing, so the node does not have to start a new log."""
        error = StorageError(f"Nothing was stored or sent: {DISK_FULL}")
        if meter := self._driver.meter:
            writes = [write for group in groups for write in group.writes]
            meter.on_settled(writes, error, self._driver.clock.monotonic())
        _fail(groups, error)

    def _call_back(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._taken:
            call_each([self._waiting.popleft()[1]])

    def _take(self) -> list[WriteGroup]:
        """As many groups as fit one batch. On a full disk, they all have the same need."""
        is_full = self._is_full()
        taken: list[WriteGroup] = []
        entries = header_bytes = body_bytes = 0
        for group in self._groups:
            for write in group.writes:
                entries += 1
                header_bytes += write.header.ByteSize() + CLOCK_BYTES
                body_bytes += len(write.body)
            if taken and (
                entries > limits.BATCH_ENTRIES
                or header_bytes > limits.BATCH_HEADER_BYTES
                or body_bytes > limits.BATCH_BODY_BYTES
                or (is_full and self._need(group) is not self._need(taken[0]))
            ):
                break
            taken.append(group)
        for _ in taken:
            self._groups.popleft()
        self._taken += len(taken)
        return taken

    def _screen(self, groups: list[WriteGroup]) -> dict[int, tuple[WriteGroup, ConflictError]]:
        """Marks the duplicates. Returns the groups to refuse, by their identity."""
        messages = [group for group in groups if group.is_message]
        ids = [group.writes[0].header.object_id for group in messages]
        known = self._contents(ids)
        if not known and len(set(ids)) == len(ids):
            return {}
        refusals = {}
        for id_, group in zip(ids, messages, strict=True):
            facts, content = known[id_], content_digest(group.writes[0].body)
            group.duplicate = content in facts
            if facts and not group.duplicate and (error := _clash(group, facts)):
                refusals[id(group)] = group, error
            else:
                facts.add(content)
        return refusals

    def _need(self, group: WriteGroup) -> Need:
        """The first write is what was asked for, and any others come with it."""
        return self._need_of([group.writes[0].header])

    def _wall_us(self) -> int:
        return int(self._driver.clock.wall() * 1e6)


def _clash(group: WriteGroup, facts: set[bytes | str]) -> ConflictError | None:
    """Acks name ids, so new content under an id that is acked would never be unread."""
    header = group.writes[0].header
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


def _fail(groups: Iterable[WriteGroup], error: MeshnodeError) -> None:
    call_each((write.done for group in groups for write in group.writes), error)
