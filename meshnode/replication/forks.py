"""Finds forks, and recovers the entries that are wanted from a fork's other branch.

A fork is two different signed chains, called branches, for one log. Both classes ask a peer to
replay its copy of a log, which means to send it again from some position. A cut is the head that
was recorded for a log when its origin's rights were narrowed or ended.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from meshnode.model.names import LogName, origin_of
from meshnode.replication.chain import Batch, Fork, extend
from meshnode.replication.effects import (
    Applied,
    LinkId,
    ReissueEntries,
    ReplaceBranch,
    StoreBatch,
    StoreFork,
)
from meshnode.replication.state import NEVER, Link, State
from meshnode.trust.terms import Head
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.link_pb2 import Cursor, Frame

RETRY_S = 1.0
"""The pause before a fork's proof is stored again. It must be retried: a peer sends it once."""
UNSERVED_S = 30.0
"""The pause before retrying a replay that the peer could not serve, for example due to damage."""

# In `Link.comparisons`, these stand in place of a position.
_STORING = -1  # a replayed batch is being committed
_FAILED = -2  # its commit failed, and the comparison will be retried


class ForkDetector:
    """Finds where a peer's copy of a log differs, by replaying it against the stored copy."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._unstored: dict[LogName, Fork] = {}
        self._retry_at = self._unserved_at = NEVER

    def compare(self, log: LogName) -> None:
        """Starts a comparison with each peer whose announced head suggests a fork.

        The sign is an equal position with another hash. At unequal positions, a fork shows when a
        fetched batch does not continue the stored chain. But nothing is fetched past a known fork
        or the log's last cut, so those cases are compared too.
        """
        ours, fork = self._state.head(log), self._state.forks.get(log)
        stopped = fork is not None and ours.position >= fork.position - 1
        for link in self._state.links.values():
            theirs = link.differs.get(log)
            if theirs is None or not ours.position:
                continue
            if theirs.position < ours.position:
                self._compare_at_cut(link, log, theirs.position)
            elif stopped or theirs.position == ours.position:
                self.start(link, log)

    def start(self, link: Link, log: LogName) -> None:
        """Queues a comparison, once per link and log, so that a liar cannot cause endless reads."""
        if log not in link.diverged:
            link.diverged.add(log)
            self._queue(link, log, 0)

    def on_replayed(self, link: Link, log: LogName, batch: Batch | None, now: float) -> None:
        if log != next(iter(link.comparisons), None) or link.comparisons[log] < 0:
            return
        if batch is None:
            if self._state.peer_position(link, log) > link.comparisons[log]:
                link.unserved_comparisons[log] = link.comparisons[log]
                self._unserved_at = min(self._unserved_at, now + UNSERVED_S)
                self._state.wake_by(self._unserved_at)
            self._finish(link, log)
        elif batch.first == link.comparisons[log] + 1:
            link.comparisons[log] = _STORING
            self._state.effects.append(StoreBatch(batch, link.id, replayed=True))

    def on_stored(self, link: Link, batch: Batch, applied: Applied | None, now: float) -> None:
        """`applied` is None if the commit failed."""
        if applied is None or applied.damaged:
            link.comparisons[batch.log] = _FAILED
            self._retry_by(self._state.retry_at(now))
        elif applied.chained and batch.last < applied.head.position:
            link.comparisons[batch.log] = batch.last
            self._ask(link)
        elif not applied.chained and batch.log in link.comparisons_from_cut:
            link.comparisons_from_cut.remove(batch.log)
            link.comparisons[batch.log] = 0
            self._ask(link)
        else:
            self._finish(link, batch.log)

    def on_proof(self, proof: log_pb2.ForkProof, now: float) -> None:
        fork = Fork.verify(proof)
        trusted = self._state.limit(fork.log) > 0 or self._state.head(fork.log).position > 0
        if trusted and _is_earliest(fork, self._state.forks) and _is_earliest(fork, self._unstored):
            self._unstored[fork.log] = fork
            self._state.effects.append(StoreFork(fork))
            self._retry_by(now + RETRY_S)

    def tick(self, now: float) -> None:
        state = self._state
        if self._retry_at <= now:
            self._unstored = {
                log: fork for log, fork in self._unstored.items() if _is_earliest(fork, state.forks)
            }
            state.effects += map(StoreFork, self._unstored.values())
            self._retry_at = now + RETRY_S if self._unstored else NEVER
            for link in state.links.values():
                log = next(iter(link.comparisons), None)
                if log and link.comparisons[log] == _FAILED:
                    link.comparisons[log] = 0
                    self._ask(link)
        if self._unserved_at <= now:
            self._unserved_at = NEVER
            for link in state.links.values():
                while link.unserved_comparisons:
                    self._queue(link, *link.unserved_comparisons.popitem())
        state.wake_by(min(self._retry_at, self._unserved_at))

    def _compare_at_cut(self, link: Link, log: LogName, theirs: int) -> None:
        """Compares at the last cut. Fetching stops there, so a forged copy would go unnoticed."""
        member = self._state.policy.members.get(origin_of(log))
        if member is None or member.current:
            return
        cut = self._state.limit(log)
        if 0 < cut <= theirs and (log, cut) not in link.compared_cuts:
            link.compared_cuts.add((log, cut))
            link.comparisons_from_cut.add(log)
            self._queue(link, log, cut - 1)

    def _queue(self, link: Link, log: LogName, after: int) -> None:
        if log not in link.comparisons:
            link.comparisons[log] = after
            if len(link.comparisons) == 1:
                self._ask(link)

    def _retry_by(self, time: float) -> None:
        self._retry_at = min(self._retry_at, time)
        self._state.wake_by(self._retry_at)

    def _finish(self, link: Link, log: LogName) -> None:
        del link.comparisons[log]
        if link.comparisons:
            self._ask(link)

    def _ask(self, link: Link) -> None:
        log, after = next(iter(link.comparisons.items()))
        self._state.send(link, Frame(replay=Cursor(log=log, after=after)))


def _is_earliest(fork: Fork, known: Mapping[LogName, Fork]) -> bool:
    return fork.log not in known or fork.position < known[fork.log].position


@dataclass(slots=True)
class _Walk:
    """The replay of a peer's branch of a forked log, from the fork onwards."""

    link: Link
    log: LogName
    goal: Head | None
    """The cut to reach. None for this node's own log, which is replayed to its end."""
    after: int
    hash: bytes | None = None
    first_batch: Batch | None = None


class ForkRecovery:
    """Fetches a peer's branch of a forked log, in the two cases in which it is wanted.

    If the log is this node's own, the node appends its entries again, whichever branch they were
    on. If the log has a cut, the cut's hash identifies the true branch, which replaces the stored
    one. Each link has one `_Walk` at a time, which is repeated only if a commit or a replay failed.
    """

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
                link.walked_branches = {
                    each for each in link.walked_branches if each[0] not in self._failed
                }
            self._failed, self._retry_at = set(), NEVER
            self.review()
        if self._unserved_at <= now:
            for link in self._state.links.values():
                link.walked_branches = {
                    w for w in link.walked_branches if (link.id, w[0]) not in self._unserved
                }
            self._unserved, self._unserved_at = set(), NEVER
            self.review()
        self._state.wake_by(min(self._retry_at, self._unserved_at))

    def _step(self, walk: _Walk, batch: Batch) -> bool:
        """Handles one replayed batch, and returns whether the walk continues."""
        if walk.goal is None:
            self._state.effects.append(ReissueEntries(batch))
            return True
        walk.first_batch = walk.first_batch or batch
        if batch.last < walk.goal.position:
            return True
        reached = extend(batch.previous, batch.headers[: walk.goal.position - walk.after])
        if reached == walk.goal.hash:
            self._state.effects.append(ReplaceBranch(walk.first_batch))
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
                if (walked := (log, fork.position, goal or theirs)) not in link.walked_branches:
                    if goal is None:  # a peer can announce any number of heads
                        link.walked_branches = {
                            each for each in link.walked_branches if each[0] != log
                        }
                    link.walked_branches.add(walked)
                    return _Walk(link, log, goal, fork.position - 1)
        return None

    def _ask(self, walk: _Walk) -> None:
        self._state.send(walk.link, Frame(replay=Cursor(log=walk.log, after=walk.after)))
