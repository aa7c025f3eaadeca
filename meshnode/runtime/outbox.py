"""The one way into this node's log.

`submit` gathers new writes into batches. `reissue` appends entries that were written before.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from meshnode.federation.driver import Driver, Entries
from meshnode.model import limits
from meshnode.model.concurrency import call_each, report
from meshnode.model.errors import MeshnodeError, StorageError, UnavailableError
from meshnode.model.times import HybridClock
from meshnode.record.sqlite.database import DISK_FULL
from meshnode.record.sqlite.reserve import Need
from meshnode.replication.effects import Outcome, Write
from meshnode.replication.writer import CLOCK_BYTES
from meshnode.wire.v1.log_pb2 import Header

Check = Callable[[Sequence["WriteGroup"]], Iterable[tuple["WriteGroup", MeshnodeError]]]
"""Takes the groups of one batch that share this check, in order. Returns those to refuse."""


@dataclass(eq=False, slots=True)
class WriteGroup:
    """Writes that enter one batch together, or not at all."""

    writes: Sequence[Write]
    check: Check | None = None
    """Runs just before the batch is signed, when all batches submitted earlier are committed."""
    duplicate: bool = False
    """The check sets this if the writes repeat earlier ones. They are appended anyway."""


class Outbox:
    """Commits one batch of submitted writes at a time, while the next batch gathers."""

    def __init__(
        self,
        driver: Driver,
        is_full: Callable[[], bool] = lambda: False,
        need_of: Callable[[Iterable[Header]], Need] = lambda _: Need.ORDINARY,
    ) -> None:
        self._driver = driver
        self._is_full = is_full
        self._need_of = need_of
        self._clock = HybridClock()
        self._groups: deque[WriteGroup] = deque()
        self._closed = False
        self._taken = 0
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        """The callbacks of `after_commit`, each with the value that `_taken` must reach first."""
        self.busy = False
        self.before_batch: list[Callable[[], None]] = []
        """Called just before a batch is made, to submit writes that should join it."""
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
            self._driver.clock.call_later(0, self._append_next)

    def reissue(self, entries: Entries, done: Callable[[Outcome | MeshnodeError], None]) -> None:
        """Appends, as one batch, copies of entries that a fork or a later verdict has hidden.

        They were accepted once, so they do not queue, are not checked, and keep their timestamps:
        the store recognises a reissued entry by its unchanged header.
        """
        self._driver.append([Write(header, body, done) for header, body in entries], lambda: None)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Calls back once all writes submitted so far have been committed here, or have failed."""
        if self.busy:
            self._waiting.append((self._taken + len(self._groups), callback))
        else:
            callback()

    def observe(self, clocks: Iterable[int]) -> None:
        """Makes later writes carry a timestamp (`Header.clock`) above all of these."""
        for clock in clocks:
            self._clock.observe(clock, self._wall_us())

    def close(self) -> None:
        """Refuse new writes. Those already taken are done when `busy` is false."""
        self._closed = True

    def _append_next(self) -> None:
        writes: list[Write] = []
        self._run_due_callbacks()
        if self._groups and not self._closed:
            call_each(self.before_batch)
        while self._groups and not writes:
            writes = self._prepare(self._take())
        if writes:
            self._driver.append(writes, self._append_next)
        else:
            self.busy = False
            self._run_due_callbacks()

    def _prepare(self, groups: list[WriteGroup]) -> list[Write]:
        """Fails the groups that are refused, and returns the other writes with timestamps set."""
        if self._is_full() and self._need(groups[0]) is Need.ORDINARY:
            self._refuse_on_full_disk(groups)
            return []
        try:
            refusals = _run_checks(groups)
            writes = [w for group in groups if group not in refusals for w in group.writes]
            wall_us = self._wall_us()
            for write in writes:
                write.header.clock = self._clock.next(wall_us)
        except MeshnodeError as fault:
            _fail(groups, fault)
            return []
        except Exception as fault:
            report("the outbox", fault)
            message = "Nothing was stored: an internal error. See the node's log."
            _fail(groups, MeshnodeError(message))
            return []
        for group, error in refusals.items():
            _fail([group], error)
        return writes

    def _refuse_on_full_disk(self, groups: list[WriteGroup]) -> None:
        """Refuses before signing. A signed batch that is not stored would force a new log."""
        error = StorageError(f"Nothing was stored or sent: {DISK_FULL}")
        if meter := self._driver.meter:
            writes = [write for group in groups for write in group.writes]
            meter.on_settled(writes, error, self._driver.clock.monotonic())
        _fail(groups, error)

    def _run_due_callbacks(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._taken:
            call_each([self._waiting.popleft()[1]])

    def _take(self) -> list[WriteGroup]:
        """As many groups as fit one batch. On a full disk, all must have the same `_need`."""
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

    def _need(self, group: WriteGroup) -> Need:
        """How much of the disk's reserve the group may use. Its first write decides."""
        return self._need_of([group.writes[0].header])

    def _wall_us(self) -> int:
        return int(self._driver.clock.wall() * 1e6)


def _run_checks(groups: list[WriteGroup]) -> dict[WriteGroup, MeshnodeError]:
    refusals: dict[WriteGroup, MeshnodeError] = {}
    for check in dict.fromkeys(group.check for group in groups if group.check):
        refusals.update(check([group for group in groups if group.check == check]))
    return refusals


def _fail(groups: Iterable[WriteGroup], error: MeshnodeError) -> None:
    call_each((write.done for group in groups for write in group.writes), error)
