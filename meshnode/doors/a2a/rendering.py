"""From stored tasks and their events to the protocol's JSON."""

import json
import uuid
from collections.abc import Sequence

from a2a import types
from a2a.types import Part, Role, TaskState
from google.protobuf.json_format import MessageToDict

from meshnode.doors.a2a.cards import JSON, TEXT
from meshnode.doors.http import replies
from meshnode.features.tasks.tables import tasks
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.features.tasks.tables.tasks import Event, Item, Task
from meshnode.runtime.context import Document

STATES = {
    tasks.SUBMITTED: TaskState.TASK_STATE_SUBMITTED,
    tasks.WORKING: TaskState.TASK_STATE_WORKING,
    tasks.INPUT_REQUIRED: TaskState.TASK_STATE_INPUT_REQUIRED,
    tasks.COMPLETED: TaskState.TASK_STATE_COMPLETED,
    tasks.FAILED: TaskState.TASK_STATE_FAILED,
    tasks.CANCELED: TaskState.TASK_STATE_CANCELED,
}


def of_task(task: Task, history_length: int | None = None, artifacts: bool = True) -> Document:
    now = Event(task.id, task.context, 0, task.state, task.note, task.updated_ms, task.question)
    made = types.Task(id=task.id, context_id=task.context, status=_status(now))
    if task.agent:
        mail_ids = [item.mail.hex() for item in task.of_kind(tasks.REQUEST)]
        made.metadata.update({"to": task.agent, "mail_ids": mail_ids})
    else:
        made.metadata.update({"memory_id": task.memory.hex()})
    document = MessageToDict(made)
    if artifacts and (outputs := task.of_kind(*tasks.ARTIFACTS)):
        document["artifacts"] = list(map(_artifact, outputs))
    messages = task.of_kind(*tasks.MESSAGES)
    if history_length is not None:
        messages = messages[max(len(messages) - history_length, 0) :]
    if messages:
        document["history"] = [_in_history(task, item) for item in messages]
    return document


def of_event(event: Event) -> Document:
    """A `StreamResponse`, for a stream or a push."""
    if event.item and event.item.kind in tasks.ARTIFACTS:
        grown = types.TaskArtifactUpdateEvent(
            task_id=event.task, context_id=event.context, last_chunk=True
        )
        return {"artifactUpdate": {**MessageToDict(grown), "artifact": _artifact(event.item)}}
    moved = types.TaskStatusUpdateEvent(
        task_id=event.task, context_id=event.context, status=_status(event)
    )
    return MessageToDict(types.StreamResponse(status_update=moved))


def of_push(event: Event) -> bytes:
    return replies.encoded(of_event(event))


def of_answer(context: str, data: Document, accepted: Sequence[str]) -> Document:
    """A message that belongs to no task."""
    message = types.Message(message_id=str(uuid.uuid4()), context_id=context, role=Role.ROLE_AGENT)
    part = _data_part(data)
    if TEXT in accepted and JSON not in accepted:
        part = {"text": replies.encoded(data).decode(), "mediaType": TEXT}
    return {**MessageToDict(message), "parts": [part]}


def of_receiver(task: Task, receiver: Receiver) -> Document:
    config = types.TaskPushNotificationConfig(
        id=receiver.name, task_id=task.id, url=receiver.url, token=receiver.token
    )
    if receiver.scheme:
        config.authentication.scheme = receiver.scheme
        config.authentication.credentials = receiver.credentials
    return MessageToDict(config)


def _status(event: Event) -> types.TaskStatus:
    status = types.TaskStatus(state=STATES[event.state])
    status.timestamp.FromMilliseconds(event.at_ms)
    if event.item:
        status.message.CopyFrom(_said(event.task, event.context, event.item.name, event.item.text))
    elif event.note:
        name = f"{event.task}-{event.at_ms}"
        status.message.CopyFrom(_said(event.task, event.context, name, event.note))
    return status


def _said(task: str, context: str, name: str, text: str) -> types.Message:
    parts = [Part(text=text, media_type=TEXT)]
    return types.Message(
        message_id=name, task_id=task, context_id=context, role=Role.ROLE_AGENT, parts=parts
    )


def _in_history(task: Task, item: Item) -> Document:
    if item.kind == tasks.REQUEST:
        return {**json.loads(item.text), "taskId": task.id, "contextId": task.context}
    return MessageToDict(_said(task.id, task.context, item.name, item.text))


def _artifact(item: Item) -> Document:
    if item.kind == tasks.RECEIPT:
        name, part = "receipt", _data_part(json.loads(item.text))
    else:
        name, part = "reply", MessageToDict(Part(text=item.text, media_type=TEXT))
    return {**MessageToDict(types.Artifact(artifact_id=item.name, name=name)), "parts": [part]}


def _data_part(data: Document) -> Document:
    """Not through a Struct, which is slow to make and would write 2 as 2.0."""
    return {"data": data, "mediaType": JSON}
