"""Tells each peer the heads of this node's logs, and tracks the peer's heads.

To follow an origin is to ask for the heads of its logs. The request has one digest for each origin,
and the answer lists only origins whose digests differ. After that only changes are sent.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping

from meshnode.model.names import LOG_NAME_BYTES, LogName, NodeKey, origin_of
from meshnode.replication.chain import ProtocolError, genesis
from meshnode.replication.effects import BacklogHeard
from meshnode.replication.gossip import Gossip
from meshnode.replication.state import LOGS_PER_ORIGIN, NEVER, Link, State
from meshnode.trust.terms import Head, to_mark
from meshnode.wire.v1.link_pb2 import Cursor, Follow, Frame, Heads, OriginDigest
from meshnode.wire.v1.log_pb2 import Mark

ANNOUNCE_S = 0.2
"""How long a new head's announcement waits if the peer does not need it to get the entries."""

PAGE_MARKS = 2000
MAX_FOLLOWED = 20_000


class Positions:
    def __init__(self, state: State, gossip: Gossip) -> None:
        self._state = state
        self._gossip = gossip
        self._announce_at = NEVER

    def follow(
        self, link: Link, origins: Iterable[NodeKey], dropped: Iterable[NodeKey] = ()
    ) -> None:
        digests = [OriginDigest(origin=origin, digest=self._digest(origin)) for origin in origins]
        link.unanswered_follows += 1
        self._state.send(link, Frame(follow=Follow(origins=digests, dropped=dropped)))

    def origins_for(self, link: Link) -> Collection[NodeKey]:
        """The origins whose logs this node accepts from the link."""
        policy = self._state.policy
        return policy.departed if link.is_handover else policy.members

    def on_follow(self, link: Link, follow: Follow) -> None:
        asked = {NodeKey(each.origin): each.digest for each in follow.origins}
        if link.is_handover:  # a removed node may learn only the heads of its own logs
            asked = {origin: digest for origin, digest in asked.items() if origin == link.peer}
        link.follows.difference_update(follow.dropped)
        link.follows.update(asked)
        if len(link.follows) > MAX_FOLLOWED:
            raise ProtocolError(f"it follows more than {MAX_FOLLOWED} origins")
        relisted = [origin for origin, digest in asked.items() if digest != self._digest(origin)]
        logs = [log for origin in relisted for log in self._state.logs.get(origin, ())]
        # Pending changes go first, or a matching digest would hide them from the peer.
        self._announce(link)
        for other in self._state.links.values():
            if other is not link:
                self._send_awaited(link, other.opening)
        self._state.send(link, Frame(heads=Heads(relisted=relisted)))
        self._send_marks(link, logs)
        self._state.send(link, Frame(heads=Heads(complete=True)))

    def on_heads(self, link: Link, heads: Heads) -> list[LogName]:
        """Records the peer's heads. Returns the logs that may now need another peer as source."""
        for origin in set(heads.relisted):
            link.differs.update(
                (log, genesis(log)) for log in self._state.logs.get(NodeKey(origin), ())
            )
        changed = [log for mark in heads.marks if (log := self.on_mark(link, mark))]
        if len(heads.writing) == LOG_NAME_BYTES and heads.writing.startswith(link.peer):
            link.writing = LogName(heads.writing)
            changed.append(link.writing)
        if (link.unanswered_follows or heads.awaited) and not link.is_handover:
            awaited = {log: link.opening[log] for log in changed if log in link.opening}
            awaited |= self._record_awaited(link, heads.awaited)
            for other in self._state.links.values():
                if other is not link:
                    self._send_awaited(other, awaited)
            self._state.effects.append(BacklogHeard(link.peer))
        if heads.complete and link.unanswered_follows:
            link.unanswered_follows -= 1
        return changed

    def on_mark(self, link: Link, mark: Mark) -> LogName | None:
        state, log, head = self._state, LogName(mark.log), Head(mark.position, mark.head)
        if len(log) != LOG_NAME_BYTES or len(head.hash) != 32:
            raise ProtocolError("it announced a malformed position")
        if origin_of(log) not in self.origins_for(link):
            return None
        ours = state.head(log)
        if head == ours:
            link.differs.pop(log, None)
            return None
        if not ours.position:
            # Too many logs are no protocol error: an honest peer may be relaying another's flood.
            unknown = link.unknown.setdefault(origin_of(log), set())
            if len(unknown) >= LOGS_PER_ORIGIN:
                return None
            unknown.add(log)
        link.differs[log] = head
        if link.unanswered_follows and head.position > ours.position:
            link.opening[log] = head.position
        return log

    def advance(self, log: LogName, head: Head, now: float) -> None:
        """Records a log's new head after a commit, and schedules its announcement."""
        state, origin = self._state, origin_of(log)
        before = state.head(log)
        if head == before:
            return
        state.logs[origin][log] = head
        for link in state.sources.values():
            if link.differs.setdefault(log, before) == head:
                del link.differs[log]
            if not before.position and origin in link.unknown:
                link.unknown[origin].discard(log)
            if link.opening.get(log, NEVER) <= head.position:
                del link.opening[log]
            if link.awaited.get(log, NEVER) <= head.position:
                del link.awaited[log]
            if origin not in link.follows:
                continue
            link.unannounced.add(log)
            if self._depends_on_us(link, log):
                self._announce(link)
            elif self._announce_at == NEVER:
                self._announce_at = now + ANNOUNCE_S
                state.wake_by(self._announce_at)

    def tick(self, now: float) -> None:
        if self._announce_at <= now:
            self._announce_at = NEVER
            for link in self._state.sources.values():
                self._announce(link)
        self._state.wake_by(self._announce_at)

    def lag(self, link: Link) -> int:
        """Counts the entries that this node has, and that the peer wants but lacks."""
        state = self._state
        return sum(
            max(0, min(state.head(log).position, state.limit(log)) - head.position)
            for log, head in link.differs.items()
            if origin_of(log) in link.follows
        )

    def to_catch_up(self) -> int:
        """Counts the entries that peers had when their links opened, and that this node lacks."""
        state = self._state
        goals: dict[LogName, int] = {}
        for link in state.links.values():
            for log, position in link.opening.items():
                if log not in link.diverged:
                    goals[log] = max(goals.get(log, 0), min(position, state.limit(log)))
        return sum(max(0, goal - state.head(log).position) for log, goal in goals.items())

    def _record_awaited(self, link: Link, cursors: Iterable[Cursor]) -> dict[LogName, int]:
        """Records the positions that the peer is catching up to, and returns the new ones."""
        state, news = self._state, {}
        for cursor in cursors:
            log = LogName(cursor.log)
            if len(log) != LOG_NAME_BYTES:
                raise ProtocolError("it announced a malformed position")
            position = min(cursor.after, state.limit(log))
            known = max(link.awaited.get(log, 0), state.head(log).position)
            if position > known and len(link.awaited) < LOGS_PER_ORIGIN:
                link.awaited[log] = news[log] = position
        return news

    def _send_awaited(self, link: Link, positions: Mapping[LogName, int]) -> None:
        """Tells a peer that gets logs through this node up to where their entries are backlog."""
        cursors = [
            Cursor(log=log, after=position)
            for log, position in positions.items()
            if (origin := origin_of(log)) in link.follows
            and origin != link.peer
            and not self._gossip.are_linked(link.peer, origin)
        ]
        for start in range(0, len(cursors), PAGE_MARKS):
            self._state.send(link, Frame(heads=Heads(awaited=cursors[start : start + PAGE_MARKS])))

    def _depends_on_us(self, link: Link, log: LogName) -> bool:
        """Whether the peer has no link with the origin, and is not fetching the log from here."""
        origin = origin_of(log)
        return (
            log not in link.cursors
            and origin not in (link.peer, self._state.me)
            and not self._gossip.are_linked(link.peer, origin)
        )

    def _announce(self, link: Link) -> None:
        self._send_marks(link, sorted(link.unannounced))
        link.unannounced.clear()

    def _send_marks(self, link: Link, logs: list[LogName]) -> None:
        for start in range(0, len(logs), PAGE_MARKS):
            page = [to_mark(log, self._state.head(log)) for log in logs[start : start + PAGE_MARKS]]
            self._state.send(link, Frame(heads=Heads(marks=page)))

    def _digest(self, origin: NodeKey) -> bytes:
        logs = sorted(self._state.logs.get(origin, {}).items())
        return hashlib.sha256(b"".join(log + head.hash for log, head in logs)).digest()
