"""Routes for sending, reading and acking mail, and the stream of an agent's wakes."""

import asyncio
import json
import math
import re
from collections.abc import Sequence
from functools import partial

from meshnode.api import table
from meshnode.client import outcomes, requests, results
from meshnode.client.results import Inbox, Receipt, Wake
from meshnode.doors.http import http_limits, replies
from meshnode.doors.http.replies import EVENTS, Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs
from meshnode.model.concurrency import wait_at_most
from meshnode.model.errors import InvalidError, MeshnodeError, OutcomeUnknownError, UnavailableError
from meshnode.wake.hub import Hub, Listener
from meshnode.wire.v1.hub_pb2 import Hint, Listen

routes = Routes()

_LAST_EVENT_ID = {"Last-Event-ID": "The id of the last event heard. What came since is replayed."}
_EVENT_ID = re.compile(r"((?:[0-9a-f]{2}){1,32})-([0-9a-f]{1,16})-([0-9a-f]{1,16})")
_NO_EPOCH = b"?"
"""Stands in for a malformed event id. No store has this epoch, so the hub reports a gap."""


@routes.of(table.NOTIFY, answer=Receipt, statuses=(201, 202))
async def notify(http: HttpRequest, query: inputs.Waiting, body: inputs.Notify) -> Reply:
    """Send a message."""
    sender = http.agent()
    payload = _either("content", body.content, "payload", body.payload)
    if payload is None:
        raise InvalidError("A message needs its text. Give it as content or as payload.")
    quorum, timeout_s = inputs.waiting(query, body)
    to = _either("target_agent_id", body.target_agent_id, "to", body.to)
    options = body.for_sdk("target_agent_id", "to", "content", "payload", "quorum", "timeout_secs")
    request = requests.notify(to, payload, quorum=quorum, timeout_s=timeout_s, **options)
    await http.join_other_writes()
    try:
        response = await http.call(request)
    except OutcomeUnknownError as cause:
        raise outcomes.after_loss(request, cause) from None
    return replies.of_write(results.receipt(sender, request, response).to_dict(), 201)


@routes.of(table.READ_INBOX, answer=Inbox)
async def read_inbox(http: HttpRequest, query: inputs.ReadInbox) -> Reply:
    """Read the acting agent's mail, in order of arrival. It is marked as shown, but not acked."""
    agent = http.agent()
    include_acked = query.all or query.include_acked or not query.unread_only
    options = query.for_sdk("all", "include_acked", "unread_only", "wait")
    request = requests.inbox(include_acked, **options)
    if query.wait:
        request.inbox.wait_ms = requests.wait_ms(query.wait)
    return await replies.of_page(await http.call(request), partial(results.inbox, agent))


@routes.of(table.ACK)
async def ack(http: HttpRequest, body: inputs.Ack) -> Reply:
    """Mark mail as read, deferred or replied."""
    agent, status = http.agent(), "read" if body.status is None else body.status
    if request := requests.ack(body.ids, body.through, bool(body.all), status):
        return replies.of(results.document(await http.call(request)))
    unread = http.state.services.mail.counts_of(agent).unread
    return replies.of({"count": 0, "status": status.strip().lower(), "unread_count": unread})


def _either(name: str, value: str | None, other_name: str, other: str | None) -> str | None:
    if value is not None and other is not None and value != other:
        raise InvalidError(f"{name} and {other_name} mean the same, and differ here. Give one.")
    return other if value is None else value


@routes.add("GET", "/inbox/stream", headers=_LAST_EVENT_ID, answer=Wake, media_type=EVENTS)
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
    await http.begin_events()
    events = _Events(hub, http, start)
    try:
        async with http.while_wanted():
            try:
                events.begin(agent, start)
                await events.pump()
            finally:
                events.end()
    except MeshnodeError as cause:
        await http.send_events(f": {cause}\n\n".encode(), more=False)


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
            wake = results.wake(self.agent, self.hub.id, self.with_watermark(hint))
            self._unsent += f"id: {event_id}\ndata: {json.dumps(wake.to_dict())}\n\n".encode()
        self.congested = len(self._unsent) > http_limits.STREAM_BYTES
        self._ready.set()

    def refuse(self, error: MeshnodeError) -> None:
        self._http.interrupt(error)

    async def pump(self) -> None:
        while True:
            await wait_at_most(http_limits.HEARTBEAT_S, self._ready.wait())
            body = bytes(self._unsent) or b": heartbeat\n\n"
            self._unsent.clear()
            self._ready.clear()
            self.on_drained()
            await self._http.send_events(body)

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
    """Where to resume. A malformed id is not refused, since a browser would resend it for ever."""
    if match := _EVENT_ID.fullmatch(text):
        after, after_change = int(match[2], 16), int(match[3], 16)
        return Listen(epoch=bytes.fromhex(match[1]), after=after, after_change=after_change)
    return Listen(epoch=_NO_EPOCH if text else b"")
