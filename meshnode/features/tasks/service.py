"""A2A tasks. A task either sends mail to an agent and collects the reply, or writes a memory.

Tasks are local to the node that took them: they are in no log, and do not replicate.
"""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from meshnode.features.agents.service import AgentService
from meshnode.features.mail.service import MailService
from meshnode.features.memory.service import MemoryService
from meshnode.features.tasks import values
from meshnode.features.tasks.keyed_loops import KeyedLoops
from meshnode.features.tasks.mail_tasks import MailTasks
from meshnode.features.tasks.memory_tasks import MemoryTasks
from meshnode.features.tasks.queries import TaskQueries
from meshnode.features.tasks.tables import TaskTables, Updated
from meshnode.features.tasks.values import Event, Item, PushConfig, Task, Update
from meshnode.model.errors import (
    ConflictError,
    InvalidError,
    MeshnodeError,
    NotFoundError,
    StaleError,
    excerpt,
)
from meshnode.record.sqlite.reserve import Need
from meshnode.record.store import resolving
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.wire.v1.api_pb2 import Notify
from meshnode.wire.v1.memory_pb2 import StoreMemories

if TYPE_CHECKING:
    from meshnode.features.tasks.webhooks import Webhooks


class TaskMessage(NamedTuple):
    """A message from a task's owner. It starts a new task unless it has a `task_id`."""

    owner: str
    agent: str
    task_id: str
    context: str
    item: Item
    push_config: PushConfig | None

    def new_task(self) -> Task:
        return Task(str(uuid.uuid4()), self.owner, self.agent, self.context or str(uuid.uuid4()))


class TaskService(Service):
    def __init__(
        self, context: NodeContext, agents: AgentService, mail: MailService, memory: MemoryService
    ) -> None:
        self._context = context
        self._agents = agents
        self._arrivals = mail.arrivals
        self.queries = context.store.queries(TaskQueries)
        self._loops = KeyedLoops()
        self._mail_tasks = MailTasks(context, mail, self._loops, self._update)
        self._memory_tasks = MemoryTasks(context, memory, self._loops, self._update)
        self._subscribers: dict[str, set[asyncio.Queue[Event]]] = {}
        self.webhooks: Webhooks | None = None

    @asynccontextmanager
    async def running(
        self, push_hosts: Sequence[str], render: Callable[[Event], bytes]
    ) -> AsyncIterator[None]:
        """Resumes the stored tasks and pushes. A node enters this only if A2A is enabled."""
        from meshnode.features.tasks.webhooks import Webhooks  # httpx2 is slow to import

        self.webhooks = Webhooks(self._context, self._agents, self._loops, push_hosts, render)
        self._arrivals.should_delay = self._mail_tasks.may_be_reply
        async with self._loops.running():
            self.webhooks.start_delivery(await self.queries.configs_with_pushes())
            for task in await self.queries.unfinished():
                self._loops.start_or_signal(self._runner_of(task).run, task.id)
            yield

    async def alerts(self, caller: str) -> list[str]:
        return await self.webhooks.alerts() if self.webhooks else []

    async def get(self, owner: str, agent: str, id_: str) -> Task:
        """Returns a task without its texts. If `agent` is given, the task must be for it."""
        task = await self.queries.task(id_)
        if task is None or task.owner != owner or agent not in ("", task.agent):
            raise values.UnknownTaskError(
                f"{owner} has no task {excerpt(id_)} at this URL. A task is kept by the node that"
                " took it, until retention erases it. GET /tasks lists them."
            )
        return task

    def agent_type(self, agent: str) -> str:
        """Raises if the agent has no unrevoked key on any node, and so cannot take tasks."""
        directory = self._agents.directory
        if found := next((r for r in directory.registrations(agent) if not r.revoked), None):
            return found.agent_type
        nearest = [each for each in directory.nearest(agent[:128]) if each != agent]
        hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "/api/v1/agents lists them."
        raise NotFoundError(
            f"No agent {excerpt(agent)} with a key in force is known on this node. {hint}"
        )

    async def send(self, message: TaskMessage, mail_to: Callable[[str], Notify]) -> str:
        """Adds the message to a task, unless an earlier attempt has. Returns the task's id."""
        while True:
            task = message.new_task()
            if message.task_id:
                task = await self.get(message.owner, message.agent, message.task_id)
            if message.context not in ("", task.context):
                raise InvalidError(
                    f"Task {task.id} has another contextId. Leave that out, or give the task's own."
                )
            if earlier := await self._earlier_attempt(task, message):
                return earlier.id
            if not task.revision:
                self.agent_type(task.agent)
            elif not (task.is_open and task.agent):
                why = "only waits for its quorum" if task.is_open else f"is {task.state}"
                raise values.TaskClosedError(
                    f"Task {task.id} {why}, and takes no further message. To go on in its"
                    " conversation, send its contextId without a taskId."
                )
            with suppress(StaleError):
                call = mail_to(task.agent)
                await self._mail_tasks.send(task, message.item, call, message.push_config)
                return task.id

    async def write_memory(self, message: TaskMessage, call: StoreMemories, share: bool) -> str:
        """Returns the task's id. With `share`, the task stays open until the quorum is met."""
        new = message.new_task()
        task = await self._earlier_attempt(new, message) or new
        await self._memory_tasks.write(task, message.item, call, share, message.push_config)
        # A concurrent attempt with the same message may have stored its task first.
        stored, _ = await self.queries.task_with_request(new, message.item)
        return (stored or new).id

    async def cancel(self, task: Task) -> bool:
        """Returns False if the task has ended already."""
        while task.is_open:
            with suppress(StaleError):
                await self._runner_of(task).cancel(task)
                return True
            task = await self.get(task.owner, task.agent, task.id)
        return False

    async def add_push_config(self, task: Task, config: PushConfig) -> None:
        while True:
            with suppress(StaleError):
                return await self._update(task, Update(push_config=config))
            task = await self.get(task.owner, task.agent, task.id)

    async def delete_push_config(self, task: Task, name: str) -> None:
        await self._context.store.run(
            lambda ledger: ledger.tables(TaskTables).delete_config(task.id, name), Need.CLEANUP
        )

    @contextmanager
    def subscribe(self, id_: str) -> Iterator["asyncio.Queue[Event]"]:
        """To miss no event, read the task inside the block and skip events up to its revision.

        The limit on a task's items bounds the queue.
        """
        queue: asyncio.Queue[Event] = asyncio.Queue()
        self._subscribers.setdefault(id_, set()).add(queue)
        try:
            yield queue
        finally:
            self._subscribers[id_].remove(queue)
            if not self._subscribers[id_]:
                del self._subscribers[id_]

    async def _earlier_attempt(self, task: Task, message: TaskMessage) -> Task | None:
        """Returns the task that has this message. Raises if the messageId was used for another."""
        earlier, is_same = await self.queries.task_with_request(task, message.item)
        if earlier and not (
            is_same
            and message.task_id in ("", earlier.id)
            and message.context in ("", earlier.context)
        ):
            raise ConflictError(
                f"This messageId names another message, in task {earlier.id}. Nothing was done. To"
                " retry, send the same message; for a new one, use a new id."
            )
        return earlier

    async def _update(self, task: Task, update: Update) -> None:
        """Every change to a task goes through here. Raises StaleError if `task` is out of date."""
        future: asyncio.Future[Updated] = asyncio.get_running_loop().create_future()

        def done(result: Updated | MeshnodeError) -> None:
            # Unlike code after the await, this runs in commit order, even if the caller has gone.
            if isinstance(result, Updated):
                for queue in self._subscribers.get(task.id, ()):
                    for event in result.events:
                        queue.put_nowait(event)
                self._loops.start_or_signal(self._runner_of(task).run, task.id)
                if self.webhooks:
                    self.webhooks.start_delivery(result.config_keys)
            resolving(future)(result)

        self._context.store.submit(lambda it: it.tables(TaskTables).update(task, update), done)
        await future

    def _runner_of(self, task: Task) -> MailTasks | MemoryTasks:
        return self._mail_tasks if task.agent else self._memory_tasks
