"""Fetches the bodies that this node may read but did not get with their headers.

A new gap is asked about at once. Old ones are swept, from one peer at a time and with backoff.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from meshnode.model import limits
from meshnode.model.names import LogName, origin_of
from meshnode.replication.chain import ProtocolError
from meshnode.replication.effects import FindMissing, Missing, StoreBodies
from meshnode.replication.state import NEVER, Link, State
from meshnode.wire.v1.link_pb2 import Body, BodyList, Frame

FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 60.0
ANSWER_S = 10.0
TURN_S = 2.0
QUEUED_ANSWERS = 8
"""Past this many on their way to the disk, an answer is dropped and asked for again."""

_START = ("", 0)


@dataclass(slots=True)
class _Sweep:
    link: Link
    give_up_at: float
    yield_at: float
    asked: Sequence[Missing] = ()
    incomplete: bool = False


class Bodies:
    def __init__(self, state: State) -> None:
        self._state = state
        self._sweep: _Sweep | None = None

    def sweep_soon(self, links: Iterable[Link], now: float) -> None:
        """Something changed that makes an old "no" worth asking about again."""
        for link in links:
            link.sweep_at, link.sweep_backoff_s, link.sweep_from = now, 0.0, _START
        self._state.wake_by(now)

    def on_missing(self, log: LogName, missing: Sequence[tuple[int, str]], now: float) -> None:
        state, origin = self._state, origin_of(log)
        namespaces = {namespace for _, namespace in missing}
        unasked = set(namespaces)
        # The origin should have them. In case it does not, the others are swept a little later.
        for link in sorted(state.links.values(), key=lambda link: link.peer != origin):
            if link.access is None:
                continue
            may_read = link.access.scope.may_read
            readable = {each for each in namespaces if origin == state.me or may_read(each)}
            if readable:
                self._back_off(link, now)
            if wanted := readable & unasked:
                self._ask(link, [(log, p) for p, namespace in missing if namespace in wanted])
                if link.peer == origin:
                    unasked -= wanted

    def on_missing_found(self, link: Link, page: Sequence[Missing], now: float) -> None:
        sweep = self._sweep
        if sweep is None or sweep.link is not link:
            return
        if page:
            sweep.asked, sweep.give_up_at = page, now + ANSWER_S
            self._ask(link, [(each.log, each.position) for each in page])
        else:
            self._finish(sweep, now)

    def on_bodies(self, link: Link, answer: BodyList, now: float) -> None:
        bodies = answer.bodies[:]
        if len(bodies) > limits.BATCH_ENTRIES:
            raise ProtocolError("it sent too many bodies at once")
        useful = [body for body in bodies if body.content or body.erased]
        if useful and link.queued_answers >= QUEUED_ANSWERS:
            useful = []
            self._back_off(link, now)
        if useful:
            link.queued_answers += 1
            self._state.effects.append(StoreBodies(link.id, link.peer, useful))
        sweep = self._sweep
        if sweep is None or sweep.link is not link or not bodies:
            return
        answered = [(body.log, body.position) for body in bodies]
        if answered == [(each.log, each.position) for each in sweep.asked[: len(bodies)]]:
            sweep.incomplete |= len(useful) < len(bodies)
            cursor = sweep.asked[len(bodies) - 1].cursor
            if now < sweep.yield_at:
                self._find(sweep, cursor)
            else:
                self._yield(sweep, cursor, now)

    def on_stored(self, link: Link, all_taken: bool, now: float) -> None:
        link.queued_answers -= 1
        if not all_taken:
            self._back_off(link, now)

    def tick(self, now: float) -> None:
        state, sweep = self._state, self._sweep
        if sweep and (
            sweep.give_up_at <= now or state.links.get(sweep.link.peer) is not sweep.link
        ):
            sweep.incomplete = True
            self._finish(sweep, now)
        if self._sweep is None:
            waiting = (link for link in state.links.values() if link.access)
            link = min(waiting, key=lambda link: link.sweep_at, default=None)
            if link and link.sweep_at <= now:
                link.sweep_at = NEVER
                start, link.sweep_from = link.sweep_from, _START
                self._sweep = _Sweep(link, now + ANSWER_S, now + TURN_S, incomplete=start != _START)
                self._find(self._sweep, start)
            elif link:
                state.wake_by(link.sweep_at)
        if self._sweep:
            state.wake_by(self._sweep.give_up_at)

    def _find(self, sweep: _Sweep, after: tuple[str, int]) -> None:
        link, sweep.asked = sweep.link, ()
        assert link.access is not None
        self._state.effects.append(FindMissing(link.id, link.peer, link.access.scope, after))

    def _ask(self, link: Link, entries: list[tuple[LogName, int]]) -> None:
        wanted = [Body(log=log, position=position) for log, position in entries]
        self._state.send(link, Frame(ask_bodies=BodyList(bodies=wanted)))

    def _yield(self, sweep: _Sweep, cursor: tuple[str, int], now: float) -> None:
        """To the back of the queue, so that a slow peer cannot keep the others from being asked."""
        self._sweep, link = None, sweep.link
        link.sweep_at, link.sweep_from = now, cursor
        self._state.wake_by(now)

    def _finish(self, sweep: _Sweep, now: float) -> None:
        self._sweep, link = None, sweep.link
        if sweep.incomplete:
            link.sweep_backoff_s = min(
                max(2 * link.sweep_backoff_s, FIRST_BACKOFF_S), MAX_BACKOFF_S
            )
            self._back_off(link, now)
        else:
            link.sweep_backoff_s = 0.0
        self._state.wake_by(now)

    def _back_off(self, link: Link, now: float) -> None:
        link.sweep_at = min(link.sweep_at, now + max(link.sweep_backoff_s, FIRST_BACKOFF_S))
        self._state.wake_by(link.sweep_at)
