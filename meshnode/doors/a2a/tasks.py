"""Getting, listing and cancelling tasks."""

import re
from contextlib import suppress

from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    SendMessageConfiguration,
    TaskState,
)
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, MAX_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import TaskNotCancelableError

from meshnode.doors.a2a import parsing, rendering
from meshnode.doors.a2a.visits import Visit, answer
from meshnode.doors.http.replies import Reply
from meshnode.features.tasks.queries import Listing
from meshnode.model.errors import InvalidError, StaleError, excerpt

_TOKEN = re.compile(r"([0-9]{1,15})_([0-9a-f-]{36})")
_STATE_NAMES = {state: name for name, state in rendering.STATES.items()}


def history_length(
    asked: GetTaskRequest | ListTasksRequest | SendMessageConfiguration,
) -> int | None:
    if asked.history_length < 0:
        raise InvalidError("historyLength is negative. Give 0 or more, or leave it out for all.")
    return asked.history_length if asked.HasField("history_length") else None


async def get_task(visit: Visit) -> Reply:
    length = history_length(parsing.from_query(visit.http, GetTaskRequest))
    return answer(rendering.of_task(await visit.with_texts(await visit.task()), length))


async def list_tasks(visit: Visit) -> Reply:
    asked = parsing.from_query(visit.http, ListTasksRequest)
    length, size = history_length(asked), _page_size(asked)
    since_ms = -(-asked.status_timestamp_after.ToNanoseconds() // 1_000_000)
    filters = (visit.agent, asked.context_id, _state(visit, asked), since_ms)
    listing = Listing(visit.owner, size, *filters, _after(asked.page_token))
    async with visit.http.slot():
        page = await visit.services.task_book.page(listing)
    tasks = [rendering.of_task(task, length, asked.include_artifacts) for task in page.tasks]
    token = f"{page.tasks[-1].updated_ms}_{page.tasks[-1].id}" if page.has_more else ""
    if asked.include_artifacts:
        tasks = [{"artifacts": [], **task} for task in tasks]
    return answer(
        {"tasks": tasks, "nextPageToken": token, "pageSize": size, "totalSize": page.total}
    )


async def cancel_task(visit: Visit) -> Reply:
    await parsing.from_body(visit.http, CancelTaskRequest)
    services = visit.services
    while (task := await visit.task()).is_open:
        with suppress(StaleError):
            await (services.task_mail if task.agent else services.task_memories).cancel(task)
            return answer(rendering.of_task(await visit.with_texts(await visit.task())))
    raise TaskNotCancelableError(f"This task is {task.state} already. Get it to see its end.")


def _page_size(asked: ListTasksRequest) -> int:
    size = asked.page_size if asked.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    if not 1 <= size <= MAX_LIST_TASKS_PAGE_SIZE:
        raise InvalidError(f"pageSize is {size}. Give 1 to {MAX_LIST_TASKS_PAGE_SIZE}.")
    return size


def _state(visit: Visit, asked: ListTasksRequest) -> str:
    """The SDK passes over a name that it does not know, which would list every task."""
    given = visit.http.query().get("status", [""])[-1]
    if asked.status in TaskState.values() and asked.status:
        return _STATE_NAMES.get(asked.status, TaskState.Name(asked.status))
    if given not in ("", "0", "TASK_STATE_UNSPECIFIED"):
        raise InvalidError(f"{excerpt(given)} is no status. Give one such as TASK_STATE_WORKING.")
    return ""


def _after(token: str) -> tuple[int, str] | None:
    if match := _TOKEN.fullmatch(token):
        return int(match[1]), match[2]
    if token:
        raise InvalidError("That is no pageToken. Give the nextPageToken of the page before.")
    return None
