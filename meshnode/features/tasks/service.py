"""The A2A tasks of this node's agents: every change to one, and who hears of it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from meshnode.features.tasks import queries as task_reads
from meshnode.features.tasks.queries import Listing, Page
from meshnode.features.tasks.tables import pushes, tasks
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.features.tasks.tables.tasks import Event, Step, Stepped, Task
from meshnode.model.concurrency import call_each
from meshnode.model.errors import MeshnodeError
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.reserve import Need
from meshnode.record.store import resolving
from meshnode.runtime.context import NodeContext


class TaskService:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._fetch = context.store.fetch
        self._listeners: dict[str, set[asyncio.Queue[Event]]] = {}
        self.watchers: list[Callable[[Task], None]] = []
        """Told after each change, of the task as it was before."""
        self.push_watchers: list[Callable[[Sequence[int]], None]] = []
        """Told after each change to receivers, of those that may have new pushes."""

    async def get(self, owner: str, id_: str) -> Task | None:
        """Without its texts. Another's task is as unknown as one that never was."""
        task = await task_reads.read_task(self._fetch, id_)
        return task if task and task.owner == owner else None

    async def of_request(self, owner: str, agent: str, name: str) -> Task | None:
        """The task that has taken the message with this id, without its texts."""
        return await task_reads.task_of_request(self._fetch, owner, agent, name)

    async def with_texts(self, task: Task) -> Task:
        return await task_reads.with_items(self._fetch, task)

    async def page(self, listing: Listing) -> Page:
        return await task_reads.read_page(self._fetch, listing)

    async def check_room(self, owner: str) -> None:
        if await task_reads.count_open(self._fetch, owner) >= tasks.OPEN_TASKS:
            raise tasks.too_many(owner)

    async def advance(self, task: Task, step: Step) -> None:
        """Raises StaleError if the task has changed since it was read."""
        future: asyncio.Future[Stepped] = asyncio.get_running_loop().create_future()

        def job(ledger: Ledger) -> Stepped:
            return tasks.advance(ledger.db, task, step, ledger.now_ms)

        def done(result: Stepped | MeshnodeError) -> None:
            # Here and not after the await: in the commits' order, and even if the caller has gone.
            if isinstance(result, Stepped):
                self._announce(task, result)
            resolving(future)(result)

        self._context.store.submit(job, done)
        await future

    @contextmanager
    def listening(self, id_: str) -> Iterator["asyncio.Queue[Event]"]:
        """Read the task inside the block, and pass over the events up to its revision.

        The limit on a task's items bounds the queue.
        """
        queue: asyncio.Queue[Event] = asyncio.Queue()
        self._listeners.setdefault(id_, set()).add(queue)
        try:
            yield queue
        finally:
            self._listeners[id_].remove(queue)
            if not self._listeners[id_]:
                del self._listeners[id_]

    async def receivers(self, task: Task) -> list[Receiver]:
        return await task_reads.receivers_of(self._fetch, task.id)

    async def drop_receiver(self, task: Task, name: str) -> None:
        await self._context.store.run(
            lambda ledger: pushes.drop_receiver(ledger.db, task.id, name), Need.CLEANUP
        )
        call_each(self.push_watchers, ())

    def _announce(self, task: Task, stepped: Stepped) -> None:
        for queue in self._listeners.get(task.id, ()):
            for event in stepped.events:
                queue.put_nowait(event)
        call_each(self.watchers, task)
        if stepped.receivers:
            call_each(self.push_watchers, stepped.receivers)
