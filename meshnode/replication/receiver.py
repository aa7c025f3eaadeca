"""Chooses the peer from which each log is fetched, and queues the batches that arrive.

A log comes from its origin's own link if there is one. Otherwise, or while that link stalls, it
comes from a relay: one other peer that has announced more of it. Either link is the log's source.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from meshnode.model import limits
from meshnode.model.names import LogName, origin_of
from meshnode.replication.chain import Batch, ProtocolError
from meshnode.replication.effects import Applied, StoreBatch
from meshnode.replication.forks import ForkDetector
from meshnode.replication.sender import WINDOW_BATCHES, WINDOW_BYTES
from meshnode.replication.state import NEVER, REPLY_DELAY_S, Link, State
from meshnode.replication.writer import Writer
from meshnode.trust.terms import to_mark
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.link_pb2 import Cursor, Frame, Span, Stored

STALL_S = 0.25
"""How long a source may send nothing while another peer has more. It doubles for a slow link."""
MAX_STALL_S = 8.0
RETRY_S = 1.0

HANDED_OVER = "its origin was removed for absence. It is delivered, but counts for no quorum"

_QUEUED_BYTES = WINDOW_BYTES + limits.BATCH_BODY_BYTES + limits.BATCH_HEADER_BYTES


@dataclass(slots=True)
class _Storing:
    """Batches of one log that are on their way to the disk."""

    position: int
    batches: int = 0


class Receiver:
    def __init__(self, state: State, writer: Writer, comparisons: ForkDetector) -> None:
        self._state = state
        self._writer = writer
        self._fork_detector = comparisons
        self._storing: dict[LogName, _Storing] = {}
        self._behind_since: dict[LogName, float] = {}
        self._retry_at: dict[LogName, float] = {}
        self._paused: dict[LogName, None] = {}
        """Logs whose fetching is paused because a commit failed. One at a time is retried."""
        self._retrying: LogName | None = None
        self._next_retry_at = NEVER

    def review(self, logs: Iterable[LogName], now: float) -> None:
        """Make sure that each of these logs has a source if any peer has more of it."""
        for log in logs:
            if log == self._writer.log:
                self._verify_claims(log)
                continue
            self._fork_detector.compare(log)
            ahead = self._ahead(log)
            direct = self._state.sources.get(origin_of(log))
            if direct and log not in direct.wanted and (direct in ahead or direct.writing == log):
                self._want(direct, log)
            if not ahead:
                self._behind_since.pop(log, None)
                continue
            if not self._sources(log):
                self._want(ahead[0], log)
            if log not in self._behind_since:
                self._behind_since[log] = now
                self._state.wake_by(now + STALL_S)

    def on_batch(self, link: Link, wire: log_pb2.Batch, now: float) -> None:
        """Queue a peer's batch for storage. The ack follows the commit, in `on_stored`."""
        batch = Batch.verify(wire)
        log, link.delivered_at = batch.log, now
        if not self._state.takes_from(link, log):
            self.credit(link)
            return
        if log == self._writer.log and batch.last > self._writer.tip.position:
            self._writer.start_log(now)
        if log == self._writer.log or batch.first > self._state.limit(log):
            self.credit(link)
            return
        have = self._position(log)
        if batch.first > have + 1:
            self.credit(link)
            self._retry(log, now)
            return
        link.queued_bytes += batch.size
        link.queued_batches += 1
        if link.queued_bytes > _QUEUED_BYTES or link.queued_batches > WINDOW_BATCHES:
            raise ProtocolError("it sent more than its window allows")
        if batch.last > have:
            if not self._has_quicker_source(link, log, now):
                self._behind_since.pop(log, None)
            if link.peer == origin_of(log):
                self._drop_relays(log)
        storing = self._storing.setdefault(log, _Storing(have))
        storing.position = max(have, batch.last)
        storing.batches += 1
        self._state.effects.append(StoreBatch(batch, link.id))

    def on_stored(
        self, link: Link | None, batch: Batch, applied: Applied | None, now: float
    ) -> None:
        """`applied` is None if the commit failed."""
        state, log = self._state, batch.log
        storing = self._storing[log]
        storing.batches -= 1
        if not storing.batches:
            del self._storing[log]
        if applied and applied.chained:
            self._acknowledge(batch, applied)
            if log == self._retrying and applied.servable:
                self.resume(now)
        elif applied is None:
            self._pause(log, now)
        elif link and not applied.damaged and batch.first <= applied.head.position + 1:
            self._unwant(link, log)
            self._fork_detector.start(link, log)
        else:
            self._retry(log, now)
        if link:
            link.queued_bytes -= batch.size
            link.queued_batches -= 1
            state.send(link, Frame(credit=1))
            self._send_credits(link)
        self.review([log], now)

    def resume(self, now: float) -> None:
        """Resumes all paused logs, because commits succeed again."""
        paused, self._paused, self._retrying, self._next_retry_at = self._paused, {}, None, NEVER
        self._state.forget_failures()
        self.review(paused, now)

    def _pause(self, log: LogName, now: float) -> None:
        for link in self._sources(log):
            self._unwant(link, log)
        self._paused[log] = None
        self._next_retry_at = min(self._next_retry_at, self._state.retry_at(now))
        self._state.wake_by(self._next_retry_at)

    def _acknowledge(self, batch: Batch, applied: Applied) -> None:
        if direct := self._state.sources.get(origin_of(batch.log)):
            admitted, refused = applied.admitted, applied.refused
            if direct.is_handover:
                taken = (Span(first=s.first, last=s.last, reason=HANDED_OVER) for s in admitted)
                admitted, refused = (), [*refused, *taken]
            ack = Stored(mark=to_mark(batch.log, batch.head), admitted=admitted, refused=refused)
            self._state.send(direct, Frame(stored=ack))

    def credit(self, link: Link) -> None:
        """Returns flow-control credit for a frame that needs no commit.

        The sender applies a credit to its oldest batch, so this credit waits until all queued
        batches are stored.
        """
        link.owed_credits += 1
        self._send_credits(link)

    def _send_credits(self, link: Link) -> None:
        if link.owed_credits and not link.queued_batches:
            self._state.send(link, Frame(credit=link.owed_credits))
            link.owed_credits = 0

    def review_all(self, now: float) -> None:
        links = self._state.sources.values()
        for link in links:
            for log in sorted(link.wanted):
                if self._state.limit(log) <= self._position(log):
                    self._unwant(link, log)
        logs = {log for link in links for log in (*link.differs, link.writing) if log}
        self.review(sorted(logs), now)

    def tick(self, now: float) -> None:
        if self._next_retry_at <= now:
            self._retrying = log = next(iter(self._paused))
            del self._paused[log]
            self._next_retry_at = self._state.retry_at(now) if self._paused else NEVER
            self.review([log], now)
        self._state.wake_by(self._next_retry_at)
        for log, retry_at in list(self._retry_at.items()):
            if retry_at <= now:
                del self._retry_at[log]
                for link in self._sources(log):
                    self._want(link, log)
            else:
                self._state.wake_by(retry_at)
        for log, since in list(self._behind_since.items()):
            self._state.wake_by(self._check_stall(log, since, now))
        if not self._behind_since:
            for link in self._state.sources.values():
                link.stall_timeout_s = 0.0

    def _check_stall(self, log: LogName, since: float, now: float) -> float:
        """Switches to another source if this log has stalled. Returns when to check again."""
        ahead, sources = self._ahead(log), self._sources(log)
        if not ahead:
            del self._behind_since[log]
            return now + MAX_STALL_S
        # A source busy with other logs is not stalled, unless it neglects this one for long.
        waits = (max(since, link.delivered_at) + self._stall_timeout(link) for link in sources)
        due = min(max(waits, default=now), since + MAX_STALL_S)
        if due > now or log in self._storing or log in self._retry_at:
            return due if due > now else now + STALL_S
        others = [link for link in ahead if link not in sources]
        # Do not switch while a frame arrives: it would come twice, perhaps over the same slow line.
        reply_delay_s = (
            MAX_STALL_S if any(link.is_uncongested for link in others) else REPLY_DELAY_S
        )
        if any(link.may_be_answering(since, now, reply_delay_s) for link in sources):
            return now + STALL_S
        if others:
            for link in sources:
                link.stall_timeout_s = min(2 * self._stall_timeout(link), MAX_STALL_S)
            self._drop_relays(log)
            self._want(others[0], log)
        elif now >= since + MAX_STALL_S:
            for link in sources:
                self._want(link, log)
        else:
            return now + STALL_S
        self._behind_since[log] = now
        return now + STALL_S

    def _has_quicker_source(self, link: Link, log: LogName, now: float) -> bool:
        """Whether the link's last frame came slowly, while an uncongested link has more."""
        was_slow = link.partial_since + STALL_S < now < link.arriving_until
        return was_slow and any(
            other is not link and other.is_uncongested for other in self._ahead(log)
        )

    def _verify_claims(self, log: LogName) -> None:
        """Asks for the entries if a peer says that it has more of this node's log than was written.

        If they come, a clone of this process has signed them, and this node starts a new log.
        """
        for link in self._state.links.values():
            claimed = self._state.peer_position(link, log)
            if claimed > self._writer.tip.position and log not in link.wanted:
                self._want(link, log)

    def _stall_timeout(self, link: Link) -> float:
        return max(link.stall_timeout_s, STALL_S + 2 * (link.round_trip_s or 0.0))

    def _position(self, log: LogName) -> int:
        storing = self._storing.get(log)
        return storing.position if storing else self._state.head(log).position

    def _ahead(self, log: LogName) -> list[Link]:
        """The links with more of a log, the most promising first."""
        state, have = self._state, self._position(log)
        ahead = [
            link
            for link in state.sources.values()
            if (head := link.differs.get(log)) and head.position > have and log not in link.diverged
        ]
        if not ahead or have >= state.limit(log) or log in self._paused:
            return []
        return sorted(ahead, key=lambda link: (link.stall_timeout_s, -link.differs[log].position))

    def _sources(self, log: LogName) -> list[Link]:
        return [link for link in self._state.sources.values() if log in link.wanted]

    def _want(self, link: Link, log: LogName) -> None:
        is_open = log not in link.diverged and log not in self._paused
        if is_open and self._position(log) < self._state.limit(log):
            link.wanted.add(log)
            self._state.send(link, Frame(want=Cursor(log=log, after=self._position(log))))

    def _unwant(self, link: Link, log: LogName) -> None:
        link.wanted.discard(log)
        self._state.send(link, Frame(unwant=log))

    def _drop_relays(self, log: LogName) -> None:
        for link in self._sources(log):
            if link.peer != origin_of(log):
                self._unwant(link, log)

    def _retry(self, log: LogName, now: float) -> None:
        """Requests the log again after a pause, in which batches past the gap are discarded."""
        self._state.wake_by(self._retry_at.setdefault(log, now + RETRY_S))
