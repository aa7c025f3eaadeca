"""One request to the node or to one of its mesh's agents, and the tasks that it can see."""

from dataclasses import dataclass

from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.errors import TaskNotFoundError

from meshnode.doors.http import http_limits, replies
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.features.agents.kinds import Registration
from meshnode.features.services import Services
from meshnode.features.tasks.tables.tasks import Task
from meshnode.features.tasks.webhook_client import WebhookClient
from meshnode.model.errors import NotFoundError, excerpt
from meshnode.runtime.context import Document


@dataclass(frozen=True, slots=True)
class Visit:
    http: HttpRequest
    services: Services
    posting: WebhookClient | None
    """None if pushes may go nowhere."""
    agent: str
    """Whose URL was called. Empty for the node's, which sees all of its owner's tasks."""
    task_id: str
    config_id: str

    @property
    def owner(self) -> str:
        return self.http.agent()

    async def task(self, id_: str | None = None) -> Task:
        """By default, the one in the path. Its items have no texts."""
        id_ = id_ or self.task_id
        task = await self.services.task_book.get(self.owner, id_)
        if task is None or self.agent not in ("", task.agent):
            raise TaskNotFoundError(
                f"{self.owner} has no task {excerpt(id_)} at this URL. A task is kept by the node"
                " that took it, until retention erases it. GET /tasks lists them."
            )
        return task

    async def with_texts(self, task: Task) -> Task:
        await self.make_room(task.size)
        return await self.services.task_book.with_texts(task)

    async def make_room(self, size: int) -> None:
        """For a large answer, takes one of the caller's turns. End it before any wait."""
        if size > http_limits.SMALL_BYTES:
            async with self.http.slot():
                pass

    def registration(self) -> Registration:
        directory = self.services.agents.directory
        if found := next((r for r in directory.registrations(self.agent) if not r.revoked), None):
            return found
        nearest = [each for each in directory.nearest(self.agent[:128]) if each != self.agent]
        hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "/api/v1/agents lists them."
        raise NotFoundError(
            f"No agent {excerpt(self.agent)} with a key in force is known on this node. {hint}"
        )


def answer(document: Document) -> Reply:
    """The last byte of a large one waits until the client has taken the rest, and so its turn."""
    body = replies.encoded(document)
    parts = [body[:-1], body[-1:]] if len(body) > http_limits.SMALL_BYTES else [body]
    return Reply(200, parts, (), A2A_JSON_MEDIA_TYPE)
