"""One A2A request: its HTTP request, what its path names, and the tasks that it can see."""

from dataclasses import dataclass

from a2a.utils.constants import A2A_JSON_MEDIA_TYPE

from meshnode.doors.http import http_limits, replies
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.features.tasks.service import TaskService
from meshnode.features.tasks.values import Task
from meshnode.runtime.context import Document


@dataclass(frozen=True, slots=True)
class A2aRequest:
    http: HttpRequest
    tasks: TaskService
    agent: str
    """The agent in the URL. If it is empty, the request sees all of its caller's tasks."""
    task_id: str
    config_id: str

    @property
    def owner(self) -> str:
        return self.http.agent()

    async def task(self, id_: str | None = None) -> Task:
        """Returns a task without its texts: by default, the one in the path."""
        return await self.tasks.get(self.owner, self.agent, id_ or self.task_id)

    async def with_texts(self, task: Task) -> Task:
        await self.take_slot_if_large(task.size)
        return await self.tasks.queries.with_items(task)

    async def take_slot_if_large(self, size: int) -> None:
        """A caller has few slots for large answers, so call `http.release_slot` before any wait."""
        if size > http_limits.SMALL_BYTES:
            async with self.http.slot():
                pass


def answer(document: Document) -> Reply:
    """A 200 reply. A large body's last byte is sent separately, so that the request keeps its
    slot for large answers until the client has read the rest.
    """
    body = replies.encoded(document)
    parts = [body[:-1], body[-1:]] if len(body) > http_limits.SMALL_BYTES else [body]
    return Reply(200, parts, (), A2A_JSON_MEDIA_TYPE)
