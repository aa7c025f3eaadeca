"""A task's push configs."""

import uuid
from contextlib import suppress

from a2a.types import ListTaskPushNotificationConfigsRequest, TaskPushNotificationConfig
from a2a.utils.errors import PushNotificationNotSupportedError, TaskNotFoundError

from meshnode.doors.a2a import parsing, rendering
from meshnode.doors.a2a.visits import Visit, answer
from meshnode.doors.http.replies import Reply
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.features.tasks.tables.tasks import Step
from meshnode.features.tasks.webhook_client import WebhookClient
from meshnode.model.errors import InvalidError, StaleError, excerpt
from meshnode.model.mail import check_length


async def checked(visit: Visit, config: TaskPushNotificationConfig) -> Receiver:
    """Without an id it is named after its URL, since a client sends it with each message."""
    posting, proof = _posting(visit), config.authentication
    parsing.check_required(config)
    check_length("push config's id", config.id, parsing.ID_CHARS)
    if "/" in config.id or config.id in (".", "..") or not config.id.isprintable():
        raise InvalidError("A push config's id must fit one segment of a path. Leave it out.")
    name = config.id or str(uuid.uuid5(uuid.NAMESPACE_URL, config.url))
    api_key = visit.http.key.id
    receiver = Receiver(name, config.url, config.token, proof.scheme, proof.credentials, api_key)
    await posting.check(receiver)
    visit.http.check_key()  # a slow look-up must not outlast a revocation
    return receiver


async def create_push_config(visit: Visit) -> Reply:
    _posting(visit)
    config = await parsing.from_body(visit.http, TaskPushNotificationConfig)
    await visit.task()
    receiver = await checked(visit, config)
    while True:
        task = await visit.task()
        with suppress(StaleError):
            await visit.services.task_book.advance(task, Step(receiver=receiver))
            return answer(rendering.of_receiver(task, receiver))


async def get_push_config(visit: Visit) -> Reply:
    _posting(visit)
    task = await visit.task()
    for receiver in await visit.services.task_book.receivers(task):
        if receiver.name == visit.config_id:
            return answer(rendering.of_receiver(task, receiver))
    raise TaskNotFoundError(
        f"This task has no push config {excerpt(visit.config_id)}. List its configs."
    )


async def list_push_configs(visit: Visit) -> Reply:
    _posting(visit)
    asked = parsing.from_query(visit.http, ListTaskPushNotificationConfigsRequest)
    if asked.page_size < 0:
        raise InvalidError("pageSize is negative. Give 1 or more, or leave it out for all.")
    task = await visit.task()
    rest = [r for r in await visit.services.task_book.receivers(task) if r.name > asked.page_token]
    page = rest[: asked.page_size or None]
    return answer(
        {
            "configs": [rendering.of_receiver(task, receiver) for receiver in page],
            "nextPageToken": page[-1].name if len(page) < len(rest) else "",
        }
    )


async def delete_push_config(visit: Visit) -> Reply:
    _posting(visit)
    await visit.services.task_book.drop_receiver(await visit.task(), visit.config_id)
    return answer({})


def _posting(visit: Visit) -> WebhookClient:
    if visit.posting is None:
        raise PushNotificationNotSupportedError(
            "This node sends no pushes. Stream or poll instead, or have its operator list the"
            " receiver in `push_hosts` under [a2a] in config.toml."
        )
    return visit.posting
