"""Requests that stay with a task: a stream of its events, and a send that blocks."""

import asyncio
from contextlib import suppress

from a2a.utils.errors import UnsupportedOperationError

from meshnode.doors.a2a import errors, rendering
from meshnode.doors.a2a.visits import Visit
from meshnode.doors.http import replies
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.stream import EVENT_HEADERS
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.services.parts import Document
from meshnode.store.tasks import SUBMITTED, WORKING, Event, Task

HEARTBEAT_S = 3.0
"""Under the 5 s for which the official client waits by default."""

Events = asyncio.Queue[Event]

_UNDER_WAY = (SUBMITTED, WORKING)


async def settled(visit: Visit, task: Task, events: Events) -> Task:
    """The task once it has ended or needs input. Only the wait ends with the request."""
    if task.state not in _UNDER_WAY:
        return task
    try:
        async with visit.exchange.while_wanted():
            while not _is_last(task, await events.get()):
                pass
    except UnavailableError as cause:
        raise UnavailableError(
            f"{cause} Task {task.id} is stored, and the same messageId finds it."
        ) from None
    return await visit.task(task.id)


async def subscribe(visit: Visit) -> None:
    with visit.services.task_book.listening(visit.task_id) as events:
        task = await visit.task()
        if not task.is_open:
            raise UnsupportedOperationError(
                f"This task is {task.state}, so it has no further events. Get it instead."
            )
        await stream(visit.exchange, {"task": rendering.of_task(task)}, task, events)


async def stream_sent(exchange: Exchange, first: Document, task: Task, events: Events) -> None:
    if task.state in _UNDER_WAY:
        await stream(exchange, first, task, events)
    else:
        await stream_one(exchange, first)


async def stream_one(exchange: Exchange, document: Document) -> None:
    await _begin(exchange)
    await _send(exchange, _framed(document), more=False)


async def stream(exchange: Exchange, first: Document, task: Task, events: Events) -> None:
    await _begin(exchange)
    await _send(exchange, _framed(first))
    last = b""
    try:
        async with exchange.while_wanted():
            while not last:
                if (event := await _next(events)) is None:
                    await _send(exchange, b": heartbeat\n\n")
                elif _is_last(task, event):
                    last = _framed(rendering.of_event(event))
                elif event.revision > task.revision:
                    await _send(exchange, _framed(rendering.of_event(event)))
    except MeshnodeError as cause:
        last = b"event: error\n" + _framed(errors.described(cause))
    await _send(exchange, last, more=False)


def _is_last(task: Task, event: Event) -> bool:
    return event.revision > task.revision and event.state not in ("", *_UNDER_WAY)


async def _next(events: Events) -> Event | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(HEARTBEAT_S):
            return await events.get()
    return None


async def _begin(exchange: Exchange) -> None:
    await exchange.send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})


async def _send(exchange: Exchange, body: bytes, more: bool = True) -> None:
    await exchange.send({"type": "http.response.body", "body": body, "more_body": more})


def _framed(document: Document) -> bytes:
    """Some clients split lines at Unicode's separators too, so those are escaped."""
    data = replies.encoded(document)
    for separator in "\x85\u2028\u2029":
        data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: %b\n\n" % data
