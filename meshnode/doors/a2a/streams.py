"""Requests that wait on a task: a stream of its events, and a send that blocks.

They can last for days, so while they wait they keep neither the task's texts nor one of the
caller's few slots for large answers.
"""

import asyncio

from a2a.utils.errors import UnsupportedOperationError

from meshnode.doors.a2a import rendering
from meshnode.doors.a2a.request import A2aRequest
from meshnode.doors.http import replies
from meshnode.doors.http.request import HttpRequest
from meshnode.features.tasks.values import Event, State, Task
from meshnode.model.concurrency import wait_at_most
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.runtime.context import Document

HEARTBEAT_S = 3.0
"""The official client gives up after 5 s of silence by default."""

Events = asyncio.Queue[Event]

_UNDER_WAY = (State.SUBMITTED, State.WORKING)


async def wait_until_settled(call: A2aRequest, id_: str) -> Task:
    """Returns the task once it has ended or needs input. If the client leaves, the task goes on."""
    with call.tasks.subscribe(id_) as events:
        task = await call.task(id_)
        if task.state not in _UNDER_WAY:
            return task
        call.http.release_slot()
        try:
            async with call.http.while_wanted():
                while not _ends_wait(task, await events.get()):
                    pass
        except UnavailableError as cause:
            raise UnavailableError(
                f"{cause} Task {id_} is stored, and the same messageId finds it."
            ) from None
    return await call.task(id_)


async def subscribe(call: A2aRequest) -> None:
    with call.tasks.subscribe(call.task_id) as events:
        task = await call.task()
        if not task.is_open:
            raise UnsupportedOperationError(
                f"This task is {task.state}, so it has no further events. Get it instead."
            )
        await _begin_stream(call, task, None)
        await _stream(call, task, events)


async def stream_task(call: A2aRequest, id_: str, history_length: int | None) -> None:
    with call.tasks.subscribe(id_) as events:
        task = await call.task(id_)
        await _begin_stream(call, task, history_length)
        if task.state in _UNDER_WAY:
            await _stream(call, task, events)
        else:
            await call.http.send_events(b"", more=False)


async def stream_single_event(http: HttpRequest, document: Document) -> None:
    await http.begin_events()
    await http.send_events(_sse_frame(document))
    await http.send_events(b"", more=False)


async def _begin_stream(call: A2aRequest, task: Task, history_length: int | None) -> None:
    first = _sse_frame({"task": rendering.of_task(await call.with_texts(task), history_length)})
    await call.http.begin_events()
    await _send_and_release(call.http, first)


async def _stream(call: A2aRequest, task: Task, events: Events) -> None:
    http, error, is_over = call.http, b"", False
    try:
        async with http.while_wanted():
            while not is_over:
                if (event := await wait_at_most(HEARTBEAT_S, events.get())) is None:
                    await http.send_events(b": heartbeat\n\n")
                elif event.revision > task.revision:
                    await call.take_slot_if_large(len(event.item.text) if event.item else 0)
                    await _send_and_release(http, _sse_frame(rendering.of_event(event)))
                    is_over = _ends_wait(task, event)
    except MeshnodeError as cause:
        error = b"event: error\n" + _sse_frame(rendering.of_error(cause))
    await http.send_events(error, more=False)


async def _send_and_release(http: HttpRequest, frame: bytes) -> None:
    await http.send_events(frame)
    await http.send_events(b"")  # this returns once the client has taken the frame
    http.release_slot()


def _ends_wait(task: Task, event: Event) -> bool:
    return event.revision > task.revision and event.state not in ("", *_UNDER_WAY)


def _sse_frame(document: Document) -> bytes:
    """One server-sent event. It escapes Unicode's line separators, at which some clients split."""
    data = replies.encoded(document)
    for separator in "\x85\u2028\u2029":
        data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: %b\n\n" % data
