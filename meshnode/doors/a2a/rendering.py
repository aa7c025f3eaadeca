"""Turns tasks, events and errors into the protocol's JSON.

Most of it is built as plain dicts, since the SDK's types are slow and would write 2 as 2.0.
"""

import json
import uuid
from collections.abc import Sequence

from a2a.types import TaskPushNotificationConfig
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.error_handlers import ERROR_INFO_TYPE, build_rest_error_payload
from a2a.utils.errors import (
    A2AError,
    InvalidParamsError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import MessageToDict
from google.protobuf.timestamp_pb2 import Timestamp

from meshnode.doors.a2a.cards import JSON, TEXT
from meshnode.doors.http import replies
from meshnode.doors.http.replies import STATUSES, Headers, Reply
from meshnode.features.tasks import values
from meshnode.features.tasks.values import ARTIFACTS, Event, Item, Kind, PushConfig, Task
from meshnode.model.errors import MeshnodeError
from meshnode.runtime.context import Document

STATE_PREFIX = "TASK_STATE_"
_AGENT = "ROLE_AGENT"
_A2A_ERRORS: dict[type[MeshnodeError], type[A2AError]] = {
    values.UnknownTaskError: TaskNotFoundError,
    values.TaskClosedError: UnsupportedOperationError,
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
    document: Document = {"id": task.id, "contextId": task.context, "status": _status(task.status)}
    if task.agent:
        document["metadata"] = {"to": task.agent, "mail_ids": task.mail_ids}
    else:
        document["metadata"] = {"memory_id": task.memory.hex()}
    if artifacts and (outputs := task.of_kind(*ARTIFACTS)):
        document["artifacts"] = list(map(_artifact, outputs))
    messages = task.of_kind(Kind.REQUEST, Kind.QUESTION)
    if history_length is not None:
        messages = messages[max(len(messages) - history_length, 0) :]
    if messages:
        document["history"] = [_message(task.status, item) for item in messages]
    return document


def of_event(event: Event) -> Document:
    """A `StreamResponse`, for a stream or a push."""
    ids = {"taskId": event.task, "contextId": event.context}
    if event.item and event.item.kind in ARTIFACTS:
        return {"artifactUpdate": {**ids, "lastChunk": True, "artifact": _artifact(event.item)}}
    return {"statusUpdate": {**ids, "status": _status(event)}}


def of_push(event: Event) -> bytes:
    return replies.encoded(of_event(event))


def of_answer(context: str, data: Document, accepted: Sequence[str]) -> Document:
    """A message that belongs to no task."""
    wants_text = TEXT in accepted and JSON not in accepted
    part = _text_part(replies.encoded(data).decode()) if wants_text else _data_part(data)
    return {"messageId": str(uuid.uuid4()), "contextId": context, "role": _AGENT, "parts": [part]}


def of_push_config(task: Task, push: PushConfig) -> Document:
    config = TaskPushNotificationConfig(
        id=push.name, task_id=task.id, url=push.url, token=push.token
    )
    if push.scheme:
        config.authentication.scheme = push.scheme
        config.authentication.credentials = push.credentials
    return MessageToDict(config)


def _status(event: Event) -> Document:
    at = Timestamp()
    at.FromMilliseconds(event.at_ms)
    status: Document = {"state": STATE_PREFIX + event.state.upper(), "timestamp": at.ToJsonString()}
    if event.item or event.note:
        note = Item(Kind.ANSWER, f"{event.task}-{event.at_ms}", event.note)
        status["message"] = _message(event, event.item or note)
    return status


def _message(event: Event, item: Item) -> Document:
    """The item as a message of the event's task."""
    ids = {"taskId": event.task, "contextId": event.context}
    if item.kind == Kind.REQUEST:
        return {**json.loads(item.text), **ids}
    return {"messageId": item.name, **ids, "role": _AGENT, "parts": [_text_part(item.text)]}


def _artifact(item: Item) -> Document:
    if item.kind == Kind.RECEIPT:
        name, part = "receipt", _data_part(json.loads(item.text))
    else:
        name, part = "reply", _text_part(item.text)
    return {"artifactId": item.name, "name": name, "parts": [part]}


def _text_part(text: str) -> Document:
    return {"text": text, "mediaType": TEXT}


def _data_part(data: Document) -> Document:
    return {"data": data, "mediaType": JSON}


def of_error(error: A2AError | MeshnodeError) -> Document:
    """A `google.rpc.Status`. An error with no A2A equivalent keeps its HTTP status and code."""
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
