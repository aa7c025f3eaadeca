"""Getting, listing and cancelling tasks, and managing their push configs."""

import re
import uuid

from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTasksRequest,
    SendMessageConfiguration,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, MAX_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import (
    PushNotificationNotSupportedError,
    TaskNotCancelableError,
    TaskNotFoundError,
)

from meshnode.api import table
from meshnode.doors.a2a import parsing, rendering
from meshnode.doors.a2a.request import A2aRequest, answer
from meshnode.doors.calls import check_allowed
from meshnode.doors.http.replies import Reply
from meshnode.features.tasks.queries import TaskFilter
from meshnode.features.tasks.values import PushConfig
from meshnode.features.tasks.webhooks import Webhooks
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.mail import check_length

_PAGE_TOKEN = re.compile(r"([0-9]{1,15})_([0-9a-f-]{36})")


def history_length(
    asked: GetTaskRequest | ListTasksRequest | SendMessageConfiguration,
) -> int | None:
    if asked.history_length < 0:
        raise InvalidError("historyLength is negative. Give 0 or more, or leave it out for all.")
    return asked.history_length if asked.HasField("history_length") else None


async def get_task(call: A2aRequest) -> Reply:
    length = history_length(parsing.from_query(call.http, GetTaskRequest))
    return answer(rendering.of_task(await call.with_texts(await call.task()), length))


async def list_tasks(call: A2aRequest) -> Reply:
    asked = parsing.from_query(call.http, ListTasksRequest)
    length, size = history_length(asked), _page_size(asked)
    since_ms = -(-asked.status_timestamp_after.ToNanoseconds() // 1_000_000)
    state = _state_filter(call, asked)
    wanted = TaskFilter(call.owner, call.agent, asked.context_id, state, since_ms)
    after = _parse_page_token(asked.page_token)
    async with call.http.slot():
        page, total, has_more = await call.tasks.queries.page(wanted, after, size)
    tasks = [rendering.of_task(task, length, asked.include_artifacts) for task in page]
    token = f"{page[-1].updated_ms}_{page[-1].id}" if has_more else ""
    if asked.include_artifacts:
        tasks = [{"artifacts": [], **task} for task in tasks]
    return answer({"tasks": tasks, "nextPageToken": token, "pageSize": size, "totalSize": total})


async def cancel_task(call: A2aRequest) -> Reply:
    await parsing.from_body(call.http, CancelTaskRequest)
    task = await call.task()
    if task.agent:  # The agent is told by mail.
        check_allowed(call.http.identity, table.NOTIFY)
    is_canceled = await call.tasks.cancel(task)
    task = await call.task()
    if is_canceled:
        return answer(rendering.of_task(await call.with_texts(task)))
    raise TaskNotCancelableError(f"This task is {task.state} already. Get it to see its end.")


def _page_size(asked: ListTasksRequest) -> int:
    size = asked.page_size if asked.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    if not 1 <= size <= MAX_LIST_TASKS_PAGE_SIZE:
        raise InvalidError(f"pageSize is {size}. Give 1 to {MAX_LIST_TASKS_PAGE_SIZE}.")
    return size


def _state_filter(call: A2aRequest, asked: ListTasksRequest) -> str:
    """The state to list, or "" for all. Refuses an unknown one, which the SDK would ignore."""
    given = call.http.query().get("status", [""])[-1]
    if asked.status in TaskState.values() and asked.status:
        return str(TaskState.Name(asked.status)).removeprefix(rendering.STATE_PREFIX).lower()
    if given not in ("", "0", "TASK_STATE_UNSPECIFIED"):
        raise InvalidError(f"{excerpt(given)} is no status. Give one such as TASK_STATE_WORKING.")
    return ""


def _parse_page_token(token: str) -> tuple[int, str] | None:
    if match := _PAGE_TOKEN.fullmatch(token):
        return int(match[1]), match[2]
    if token:
        raise InvalidError("That is no pageToken. Give the nextPageToken of the page before.")
    return None


async def checked_push_config(call: A2aRequest, config: TaskPushNotificationConfig) -> PushConfig:
    """A config without an id gets one from its URL, so that repeating it makes no second config."""
    webhooks, auth = _require_webhooks(call), config.authentication
    parsing.check_required(config)
    check_length("push config's id", config.id, parsing.ID_CHARS)
    if "/" in config.id or config.id in (".", "..") or not config.id.isprintable():
        raise InvalidError("A push config's id must fit one segment of a path. Leave it out.")
    name = config.id or str(uuid.uuid5(uuid.NAMESPACE_URL, config.url))
    api_key = call.http.key.id
    push = PushConfig(name, config.url, config.token, auth.scheme, auth.credentials, api_key)
    await webhooks.check(push)
    call.http.check_key()  # it may have been revoked during the DNS lookup
    return push


async def create_push_config(call: A2aRequest) -> Reply:
    _require_webhooks(call)
    config = await parsing.from_body(call.http, TaskPushNotificationConfig)
    task = await call.task()
    push = await checked_push_config(call, config)
    await call.tasks.add_push_config(task, push)
    return answer(rendering.of_push_config(task, push))


async def get_push_config(call: A2aRequest) -> Reply:
    _require_webhooks(call)
    task = await call.task()
    for push in await call.tasks.queries.push_configs(task.id):
        if push.name == call.config_id:
            return answer(rendering.of_push_config(task, push))
    raise TaskNotFoundError(
        f"This task has no push config {excerpt(call.config_id)}. List its configs."
    )


async def list_push_configs(call: A2aRequest) -> Reply:
    _require_webhooks(call)
    asked = parsing.from_query(call.http, ListTaskPushNotificationConfigsRequest)
    if asked.page_size < 0:
        raise InvalidError("pageSize is negative. Give 1 or more, or leave it out for all.")
    task = await call.task()
    rest = [r for r in await call.tasks.queries.push_configs(task.id) if r.name > asked.page_token]
    page = rest[: asked.page_size or None]
    configs = [rendering.of_push_config(task, push) for push in page]
    token = page[-1].name if len(page) < len(rest) else ""
    return answer({"configs": configs, "nextPageToken": token})


async def delete_push_config(call: A2aRequest) -> Reply:
    _require_webhooks(call)
    await call.tasks.delete_push_config(await call.task(), call.config_id)
    return answer({})


def _require_webhooks(call: A2aRequest) -> Webhooks:
    if not (call.tasks.webhooks and call.tasks.webhooks.hosts):
        raise PushNotificationNotSupportedError(
            "This node sends no pushes. Stream or poll instead, or have its operator list the"
            " receiver in `push_hosts` under [a2a] in config.toml."
        )
    return call.tasks.webhooks
