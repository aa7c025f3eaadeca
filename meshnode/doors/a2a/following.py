"""Requests that stay with a task: a stream of its events, and a send that blocks.

They can last for days, so while they wait they hold neither the task's texts nor a turn.
"""

import asyncio
from contextlib import suppress

from a2a.utils.errors import UnsupportedOperationError

from meshnode.doors.a2a import errors, rendering
from meshnode.doors.a2a.visits import Visit
from meshnode.doors.http import replies
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.rest.stream import EVENT_HEADERS
from meshnode.features.tasks.tables.tasks import SUBMITTED, WORKING, Event, Task
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.runtime.context import Document

HEARTBEAT_S = 3.0
"""Under the 5 s for which the official client waits by default."""

Events = asyncio.Queue[Event]

_UNDER_WAY = (SUBMITTED, WORKING)


async def settled(visit: Visit, id_: str) -> Task:
    """The task once it has ended or needs input. Only the wait ends with the request."""
    with visit.services.task_book.listening(id_) as events:
        task = await visit.task(id_)
        if task.state not in _UNDER_WAY:
            return task
        visit.http.release_slot()
        try:
            async with visit.http.while_wanted():
                while not _is_last(task, await events.get()):
                    pass
        except UnavailableError as cause:
            raise UnavailableError(
                f"{cause} Task {id_} is stored, and the same messageId finds it."
            ) from None
    return await visit.task(id_)


async def subscribe(visit: Visit) -> None:
    with visit.services.task_book.listening(visit.task_id) as events:
        task = await visit.task()
        if not task.is_open:
            raise UnsupportedOperationError(
                f"This task is {task.state}, so it has no further events. Get it instead."
            )
        await _begin_with(visit, task, None)
        await _stream(visit, task, events)


async def stream_sent(visit: Visit, id_: str, history_length: int | None) -> None:
    with visit.services.task_book.listening(id_) as events:
        task = await visit.task(id_)
        await _begin_with(visit, task, history_length)
        if task.state in _UNDER_WAY:
            await _stream(visit, task, events)
        else:
            await _send(visit.http, b"", more=False)


async def stream_one(http: HttpRequest, document: Document) -> None:
    await _begin(http)
    await _send(http, _framed(document))
    await _send(http, b"", more=False)


async def _begin_with(visit: Visit, task: Task, history_length: int | None) -> None:
    first = _framed({"task": rendering.of_task(await visit.with_texts(task), history_length)})
    await _begin(visit.http)
    await _hand_over(visit.http, first)


async def _stream(visit: Visit, task: Task, events: Events) -> None:
    http, error, is_over = visit.http, b"", False
    try:
        async with http.while_wanted():
            while not is_over:
                if (event := await _next(events)) is None:
                    await _send(http, b": heartbeat\n\n")
                elif event.revision > task.revision:
                    await visit.make_room(len(event.item.text) if event.item else 0)
                    await _hand_over(http, _framed(rendering.of_event(event)))
                    is_over = _is_last(task, event)
    except MeshnodeError as cause:
        error = b"event: error\n" + _framed(errors.described(cause))
    await _send(http, error, more=False)


async def _hand_over(http: HttpRequest, frame: bytes) -> None:
    await _send(http, frame)
    await _send(http, b"")  # which waits until the client has taken what came before
    http.release_slot()


def _is_last(task: Task, event: Event) -> bool:
    return event.revision > task.revision and event.state not in ("", *_UNDER_WAY)


async def _next(events: Events) -> Event | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(HEARTBEAT_S):
            return await events.get()
    return None


async def _begin(http: HttpRequest) -> None:
    await http.send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})


async def _send(http: HttpRequest, body: bytes, more: bool = True) -> None:
    await http.send({"type": "http.response.body", "body": body, "more_body": more})


def _framed(document: Document) -> bytes:
    """Some clients split lines at Unicode's separators too, so those are escaped."""
    data = replies.encoded(document)
    for separator in "\x85\u2028\u2029":
        data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: %b\n\n" % data
