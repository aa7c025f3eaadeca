"""Serves a peer's requests for stored batches and bodies, one at a time for each link."""

from collections.abc import Sequence

from meshnode.model.names import LOG_NAME_BYTES, LogName, origin_of
from meshnode.replication.chain import Batch
from meshnode.replication.effects import ReadBatch, ReadBodies
from meshnode.replication.state import Link, State
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.link_pb2 import Body, BodyList, Frame

MAX_REQUESTS = 64
"""If this many requests are waiting, another is dropped, and the peer asks again later."""
LOGS_ASKED_AHEAD = 10_000


class Responder:
    def __init__(self, state: State) -> None:
        self._state = state

    def on_request(self, link: Link, request: ReadBatch | ReadBodies) -> None:
        link.has_asked_for_bodies |= isinstance(request, ReadBodies)
        if len(link.requests) < MAX_REQUESTS:
            link.requests.append(request)
            if len(link.requests) == 1:
                self._state.effects.append(request)

    def on_bodies_gained(self) -> None:
        for link in self._state.links.values():
            if link.has_asked_for_bodies:
                link.has_asked_for_bodies = False
                self._announce_new_bodies(link)

    def on_grown(self, log: LogName) -> None:
        for link in self._state.links.values():
            if log in link.asked_ahead:
                link.asked_ahead.remove(log)
                self._announce_new_bodies(link)

    def on_batch_read(self, link: Link, log: LogName, batch: Batch | None) -> None:
        if batch and link.peer != origin_of(log):
            batch = batch.without_bodies()
        wire = batch.to_wire() if batch else log_pb2.Batch(log=log)
        self._answer(link, Frame(replayed=wire))

    def on_bodies_read(self, link: Link, found: Sequence[tuple[Body, str]]) -> None:
        """`found` pairs each body with its namespace."""
        state, bodies = self._state, []
        for body, namespace in found:
            log = LogName(body.log)
            is_ahead = len(log) == LOG_NAME_BYTES and body.position > state.head(log).position
            if is_ahead and len(link.asked_ahead) < LOGS_ASKED_AHEAD:
                link.asked_ahead.add(log)
                body = Body(log=log, position=body.position, awaited=True)
            elif not state.may_read(link.peer, origin_of(log), namespace):
                body = Body(log=log, position=body.position)
            bodies.append(body)
        self._answer(link, Frame(bodies=BodyList(bodies=bodies)))

    def _announce_new_bodies(self, link: Link) -> None:
        if link.version >= 2:
            self._state.send(link, Frame(bodies_gained=True))

    def _answer(self, link: Link, frame: Frame) -> None:
        self._state.send(link, frame)
        link.requests.popleft()
        if link.requests:
            self._state.effects.append(link.requests[0])
