"""Fetches the bodies that this node may read but did not get with their headers.

A newly missing body is requested at once. Older ones are found by a sweep: a scan of all missing
bodies that asks one peer for them, repeated with backoff. A peer that lacks a body says when it has
gained some, and is not asked again until then.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from meshnode.model import limits
from meshnode.model.names import LogName, origin_of
from meshnode.replication.chain import ProtocolError
from meshnode.replication.effects import FindMissing, Missing, StoreBodies
from meshnode.replication.state import NEVER, Link, State, SweepProgress
from meshnode.wire.v1.link_pb2 import Body, BodyList, Frame

FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 60.0
BACKOFF_FOR_EACH_S = 0.5
"""If a peer does not announce new bodies, the backoff can grow to this much per refused body."""
ANSWER_S = 10.0
SLICE_S = 2.0
"""A sweep pauses after this long, so that another link's sweep can run."""
QUEUED_ANSWERS = 8
"""If this many of a peer's answers await the disk, the next is dropped and requested later."""


@dataclass(slots=True)
class _Sweep:
    link: Link
    give_up_at: float
    pause_at: float
    asked: Sequence[Missing] = ()
    incomplete: bool = False
    refused: int = 0
    """How many bodies the peer did not give."""


class BodyFetcher:
    def __init__(self, state: State) -> None:
        self._state = state
        self._sweep: _Sweep | None = None

    def sweep_soon(self, links: Iterable[Link], now: float) -> None:
        """Restarts the sweeps, because a peer may have bodies that it refused before."""
        for link in links:
            link.sweep_at, link.sweep_backoff_s, link.sweep_from = now, 0.0, SweepProgress()
        self._state.wake_by(now)

    def on_missing(self, log: LogName, missing: Sequence[tuple[int, str]], now: float) -> None:
        state, origin = self._state, origin_of(log)
        namespaces = {namespace for _, namespace in missing}
        unasked = set(namespaces)
        # Ask the origin first. In case it lacks the bodies, each peer is also swept a little later.
        for link in sorted(state.sources.values(), key=lambda link: link.peer != origin):
            if link.access is None or not state.takes_from(link, log):
                continue
            may_read = link.access.scope.may_read
            readable = {each for each in namespaces if origin == state.me or may_read(each)}
            if readable:
                self._schedule_sweep(link, now)
            if wanted := readable & unasked:
                self._ask(link, [(log, p) for p, namespace in missing if namespace in wanted], now)
                if link.peer == origin:
                    unasked -= wanted

    def on_gained(self, link: Link, now: float) -> None:
        """The peer has gained bodies, which may be among those that it lacked."""
        link.sweep_backoff_s = min(link.sweep_backoff_s, MAX_BACKOFF_S)
        self._schedule_sweep(link, now)

    def on_missing_found(self, link: Link, page: Sequence[Missing], now: float) -> None:
        sweep = self._sweep
        if sweep is None or sweep.link is not link:
            return
        if asked := [each for each in page if self._state.takes_from(link, each.log)]:
            sweep.asked, sweep.give_up_at = asked, now + ANSWER_S
            self._ask(link, [(each.log, each.position) for each in asked], now)
        elif page:
            self._find(sweep, page[-1].cursor)
        else:
            self._finish(sweep, now)

    def on_bodies(self, link: Link, answer: BodyList, now: float) -> None:
        bodies = answer.bodies[:]
        if len(bodies) > limits.BATCH_ENTRIES:
            raise ProtocolError("it sent too many bodies at once")
        link.unanswered_body_requests = max(link.unanswered_body_requests - 1, 0)
        is_dropped = link.queued_answers >= QUEUED_ANSWERS
        if is_dropped:
            self._schedule_sweep(link, now)
        elif bodies:
            link.queued_answers += 1
            self._state.effects.append(StoreBodies(link.id, link.peer, bodies))
        sweep = self._sweep
        if sweep is None or sweep.link is not link or not bodies:
            return
        answered = [(body.log, body.position) for body in bodies]
        if answered == [(each.log, each.position) for each in sweep.asked[: len(bodies)]]:
            refused = [body for body in bodies if not (body.content or body.erased)]
            sweep.refused += len(refused)
            sweep.incomplete |= is_dropped or not all(body.awaited for body in refused)
            cursor = sweep.asked[len(bodies) - 1].cursor
            if now < sweep.pause_at:
                self._find(sweep, cursor)
            else:
                self._pause_sweep(sweep, cursor, now)

    def on_stored(self, link: Link, all_taken: bool, now: float) -> None:
        link.queued_answers -= 1
        self._state.wake_by(now)
        if not all_taken:  # the disk may be full, so the rest would be fetched in vain
            if self._sweep and self._sweep.link is link:
                self._sweep = None
            link.sweep_at = self._state.retry_at(now)

    def tick(self, now: float) -> None:
        state, sweep = self._state, self._sweep
        if any(_is_answering(link, now) for link in state.sources.values()):
            state.wake_by(now + FIRST_BACKOFF_S)
            return
        if sweep and (
            sweep.give_up_at <= now or state.sources.get(sweep.link.peer) is not sweep.link
        ):
            sweep.incomplete = True
            self._finish(sweep, now)
        if self._sweep is None:
            waiting = (link for link in state.sources.values() if link.access)
            link = min(waiting, key=lambda link: link.sweep_at, default=None)
            if link and link.sweep_at <= now:
                link.sweep_at = NEVER
                mark, link.sweep_from = link.sweep_from, SweepProgress()
                self._sweep = _Sweep(
                    link, now + ANSWER_S, now + SLICE_S, (), mark.incomplete, mark.refused
                )
                self._find(self._sweep, mark.cursor)
            elif link:
                state.wake_by(link.sweep_at)
        if self._sweep:
            state.wake_by(self._sweep.give_up_at)

    def _find(self, sweep: _Sweep, after: tuple[str, int]) -> None:
        link, sweep.asked = sweep.link, ()
        assert link.access is not None
        self._state.effects.append(FindMissing(link.id, link.peer, link.access.scope, after))

    def _ask(self, link: Link, entries: list[tuple[LogName, int]], now: float) -> None:
        wanted = [Body(log=log, position=position) for log, position in entries]
        link.unanswered_body_requests, link.bodies_asked_at = link.unanswered_body_requests + 1, now
        self._state.send(link, Frame(ask_bodies=BodyList(bodies=wanted)))

    def _pause_sweep(self, sweep: _Sweep, cursor: tuple[str, int], now: float) -> None:
        """Requeues the sweep, so that a slow peer cannot keep the others from being asked."""
        self._sweep, link = None, sweep.link
        # If a new sweep was requested meanwhile, one from the start must follow this one.
        incomplete = sweep.incomplete or link.sweep_at != NEVER
        link.sweep_at, link.sweep_from = now, SweepProgress(cursor, incomplete, sweep.refused)
        self._state.wake_by(now)

    def _finish(self, sweep: _Sweep, now: float) -> None:
        self._sweep, link = None, sweep.link
        if sweep.incomplete or sweep.refused:
            longest_s = max(MAX_BACKOFF_S, sweep.incomplete * sweep.refused * BACKOFF_FOR_EACH_S)
            link.sweep_backoff_s = min(max(2 * link.sweep_backoff_s, FIRST_BACKOFF_S), longest_s)
        else:
            link.sweep_backoff_s = 0.0
        if sweep.incomplete:
            self._schedule_sweep(link, now)
        self._state.wake_by(now)

    def _schedule_sweep(self, link: Link, now: float) -> None:
        if link.sweep_from.cursor != SweepProgress().cursor:
            link.sweep_from = link.sweep_from._replace(incomplete=True)
        link.sweep_at = min(link.sweep_at, now + max(link.sweep_backoff_s, FIRST_BACKOFF_S))
        self._state.wake_by(link.sweep_at)


def _is_answering(link: Link, now: float) -> bool:
    """Whether an answer is on its way. Another request would then fetch the same bodies twice."""
    begins_by = link.bodies_asked_at + FIRST_BACKOFF_S + 2 * min(link.round_trip_s or 0.0, SLICE_S)
    is_under_way = now < begins_by or link.may_be_answering(link.bodies_asked_at, now)
    return link.queued_answers > 0 or (link.unanswered_body_requests > 0 and is_under_way)
