"""Sending a message: to a skill of the node, to an agent, or on to a task that is open."""

import json
import uuid
from contextlib import suppress
from typing import Any, NamedTuple

from a2a.types import Message, SendMessageRequest
from a2a.utils.errors import UnsupportedOperationError

from meshnode.doors.a2a import following, letters, parsing, receivers, rendering, skills
from meshnode.doors.a2a.tasks import history_length
from meshnode.doors.a2a.visits import Visit, answer
from meshnode.doors.http.replies import Reply
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.features.tasks.tables.tasks import REQUEST, Item, Task
from meshnode.model.errors import ConflictError, InvalidError, StaleError
from meshnode.runtime.context import Document


class _Taken(NamedTuple):
    """All that a wait keeps of its request."""

    task: str
    history_length: int | None
    blocks: bool


async def send_message(visit: Visit) -> Reply:
    if not isinstance(taken := await _take(visit), _Taken):
        return answer(taken)
    task = await (following.settled(visit, taken.task) if taken.blocks else visit.task(taken.task))
    return answer({"task": rendering.of_task(await visit.with_texts(task), taken.history_length)})


async def stream_message(visit: Visit) -> None:
    if isinstance(taken := await _take(visit), _Taken):
        await following.stream_sent(visit, taken.task, taken.history_length)
    else:
        await following.stream_one(visit.http, taken)


async def _take(visit: Visit) -> _Taken | Document:
    """The message's task, or the answer of a skill that needs none."""
    request = await parsing.from_body(visit.http, SendMessageRequest)
    message, options = parsing.check_send(request), request.configuration
    length = history_length(options)
    if visit.agent or message.task_id:
        id_ = await _to_agent(visit, message, await _receiver(visit, request))
    else:
        skill, fields = skills.chosen(message)
        if skill in skills.READS:
            found = await skills.read(visit.http, skill, fields)
            context = message.context_id or str(uuid.uuid4())
            return {"message": rendering.of_answer(context, found, options.accepted_output_modes)}
        id_ = await _write(visit, message, skill, fields, await _receiver(visit, request))
    visit.http.release_body()
    return _Taken(id_, length, not options.return_immediately)


async def _receiver(visit: Visit, request: SendMessageRequest) -> Receiver | None:
    if not request.configuration.HasField("task_push_notification_config"):
        return None
    return await receivers.checked(visit, request.configuration.task_push_notification_config)


async def _to_agent(visit: Visit, message: Message, receiver: Receiver | None) -> str:
    """Returns the id of the task that has the message, from this attempt or an earlier one."""
    item = _item(parsing.plain(message))
    while True:
        task = await visit.task(message.task_id) if message.task_id else _new(visit, message)
        if message.context_id not in ("", task.context):
            raise InvalidError(
                f"Task {task.id} has another contextId. Leave that out, or give the task's own."
            )
        if earlier := await visit.services.task_book.of_request(task.owner, task.agent, item.name):
            _check_repeat(await visit.with_texts(earlier), message, item)
            return earlier.id
        if task.revision:
            _check_takes_more(task)
        else:
            visit.registration()
        with suppress(StaleError):
            call = letters.to_mail(task.agent, message)
            await visit.services.task_mail.send(task, item, call, receiver)
            return task.id


async def _write(
    visit: Visit, message: Message, skill: str, fields: dict[str, Any], receiver: Receiver | None
) -> str:
    book, new = visit.services.task_book, _new(visit, message)
    call = skills.to_write(message, fields)
    parts = [{"data": {"skill": skill}}]
    item = _item({"messageId": message.message_id, "role": "ROLE_USER", "parts": parts})
    if earlier := await book.of_request(new.owner, "", item.name):
        _check_repeat(await visit.with_texts(earlier), message, item)
    await visit.services.task_memories.write(earlier or new, item, call, skill == "share", receiver)
    return (await book.of_request(new.owner, "", item.name) or new).id


def _new(visit: Visit, message: Message) -> Task:
    context = message.context_id or str(uuid.uuid4())
    return Task(str(uuid.uuid4()), visit.owner, visit.agent, context)


def _item(message: dict[str, Any]) -> Item:
    """Without the ids that its task has."""
    kept = {name: value for name, value in message.items() if name not in ("taskId", "contextId")}
    return Item(REQUEST, kept["messageId"], json.dumps(kept, ensure_ascii=False, sort_keys=True))


def _check_repeat(earlier: Task, message: Message, item: Item) -> None:
    is_same = item.text in (each.text for each in earlier.of_kind(REQUEST))
    if not (
        is_same
        and message.task_id in ("", earlier.id)
        and message.context_id in ("", earlier.context)
    ):
        raise ConflictError(
            f"This messageId names another message, in task {earlier.id}. Nothing was done. To"
            " retry, send the same message; for a new one, use a new id."
        )


def _check_takes_more(task: Task) -> None:
    if not (task.is_open and task.agent):
        why = "only waits for its quorum" if task.is_open else f"is {task.state}"
        raise UnsupportedOperationError(
            f"Task {task.id} {why}, and takes no further message. To go on in its conversation,"
            " send its contextId without a taskId."
        )
