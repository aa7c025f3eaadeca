"""Streams logs to the peers that want them, within a window for each link.

The log is the only queue. A peer that falls behind costs one cursor, and is served from the store.
"""

from collections.abc import Collection, Sequence

from meshnode.model import limits
from meshnode.model.names import LOG_NAME_BYTES, LogName, origin_of
from meshnode.replication.chain import Batch, Fork, ProtocolError, merge
from meshnode.replication.effects import ReadBatch
from meshnode.replication.state import NEVER, Link, State
from meshnode.wire.v1.link_pb2 import Frame
from meshnode.wire.v1.log_pb2 import ForkProof

WINDOW_BYTES = 4 * limits.MIB
WINDOW_BATCHES = 256
BACKLOG_BYTES = 512 * limits.KIB
"""Old entries may fill only this much of the window, so that new writes do not queue long.

It lets about two full batches through. The receiver needs some 8 MiB to decode and commit each.
"""
BACKLOG_BATCHES = 64

SOON_S = 0.015
"""How long sending waits for peers that no quorum needs, so they get fewer, larger batches."""
LAZY_S = 0.1
"""The same for writes that name the nodes that use them. The others only keep a spare copy."""

_Frames = dict[tuple[int, int, tuple[bool, ...]], Frame]
"""Frames of one log that links can share, by their first and last position and their bodies."""


class Sender:
    def __init__(self, state: State, writing: LogName) -> None:
        self._state = state
        self._writing = writing
        self._recent: list[Batch] = []
        """The latest batches of `_writing`, each kept until it has been committed and flushed."""
        self._flush_at = NEVER

    def start_log(self, log: LogName, now: float) -> None:
        self.flush(now)
        self._writing, self._recent = log, []
        for link in self._state.links.values():
            link.unacked.clear()

    def on_want(self, link: Link, log: LogName, after: int, now: float) -> None:
        if len(log) != LOG_NAME_BYTES:
            raise ProtocolError("it asked for a malformed log")
        if log != self._writing and not self._state.head(log).position:
            return  # this node never announced the log, so a cursor would only waste memory
        link.cursors[log] = after
        self._send_log(link, log, now)

    def on_unwant(self, link: Link, log: LogName) -> None:
        link.cursors.pop(log, None)
        link.backlog.pop(log, None)

    def on_credit(self, link: Link, batches: int, now: float) -> None:
        if batches > len(link.in_flight):
            raise ProtocolError("it gave credit for batches that were never sent")
        for _ in range(batches):
            link.in_flight_bytes -= link.in_flight.popleft()
        if self._writing in link.backlog:
            self._send_log(link, self._writing, now)
        self._send_forks(link)
        self._read_next(link)

    def send_fork(self, link: Link, fork: Fork) -> None:
        """Queues the proof of a fork. Proofs can be large, so they share the batches' window."""
        if origin_of(fork.log) in link.follows:
            link.unsent_forks[fork.log] = None
            self._send_forks(link)

    def on_acked(self, link: Link, position: int, now: float) -> None:
        while link.unacked and link.unacked[0][0] <= position:
            link.ack_s += (now - link.unacked.popleft()[1] - link.ack_s) / 4

    def publish(
        self, batch: Batch, eager: Collection[Link], now: float, delay_s: float = SOON_S
    ) -> None:
        """Sends this node's own batch, committed or not: to `eager` now, and to the rest later."""
        self._recent.append(batch)
        frames: _Frames = {}
        for link in eager:
            self._send_log(link, batch.log, now, frames)
        if now + delay_s < self._flush_at:
            self._flush_at = now + delay_s
            self._state.wake_by(self._flush_at)

    def flush(self, now: float) -> None:
        frames: _Frames = {}
        for link in self._state.links.values():
            self._send_log(link, self._writing, now, frames)

    def flush_link(self, link: Link, now: float) -> None:
        self._send_log(link, self._writing, now)

    def on_committed(self, batch: Batch, now: float) -> None:
        """Passes on new entries to the peers that fetch this log from this node."""
        frames: _Frames = {}
        for link in self._state.links.values():
            cursor = link.cursors.get(batch.log)
            if cursor is None or cursor >= batch.last:
                continue
            if batch.log == self._writing:
                if batch.log in link.backlog:
                    self._read_next(link)
            elif cursor + 1 >= batch.first and self._has_room(link):
                self._send(link, batch.after(cursor), now, frames)
            else:
                self._send_log(link, batch.log, now)

    def on_read(self, link: Link, read: ReadBatch, batch: Batch | None, now: float) -> None:
        link.reading = False
        if link.cursors.get(read.log) == read.after:
            # An unreadable log is dropped here, and the peer turns to another source.
            link.backlog.pop(read.log, None)
            if batch:
                self._send(link, batch, now, {})
                self._send_log(link, read.log, now)
        self._read_next(link)

    def tick(self, now: float) -> None:
        if self._flush_at <= now:
            self.flush(now)
            committed = self._state.head(self._writing).position
            self._recent = [batch for batch in self._recent if batch.last > committed]
            self._flush_at = now + LAZY_S if self._recent else NEVER
        self._state.wake_by(self._flush_at)

    def readable(self, link: Link, batch: Batch) -> Batch:
        """The batch without the bodies that this peer may not read."""
        term, origin = self._state.policy.peers[link.peer], origin_of(batch.log)
        if term.scope.reads_everything or origin == link.peer:
            return batch
        return batch.with_bodies(term.scope.may_read)

    def _send_forks(self, link: Link) -> None:
        while link.unsent_forks and self._has_room(link, BACKLOG_BYTES // 2, BACKLOG_BATCHES // 2):
            proof = self._state.forks[link.unsent_forks.popitem()[0]].proof
            link.in_flight.append(len(proof))
            link.in_flight_bytes += len(proof)
            self._state.send(link, Frame(fork=ForkProof.FromString(proof)))

    def _send_log(
        self, link: Link, log: LogName, now: float, frames: _Frames | None = None
    ) -> None:
        if log not in link.cursors:
            return
        frames = {} if frames is None else frames
        newest = self._state.head(log).position
        if log == self._writing and self._recent:
            newest = self._recent[-1].last
            while self._has_room(link) and (unsent := self._recent_after(link.cursors[log])):
                self._send(link, merge(unsent).after(link.cursors[log]), now, frames)
        if link.cursors[log] < newest:
            link.backlog[log] = None
            self._read_next(link)
        else:
            link.backlog.pop(log, None)

    def _recent_after(self, cursor: int) -> Sequence[Batch]:
        if cursor + 1 < self._recent[0].first:
            return ()
        start = len(self._recent)
        while start and self._recent[start - 1].last > cursor:
            start -= 1
        return self._recent[start:]

    def _read_next(self, link: Link) -> None:
        if link.reading or not self._has_room(link, BACKLOG_BYTES, BACKLOG_BATCHES):
            return
        for log in link.backlog:
            if link.cursors[log] < self._state.head(log).position:
                link.reading = True
                self._state.effects.append(ReadBatch(link.id, link.peer, log, link.cursors[log]))
                return

    def _has_room(
        self, link: Link, size: int = WINDOW_BYTES, batches: int = WINDOW_BATCHES
    ) -> bool:
        return link.in_flight_bytes < size and len(link.in_flight) < batches

    def _send(self, link: Link, batch: Batch, now: float, frames: _Frames) -> None:
        batch = self.readable(link, batch)
        size = batch.size
        link.cursors[batch.log] = batch.last
        link.in_flight.append(size)
        link.in_flight_bytes += size
        if batch.log == self._writing and len(link.unacked) < WINDOW_BATCHES:
            link.unacked.append((batch.last, now))
        content = (batch.first, batch.last, tuple(map(bool, batch.bodies)))
        if (frame := frames.get(content)) is None:
            frame = frames[content] = Frame()
            batch.to_wire(into=frame.batch)
        self._state.send(link, frame)
