"""Walks a peer's branch of a forked log, for the two cases in which that branch is wanted.

An origin appends its own entries again, whichever branch they were on. And a cut says which branch
is the true one, so a node that holds another replaces it.
"""

from dataclasses import dataclass

from meshnode.model.names import LogName, origin_of
from meshnode.replication.chain import Batch, extend
from meshnode.replication.effects import Adopt, Graft, LinkId
from meshnode.replication.probes import UNSERVED_S
from meshnode.replication.state import NEVER, Link, State
from meshnode.trust.terms import Head
from meshnode.wire.v1.link_pb2 import Cursor, Frame


@dataclass(slots=True)
class _Walk:
    link: Link
    log: LogName
    goal: Head | None
    """The cut to reach. None for this node's own log, which is walked to its end."""
    after: int
    hash: bytes | None = None
    first_batch: Batch | None = None


class Branches:
    """One walk at a time on each link, and each only once unless a commit or a replay fails."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._walks: dict[LinkId, _Walk] = {}
        self._failed: set[LogName] = set()
        self._unserved: set[tuple[LinkId, LogName]] = set()
        self._retry_at = self._unserved_at = NEVER

    def review(self) -> None:
        state = self._state
        if not state.forks:
            return
        self._walks = {
            id_: walk
            for id_, walk in self._walks.items()
            if state.links.get(walk.link.peer) is walk.link
        }
        for link in state.links.values():
            if link.id not in self._walks and (walk := self._next_walk(link)):
                self._walks[link.id] = walk
                self._ask(walk)

    def on_replayed(self, link: Link, log: LogName, batch: Batch | None, now: float) -> None:
        walk = self._walks.get(link.id)
        if walk is None or walk.log != log or (batch and batch.first != walk.after + 1):
            return
        if batch and walk.hash in (None, batch.previous) and self._step(walk, batch):
            walk.after, walk.hash = batch.last, batch.head.hash
            self._ask(walk)
        else:
            if batch is None and self._state.peer_position(link, log) > walk.after:
                self._unserved.add((link.id, log))
                self._unserved_at = min(self._unserved_at, now + UNSERVED_S)
                self._state.wake_by(self._unserved_at)
            del self._walks[link.id]
            self.review()

    def on_failed(self, log: LogName, now: float) -> None:
        self._failed.add(log)
        self._retry_at = min(self._retry_at, self._state.retry_at(now))
        self._state.wake_by(self._retry_at)

    def tick(self, now: float) -> None:
        if self._retry_at <= now:
            for link in self._state.links.values():
                link.walked = {each for each in link.walked if each[0] not in self._failed}
            self._failed, self._retry_at = set(), NEVER
            self.review()
        if self._unserved_at <= now:
            for link in self._state.links.values():
                link.walked = {w for w in link.walked if (link.id, w[0]) not in self._unserved}
            self._unserved, self._unserved_at = set(), NEVER
            self.review()
        self._state.wake_by(min(self._retry_at, self._unserved_at))

    def _step(self, walk: _Walk, batch: Batch) -> bool:
        """Whether to go on."""
        if walk.goal is None:
            self._state.effects.append(Adopt(batch))
            return True
        walk.first_batch = walk.first_batch or batch
        if batch.last < walk.goal.position:
            return True
        reached = extend(batch.previous, batch.headers[: walk.goal.position - walk.after])
        if reached == walk.goal.hash:
            self._state.effects.append(Graft(walk.first_batch))
        return False

    def _next_walk(self, link: Link) -> _Walk | None:
        state = self._state
        for log, fork in state.forks.items():
            theirs, origin = link.differs.get(log), origin_of(log)
            if theirs is None or theirs.position < fork.position:
                continue
            member = state.policy.members.get(origin)
            terms = member.terms if member else ()
            cuts = [term.cut[log] for term in terms if term.cut and log in term.cut]
            goals: list[Head | None] = [
                c for c in cuts if fork.position <= c.position <= theirs.position
            ]
            for goal in [None] if origin == state.me else goals:
                if (walked := (log, fork.position, goal or theirs)) not in link.walked:
                    if goal is None:  # a peer can announce any number of heads
                        link.walked = {each for each in link.walked if each[0] != log}
                    link.walked.add(walked)
                    return _Walk(link, log, goal, fork.position - 1)
        return None

    def _ask(self, walk: _Walk) -> None:
        self._state.send(walk.link, Frame(replay=Cursor(log=walk.log, after=walk.after)))
