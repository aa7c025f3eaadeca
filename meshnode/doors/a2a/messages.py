"""Sending a message: to one of the node's memory skills, to an agent, or to an open task."""

import json
import uuid
from functools import partial
from typing import Annotated, Any, NamedTuple

from a2a.types import Message, Part, SendMessageRequest
from a2a.utils.errors import ContentTypeNotSupportedError
from pydantic import Field

from meshnode.api import table
from meshnode.client import memory_requests, memory_results, requests
from meshnode.doors import schemas
from meshnode.doors.a2a import parsing, rendering, streams, tasks
from meshnode.doors.a2a.request import A2aRequest, answer
from meshnode.doors.calls import check_allowed
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.rest import inputs, memories
from meshnode.features.tasks.service import TaskMessage
from meshnode.features.tasks.values import Item, Kind
from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt
from meshnode.runtime.context import Document
from meshnode.wire.v1.api_pb2 import Notify
from meshnode.wire.v1.memory_pb2 import StoreMemories

READS, WRITES = ("recall", "query"), ("remember", "share")
"""The node's skills. Each takes the fields of the REST route that does the same."""


class _Accepted(NamedTuple):
    """What is kept of a request while it waits, so that its body can be freed."""

    task: str
    history_length: int | None
    blocks: bool


async def send_message(call: A2aRequest) -> Reply:
    if not isinstance(accepted := await _accept(call), _Accepted):
        return answer(accepted)
    task = await (
        streams.wait_until_settled(call, accepted.task)
        if accepted.blocks
        else call.task(accepted.task)
    )
    return answer({"task": rendering.of_task(await call.with_texts(task), accepted.history_length)})


async def stream_message(call: A2aRequest) -> None:
    if isinstance(accepted := await _accept(call), _Accepted):
        await streams.stream_task(call, accepted.task, accepted.history_length)
    else:
        await streams.stream_single_event(call.http, accepted)


async def _accept(call: A2aRequest) -> _Accepted | Document:
    """Stores the message in a task, or returns the answer of a skill that only reads."""
    request = await parsing.from_body(call.http, SendMessageRequest)
    message, options = parsing.check_send(request), request.configuration
    length = tasks.history_length(options)
    if call.agent or message.task_id:
        check_allowed(call.http.identity, table.NOTIFY)
        sent = await _task_message(call, request, parsing.to_json(message))
        id_ = await call.tasks.send(sent, partial(_to_mail, message))
    else:
        skill, fields = _choose_skill(message)
        if skill in READS:
            found = await _read_memories(call.http, skill, fields)
            context = message.context_id or str(uuid.uuid4())
            return {"message": rendering.of_answer(context, found, options.accepted_output_modes)}
        check_allowed(call.http.identity, table.STORE_MEMORIES)
        # The memory's text is not copied into the task, whose history gets only the skill's name.
        parts = [{"data": {"skill": skill}}]
        stored = {"messageId": message.message_id, "role": "ROLE_USER", "parts": parts}
        sent = await _task_message(call, request, stored)
        id_ = await call.tasks.write_memory(sent, _to_memory(message, fields), skill == "share")
    call.http.release_body()
    return _Accepted(id_, length, not options.return_immediately)


async def _task_message(
    call: A2aRequest, request: SendMessageRequest, stored: Document
) -> TaskMessage:
    """`stored` is the message as the task's history will show it."""
    message, options, push = request.message, request.configuration, None
    if options.HasField("task_push_notification_config"):
        push = await tasks.checked_push_config(call, options.task_push_notification_config)
    kept = {name: value for name, value in stored.items() if name not in ("taskId", "contextId")}
    text = json.dumps(kept, ensure_ascii=False, sort_keys=True)
    item = Item(Kind.REQUEST, message.message_id, text)
    return TaskMessage(call.owner, call.agent, message.task_id, message.context_id, item, push)


class _MailOptions(schemas.Input):
    """The options for mail that an A2A message can give in its metadata."""

    title: str | None = None
    priority: inputs.Priority | None = None
    interrupt_policy: str | None = None
    ttl_secs: Annotated[float, Field(gt=0, le=limits.TTL_S)] | None = None


def _to_mail(message: Message, agent: str) -> Notify:
    options = schemas.from_body(_MailOptions, parsing.to_json(message.metadata))
    request = requests.notify(
        agent,
        "\n\n".join(map(_text_of, message.parts)),
        interrupt_policy=options.interrupt_policy or "wake",
        context_refs=[part.url for part in message.parts if part.url],
        requires_reply=True,
        **options.for_sdk("interrupt_policy"),
    )
    return request.notify


def _text_of(part: Part) -> str:
    if part.HasField("data"):
        return json.dumps(parsing.to_json(part.data), ensure_ascii=False)
    return part.text or part.url


class _Query(inputs.Filters):
    q: str | None = None
    limit: inputs.Rows = 20
    after: inputs.Cursor | None = None
    created_by: inputs.AgentId | None = None


def _choose_skill(message: Message) -> tuple[str, dict[str, Any]]:
    """Returns the skill and its fields. Text parts are the default for `content` or `q`."""
    if any(part.HasField("url") for part in message.parts):
        raise ContentTypeNotSupportedError(
            "The node's skills fetch no files. Send the text itself, in a text or a data part."
        )
    text = "\n\n".join(part.text for part in message.parts if part.HasField("text"))
    data = [parsing.to_json(part.data) for part in message.parts if part.HasField("data")]
    if not data:
        return "recall", {"context": text}
    skill = data[0].get("skill") if isinstance(data[0], dict) else None
    if len(data) > 1 or skill not in (*READS, *WRITES):
        said = f"There is no skill {excerpt(skill)}. " if isinstance(skill, str) else ""
        raise InvalidError(
            f'{said if len(data) == 1 else ""}Send one data part, such as {{"skill": "recall",'
            ' "context": "deploys"}. The skills are remember, recall, query and share.'
        )
    fields = {name: value for name, value in data[0].items() if value is not None}
    if text:
        fields.setdefault("content" if skill in WRITES else "q", text)
    return skill, fields


def _to_memory(message: Message, fields: dict[str, Any]) -> StoreMemories:
    keyed = {"dedupe_key": f"a2a:{message.message_id}", **fields}
    body = schemas.from_body(inputs.NewMemory, keyed)
    return memory_requests.store([memories.to_proto(body)], *inputs.waiting(body)).store_memories


async def _read_memories(http: HttpRequest, skill: str, fields: dict[str, Any]) -> Document:
    if skill == "recall":
        asked = schemas.from_body(inputs.Recall, fields)
        if asked.context is None and asked.q is None:
            raise InvalidError("Say what to recall, in the field context or q, or in a text part.")
        text = asked.context or asked.q or ""
        request = memory_requests.find(text, True, **asked.for_sdk("context", "q"))
        return memory_results.matches(await http.call(request)).to_dict()
    query = schemas.from_body(_Query, {"q": fields.get("context"), **fields})
    if query.q:
        request = memory_requests.find(query.q, False, **query.for_sdk("q", "after"))
        return memory_results.matches(await http.call(request)).to_dict()
    request = memory_requests.page(**query.for_sdk("q"))
    return memory_results.memories(await http.call(request)).to_dict()
