"""Turns tasks, events and errors into the protocol's JSON."""

import json
import uuid
from collections.abc import Sequence

from a2a import types
from a2a.types import Part, Role, TaskState
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.error_handlers import ERROR_INFO_TYPE, build_rest_error_payload
from a2a.utils.errors import (
    A2AError,
    InvalidParamsError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import MessageToDict

from meshnode.doors.a2a.cards import JSON, TEXT
from meshnode.doors.http import replies
from meshnode.doors.http.errors import STATUSES
from meshnode.doors.http.replies import Headers, Reply
from meshnode.features.tasks import values
from meshnode.features.tasks.values import (
    Event,
    Item,
    PushConfig,
    Task,
    TaskClosedError,
    UnknownTaskError,
)
from meshnode.model.errors import MeshnodeError
from meshnode.runtime.context import Document

STATES = {
    values.SUBMITTED: TaskState.TASK_STATE_SUBMITTED,
    values.WORKING: TaskState.TASK_STATE_WORKING,
    values.INPUT_REQUIRED: TaskState.TASK_STATE_INPUT_REQUIRED,
    values.COMPLETED: TaskState.TASK_STATE_COMPLETED,
    values.FAILED: TaskState.TASK_STATE_FAILED,
    values.CANCELED: TaskState.TASK_STATE_CANCELED,
}
_A2A_ERRORS: dict[type[MeshnodeError], type[A2AError]] = {
    UnknownTaskError: TaskNotFoundError,
    TaskClosedError: UnsupportedOperationError,
}
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    412: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


def of_task(task: Task, history_length: int | None = None, artifacts: bool = True) -> Document:
    made = types.Task(id=task.id, context_id=task.context, status=_status(task.status))
    if task.agent:
        mail_ids = [item.mail.hex() for item in task.of_kind(values.REQUEST)]
        made.metadata.update({"to": task.agent, "mail_ids": mail_ids})
    else:
        made.metadata.update({"memory_id": task.memory.hex()})
    document = MessageToDict(made)
    if artifacts and (outputs := task.of_kind(*values.ARTIFACTS)):
        document["artifacts"] = list(map(_artifact, outputs))
    messages = task.of_kind(*values.MESSAGES)
    if history_length is not None:
        messages = messages[max(len(messages) - history_length, 0) :]
    if messages:
        document["history"] = [_in_history(task, item) for item in messages]
    return document


def of_event(event: Event) -> Document:
    """A `StreamResponse`, for a stream or a push."""
    if event.item and event.item.kind in values.ARTIFACTS:
        update = types.TaskArtifactUpdateEvent(
            task_id=event.task, context_id=event.context, last_chunk=True
        )
        return {"artifactUpdate": {**MessageToDict(update), "artifact": _artifact(event.item)}}
    changed = types.TaskStatusUpdateEvent(
        task_id=event.task, context_id=event.context, status=_status(event)
    )
    return MessageToDict(types.StreamResponse(status_update=changed))


def of_push(event: Event) -> bytes:
    return replies.encoded(of_event(event))


def of_answer(context: str, data: Document, accepted: Sequence[str]) -> Document:
    """A message that belongs to no task."""
    message = types.Message(message_id=str(uuid.uuid4()), context_id=context, role=Role.ROLE_AGENT)
    part = _data_part(data)
    if TEXT in accepted and JSON not in accepted:
        part = {"text": replies.encoded(data).decode(), "mediaType": TEXT}
    return {**MessageToDict(message), "parts": [part]}


def of_push_config(task: Task, push: PushConfig) -> Document:
    config = types.TaskPushNotificationConfig(
        id=push.name, task_id=task.id, url=push.url, token=push.token
    )
    if push.scheme:
        config.authentication.scheme = push.scheme
        config.authentication.credentials = push.credentials
    return MessageToDict(config)


def _status(event: Event) -> types.TaskStatus:
    status = types.TaskStatus(state=STATES[event.state])
    status.timestamp.FromMilliseconds(event.at_ms)
    if event.item:
        status.message.CopyFrom(
            _agent_message(event.task, event.context, event.item.name, event.item.text)
        )
    elif event.note:
        name = f"{event.task}-{event.at_ms}"
        status.message.CopyFrom(_agent_message(event.task, event.context, name, event.note))
    return status


def _agent_message(task: str, context: str, name: str, text: str) -> types.Message:
    parts = [Part(text=text, media_type=TEXT)]
    return types.Message(
        message_id=name, task_id=task, context_id=context, role=Role.ROLE_AGENT, parts=parts
    )


def _in_history(task: Task, item: Item) -> Document:
    if item.kind == values.REQUEST:
        return {**json.loads(item.text), "taskId": task.id, "contextId": task.context}
    return MessageToDict(_agent_message(task.id, task.context, item.name, item.text))


def _artifact(item: Item) -> Document:
    if item.kind == values.RECEIPT:
        name, part = "receipt", _data_part(json.loads(item.text))
    else:
        name, part = "reply", MessageToDict(Part(text=item.text, media_type=TEXT))
    return {**MessageToDict(types.Artifact(artifact_id=item.name, name=name)), "parts": [part]}


def _data_part(data: Document) -> Document:
    """This avoids a protobuf Struct, which is slow to build and would write 2 as 2.0."""
    return {"data": data, "mediaType": JSON}


def of_error(error: A2AError | MeshnodeError) -> Document:
    """A `google.rpc.Status`. An error that A2A lacks keeps its HTTP status and its code."""
    if isinstance(error, A2AError):
        return build_rest_error_payload(error)
    if same := InvalidParamsError if error.code == "invalid" else _A2A_ERRORS.get(type(error)):
        return build_rest_error_payload(same(str(error)))
    code = STATUSES[error.code]
    info = {"@type": ERROR_INFO_TYPE, "reason": error.code.upper(), "domain": "meshnode"}
    status = _STATUS_NAMES.get(code, "INVALID_ARGUMENT")
    return {"error": {"code": code, "status": status, "message": str(error), "details": [info]}}


def error_reply(error: A2AError | MeshnodeError, headers: Headers = ()) -> Reply:
    document = of_error(error)
    status = document["error"]["code"]
    headers = [*headers, *replies.ERROR_HEADERS.get(status, ())]
    return Reply(status, [replies.encoded(document)], headers, A2A_JSON_MEDIA_TYPE)
