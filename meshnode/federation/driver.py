"""Performs the replication core's effects, and feeds their results back to it.

Streams, storage and the clock are passed in, so that the simulator can replace them.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Protocol

from google.protobuf.message import DecodeError

from meshnode.federation.pacing import Encoded, Pacer, Stream
from meshnode.federation.write_meter import WriteMeter
from meshnode.model.concurrency import report
from meshnode.model.errors import MeshnodeError
from meshnode.model.names import LogName, NodeKey
from meshnode.replication import effects
from meshnode.replication.chain import Batch, Fork
from meshnode.replication.effects import Applied, LinkId, Missing, Notice, Outcome, Write
from meshnode.replication.replica import Replica
from meshnode.replication.state import NEVER, Link
from meshnode.trust.policy import Policy
from meshnode.trust.scope import Scope
from meshnode.wire.v1.link_pb2 import Body, Envelope, Frame, Sighting, TraceQuery
from meshnode.wire.v1.log_pb2 import Header

Entries = list[tuple[Header, bytes]]
BranchResult = Applied | MeshnodeError | None
"""None if the log's head did not move."""

_TIMER_GRAIN_S = 0.001  # uvloop rounds delays to this, and would otherwise fire early


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def wall(self) -> float: ...

    def call_later(self, delay_s: float, callback: Callable[[], None]) -> Timer: ...


class Storage(Protocol):
    """The store. It calls `done` only after the method has returned. Writes finish in order."""

    def append(self, batch: Batch, done: Callable[[Applied | MeshnodeError], None]) -> None: ...

    def add_bodies(
        self, peer: NodeKey, bodies: Sequence[Body], done: Callable[[bool], None]
    ) -> None: ...

    def add_fork(self, fork: Fork) -> None: ...

    def repair_entries(self, batch: Batch, done: Callable[[BranchResult], None]) -> None: ...

    def find_reissues(
        self, batch: Batch, done: Callable[[Entries | MeshnodeError], None]
    ) -> None: ...

    def replace_branch(self, batch: Batch, done: Callable[[BranchResult], None]) -> None: ...

    def read_batch(
        self, peer: NodeKey, name: LogName, after: int, done: Callable[[Batch | None], None]
    ) -> None: ...

    def read_bodies(
        self, peer: NodeKey, wanted: Sequence[Body], done: Callable[[list[tuple[Body, str]]], None]
    ) -> None: ...

    def find_missing(
        self,
        peer: NodeKey,
        access: Scope,
        after: tuple[str, int],
        done: Callable[[list[Missing]], None],
    ) -> None: ...

    def look_up_message(
        self, query: TraceQuery, done: Callable[[Sighting | None], None]
    ) -> None: ...


class Commit(Protocol):
    """The changes of a commit that replication must hear of, whoever requested that commit."""

    policy: Policy | None
    forks: list[Fork]
    reissues: Entries
    bodies_wanted: bool
    bodies_gained: bool
    damaged_logs: dict[LogName, int] | None


class Driver:
    reissue: Callable[[Entries, Callable[[Outcome | MeshnodeError], None]], None]
    """Appends new copies of own entries that became hidden, as by a fork. The outbox sets it."""

    def __init__(self, replica: Replica, storage: Storage, clock: Clock) -> None:
        self.replica = replica
        self.state = replica.state
        self.clock = clock
        self.watchers: list[Callable[[Notice], None]] = []
        self.access_watchers: list[Callable[[], None]] = []
        """Called when a peer says what this node may do, or `has_untrusted_callers` changes."""
        self.has_untrusted_callers = False
        """Whether something that is not trusted here keeps dialling the port."""
        self.traffic: Counter[str] = Counter()
        """Bytes of envelopes `sent` and `received`."""
        self.meter: WriteMeter | None = None
        """Set only while the metrics are served."""
        self.on_broken: Callable[[BaseException], None] = partial(report, "the replication core")
        """Called once if the core raises. Its state is then unknown, so the driver stops."""
        self._storage = storage
        self._pacers: dict[LinkId, Pacer] = {}
        self._ids = count(1)
        self._own_commits: deque[Callable[[], None]] = deque()
        self._timer: Timer | None = None
        self._timer_at = NEVER
        self._performing = False
        self._closed = self._broken = False
        self._tick()

    def act(self, event: Callable[[float], object]) -> None:
        """Calls `event` with the time, and performs the effects that the core then has."""
        if self._broken:
            return
        try:
            event(self.clock.monotonic())
            if not self._performing:
                self._performing = True
                while todo := self.replica.take_effects():
                    self._perform_all(todo)
                self._performing = False
                self._set_timer()
        except Exception as fault:
            self._broken = self._closed = True
            self.on_broken(fault)

    def append(self, writes: Sequence[Write], committed: Callable[[], None]) -> None:
        """Only the outbox calls this. `committed` is called after the commit, even a failed one."""

        def append(now: float) -> None:
            if self.replica.writer.append(writes, now):
                self._own_commits.append(committed)
            else:
                self.clock.call_later(0, committed)

        if self.meter:
            self.meter.on_append(writes, self.clock.monotonic())
        self.act(append)

    def connect(self, stream: Stream, peer: NodeKey, *, dialled: bool) -> LinkId:
        link = Link(LinkId(next(self._ids)), peer, dialled, heard_at=self.clock.monotonic())
        if self._closed:
            stream.close("this node is stopping")
        else:
            self._pacers[link.id] = Pacer(stream, link, self._must_yield)
            self.act(lambda _: self.replica.on_connect(link))
        return link.id

    def decode(self, link: LinkId, envelope: bytes) -> Sequence[Frame]:
        """The frames of an envelope. Other bytes end the link."""
        self.traffic["received"] += len(envelope)
        try:
            return Envelope.FromString(envelope).frames
        except DecodeError:
            self.disconnect(link, "protocol error: it sent bytes that are not an envelope")
            return ()

    def receive_frames(self, link: LinkId, frames: Sequence[Frame]) -> None:
        self.act(partial(self._on_frames, link, frames))
        if any(frame.HasField("access") for frame in frames):
            self._call_access_watchers()

    def on_untrusted_callers(self, dialling: bool) -> None:
        if dialling != self.has_untrusted_callers:
            self.has_untrusted_callers = dialling
            self._call_access_watchers()

    def disconnect(self, link: LinkId, reason: str) -> None:
        self.act(partial(self.replica.on_disconnect, link, reason))

    def on_commit(self, commit: Commit) -> None:
        if commit.policy:
            self.act(partial(self.replica.on_policy, commit.policy))
        for fork in commit.forks:
            self.act(partial(self.replica.on_fork, fork))
        if commit.reissues and not self._closed:
            # Nobody waits for the outcome: if this commit fails, the store lists the entries again.
            self.reissue(commit.reissues, lambda _: None)
        if commit.damaged_logs is not None:
            self.act(partial(self.replica.on_damage, commit.damaged_logs))
        if commit.bodies_wanted:
            self.act(self.replica.on_bodies_wanted)
        if commit.bodies_gained:
            self.act(self.replica.on_bodies_gained)

    def on_room(self) -> None:
        """The disk was full, and has room again."""
        self.act(self.replica.on_room)

    def close(self, reason: str) -> None:
        self._closed = True
        self.act(partial(self.replica.close, reason))
        if self._timer:
            self._timer.cancel()

    def _on_frames(self, link: LinkId, frames: Sequence[Frame], now: float) -> None:
        """An exception ends only this link, because otherwise one peer could stop every node."""
        try:
            self.replica.on_frames(link, frames, now)
        except Exception as fault:
            self.replica.on_disconnect(link, f"an internal error: {fault!r}", now)
            report("handling a peer's frames", fault)

    def _guarded(self, watcher: Callable[..., None], *arguments: object) -> None:
        """Calls code outside the core, whose exception must not stop the driver."""
        try:
            watcher(*arguments)
        except Exception as fault:
            report("a watcher of the replication", fault)

    def _call_access_watchers(self) -> None:
        for watcher in () if self._closed else self.access_watchers:
            self._guarded(watcher)

    def _perform_all(self, todo: list[effects.Effect]) -> None:
        outgoing: dict[LinkId, list[Encoded]] = {}
        encoded: dict[int, Encoded] = {}  # by identity, since several links may get one frame
        rest = []
        for effect in todo:
            if isinstance(effect, effects.Send):
                if (frame := encoded.get(id(effect.frame))) is None:
                    frame = encoded[id(effect.frame)] = Encoded.of(effect.frame)
                outgoing.setdefault(effect.link, []).append(frame)
            else:
                rest.append(effect)
        for link, frames in outgoing.items():
            if pacer := self._pacers.get(link):
                self.traffic["sent"] += pacer.send(frames, self.clock.monotonic())
        for effect in rest:
            self._perform(effect)

    def _must_yield(self, link: Link) -> bool:
        """Whether another link has priority. Only one may send at full rate on a shared uplink."""
        busy = [
            pacer.link for pacer in self._pacers.values() if pacer.is_busy or pacer.link is link
        ]
        favoured = (each for each in busy if each.peer == self.state.favoured)
        return next(favoured, busy[0]) is not link

    def _perform(self, effect: effects.Effect) -> None:
        replica, storage = self.replica, self._storage
        match effect:
            case effects.Settled(writes, outcome):
                if self.meter:
                    self._guarded(self.meter.on_settled, writes, outcome, self.clock.monotonic())
                for write in writes:
                    self._guarded(write.done, outcome)
            case effects.StoreBatch(batch):
                storage.append(batch, partial(self._on_stored, effect))
            case effects.Close(link, reason):
                self._pacers.pop(link).close(reason, self.clock.monotonic())
            case effects.PieceConfirmed(link):
                if pacer := self._pacers.get(link):
                    pacer.on_credit(self.clock.monotonic())
            case effects.ReadBatch(_, peer, log, after):
                storage.read_batch(
                    peer, log, after, self._answer_with(replica.on_batch_read, effect)
                )
            case effects.ReadBodies(_, peer, wanted):
                storage.read_bodies(peer, wanted, self._answer_with(replica.on_bodies_read, effect))
            case effects.StoreBodies(_, peer, bodies):
                storage.add_bodies(
                    peer, bodies, self._answer_with(replica.on_bodies_stored, effect)
                )
            case effects.FindMissing(link, peer, access, cursor):
                found = self._answer_with(replica.on_missing_found, link)
                storage.find_missing(peer, access, cursor, found)
            case effects.StoreFork(fork):
                storage.add_fork(fork)
            case effects.RepairEntries(batch):
                storage.repair_entries(batch, partial(self._on_branch_stored, batch))
            case effects.ReissueEntries(batch):
                storage.find_reissues(batch, partial(self._on_reissues_found, batch))
            case effects.ReplaceBranch(batch):
                storage.replace_branch(batch, partial(self._on_branch_stored, batch))
            case effects.LookUpMessage(query):
                storage.look_up_message(query, self._on_looked_up)
            case Notice():
                for watcher in self.watchers:
                    self._guarded(watcher, effect)

    def _answer_with(self, event: Callable[..., None], request: object) -> Callable[[object], None]:
        return lambda answer: self.act(partial(event, request, answer))

    def _on_stored(self, store: effects.StoreBatch, result: Applied | MeshnodeError) -> None:
        if isinstance(result, MeshnodeError):
            self.act(partial(self.replica.on_store_failed, store, str(result)))
        else:
            self.act(partial(self.replica.on_stored, store, result))
        if store.source is None:
            self._own_commits.popleft()()

    def _on_reissues_found(self, batch: Batch, due: Entries | MeshnodeError) -> None:
        def done(outcome: object) -> None:
            if isinstance(outcome, MeshnodeError):
                self._on_branch_stored(batch, outcome)

        done(due)
        if isinstance(due, list) and due and not self._closed:
            self.reissue(due, done)

    def _on_branch_stored(self, batch: Batch, result: BranchResult) -> None:
        if result is not None:
            applied = result if isinstance(result, Applied) else None
            self.act(partial(self.replica.on_branch_stored, batch, applied))

    def _on_looked_up(self, sighting: Sighting | None) -> None:
        if sighting:
            self.act(lambda _: self.replica.tracing.on_looked_up(sighting))

    def _set_timer(self) -> None:
        deadline = self.replica.deadline
        if deadline < self._timer_at and not self._closed:
            if self._timer:
                self._timer.cancel()
            self._timer_at = deadline
            self._timer = self.clock.call_later(deadline - self.clock.monotonic(), self._tick)

    def _tick(self) -> None:
        self._timer, self._timer_at = None, NEVER
        self.state.wall_offset_s = self.clock.wall() - self.clock.monotonic()
        self.act(self.replica.tick)


class LoopClock:
    """The `Clock` of a real node, on the running event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def monotonic(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    def call_later(self, delay_s: float, callback: Callable[[], None]) -> asyncio.Handle:
        if delay_s <= 0:
            return self._loop.call_soon(callback)
        return self._loop.call_later(delay_s + _TIMER_GRAIN_S, callback)
