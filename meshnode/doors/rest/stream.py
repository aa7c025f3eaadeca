"""The route that streams an agent's wakes as server-sent events."""

import asyncio
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress

from meshnode.client import requests, responses
from meshnode.client.results import Wake
from meshnode.doors.http import http_limits
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.wake.hub import Hub, Listener
from meshnode.wire.v1.hub_pb2 import Hint, Listen

routes = Routes()

EVENTS = "text/event-stream"
EVENT_HEADERS = [(b"content-type", EVENTS.encode()), (b"x-accel-buffering", b"no")]

_EVENT_ID = re.compile(r"((?:[0-9a-f]{2}){1,32})-([0-9a-f]{1,16})-([0-9a-f]{1,16})")
_NO_EPOCH = b"?"
"""No store has this epoch, so a listener that sends it is told of a gap."""


@routes.add(
    "GET",
    "/inbox/stream",
    headers={"Last-Event-ID": "The id of the last event heard. What came since is replayed."},
    answer=Wake,
    media_type=EVENTS,
)
async def stream_wakes(http: HttpRequest, query: inputs.Stream) -> None:
    """Hear wakes as server-sent events. The data of each is a wake line, the first a welcome."""
    agent, hub = http.agent(), http.state.hub
    if hub is None:
        raise UnavailableError(
            "This node's hub is switched off, so it has no stream. Poll /api/v1/inbox with `wait`,"
            " or set `enabled = true` under [hub] in its config.toml."
        )
    start = _parse_event_id(http.header(b"last-event-id"))
    start.namespaces[:] = requests.patterns(query.namespace)
    start.backstop_ms = math.ceil(query.poll_secs * 1000)
    http.check_still_wanted()
    await http.send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})
    events = _Events(hub, http, start)
    try:
        async with http.while_wanted():
            try:
                events.begin(agent, start)
                await events.pump()
            finally:
                events.end()
    except MeshnodeError as cause:
        await http.send({"type": "http.response.body", "body": f": {cause}\n\n".encode()})


class _Events(Listener):
    def __init__(self, hub: Hub, http: HttpRequest, start: Listen) -> None:
        super().__init__(hub)
        self._http = http
        self._epoch, self._after, self._after_change = start.epoch, start.after, start.after_change
        self._unsent = bytearray()
        self._ready = asyncio.Event()

    def deliver(self, hints: Sequence[Hint]) -> None:
        for hint in hints:
            event_id = self._move_past(hint)
            line = json.dumps(
                responses.wake(self.agent, self.hub.id, self.with_watermark(hint)).to_dict()
            )
            self._unsent += f"id: {event_id}\ndata: {line}\n\n".encode()
        self.congested = len(self._unsent) > http_limits.STREAM_BYTES
        self._ready.set()

    def refuse(self, error: MeshnodeError) -> None:
        self._http.interrupt(error)

    async def pump(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(http_limits.HEARTBEAT_S):
                    await self._ready.wait()
            body = bytes(self._unsent) or b": heartbeat\n\n"
            self._unsent.clear()
            self._ready.clear()
            self.on_drained()
            await self._http.send({"type": "http.response.body", "body": body, "more_body": True})

    def _move_past(self, hint: Hint) -> str:
        """Returns the hint's event id: the position from which a new stream would continue."""
        if hint.reason in ("gap", "lagged") or not self._epoch:
            self._epoch, self._after = hint.epoch, hint.high_watermark
            self._after_change = hint.change_number
        elif hint.memory_id:
            self._after_change = hint.change_number
        elif hint.message_id:
            self._after = max(self._after, hint.high_watermark)
        return f"{self._epoch.hex()}-{self._after:x}-{self._after_change:x}"


def _parse_event_id(text: str) -> Listen:
    """A malformed id is no error, since a browser would send it again for ever."""
    if match := _EVENT_ID.fullmatch(text):
        after, after_change = int(match[2], 16), int(match[3], 16)
        return Listen(epoch=bytes.fromhex(match[1]), after=after, after_change=after_change)
    return Listen(epoch=_NO_EPOCH if text else b"")
