"""Reads tasks, and their pushes: the events that wait to be posted to webhooks."""

from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from meshnode.features.tasks.tables import CONFIG_COLUMNS, COUNT_OPEN, REQUEST_BY_NAME, TASK_COLUMNS
from meshnode.features.tasks.values import Event, Item, PushConfig, Task
from meshnode.model import limits
from meshnode.record.sqlite.database import Queries


class TaskFilter(NamedTuple):
    """An empty agent, context or state matches any."""

    owner: str
    agent: str
    context: str
    state: str
    since_ms: int


class Push(NamedTuple):
    place: int
    """Its position in the queue of all pushes."""
    owner: str
    failures: int
    """How many attempts with this config have failed in a row."""
    config: PushConfig
    event: Event


class TaskQueries(Queries):
    async def task(self, id_: str) -> Task | None:
        """Returns the task without the texts of its items, which can take megabytes."""
        for row in await self._fetch(f"SELECT {TASK_COLUMNS} FROM tasks WHERE id = ?", (id_,)):
            return await self.with_items(Task(*row), with_text=False)
        return None

    async def task_with_request(self, task: Task, request: Item) -> tuple[Task | None, bool]:
        """Finds a request of this name between the same owner and agent.

        Returns its task, and whether its text is the same too.
        """
        sql = f"SELECT task, text = ? FROM {REQUEST_BY_NAME}"
        values = (request.text, request.name, task.owner, task.agent)
        for id_, is_same in await self._fetch(sql, values):
            return await self.task(id_), bool(is_same)
        return None, False

    async def with_items(self, task: Task, with_text: bool = True) -> Task:
        """Adds the items that the task had at its revision."""
        sql = f"""SELECT kind, name, {"text" if with_text else "''"}, mail, owed, number
                  FROM task_items WHERE task = ? AND number <= ? ORDER BY number"""
        rows = await self._fetch(sql, (task.id, task.revision))
        return replace(task, items=tuple(Item(*row) for row in rows))

    async def count_open(self, owner: str) -> int:
        return int((await self._fetch(COUNT_OPEN, (owner,)))[0][0])

    async def unfinished(self) -> list[Task]:
        """The tasks that are open or have mail to send, without their items."""
        sql = f"""SELECT {TASK_COLUMNS} FROM tasks WHERE id IN (
                      SELECT id FROM tasks WHERE is_open = 1
                      UNION SELECT task FROM task_items INDEXED BY task_items_owed
                      WHERE owed IS NOT NULL
                  ) ORDER BY updated_ms"""
        return [Task(*row) for row in await self._fetch(sql)]

    async def page(
        self, wanted: TaskFilter, after: tuple[int, str] | None, limit: int
    ) -> tuple[list[Task], int, bool]:
        """Returns a page of tasks, how many match in all, and whether more follow.

        The task that changed last comes first. `after` has the time and the id of the previous
        page's last task. A page is also limited in bytes.
        """
        where = """FROM tasks WHERE owner = ?1 AND ?2 IN ('', agent) AND ?3 IN ('', context)
                   AND ?4 IN ('', state) AND updated_ms >= ?5"""
        [(total,)] = await self._fetch(f"SELECT count(*) {where}", wanted)
        rows = await self._fetch(
            f"""SELECT {TASK_COLUMNS} {where} AND (updated_ms, id) < (?6, ?7)
                ORDER BY updated_ms DESC, id DESC LIMIT ?8""",
            (*wanted, *(after or (2**62, "")), limit + 1),
        )
        tasks = [Task(*row) for row in rows[:limit]]
        fitting = sum(size <= limits.PAGE_BYTES for size in accumulate(task.size for task in tasks))
        page = [await self.with_items(task) for task in tasks[: max(fitting, 1)]]
        return page, total, len(page) < len(rows)

    async def push_configs(self, task: str) -> list[PushConfig]:
        sql = f"SELECT {CONFIG_COLUMNS} FROM receivers WHERE task = ? ORDER BY name"
        return [PushConfig(*row) for row in await self._fetch(sql, (task,))]

    async def configs_with_pushes(self) -> list[int]:
        return [key for (key,) in await self._fetch("SELECT DISTINCT receiver FROM pushes")]

    async def destination(self, key: int) -> tuple[str, str] | None:
        """The owner and the URL of a push config, if it has pushes waiting."""
        sql = """SELECT owner, url FROM receivers JOIN tasks ON id = task
                 WHERE key = ? AND EXISTS (SELECT 1 FROM pushes WHERE receiver = key)"""
        return next(iter(await self._fetch(sql, (key,))), None)

    async def next_push(self, key: int) -> Push | None:
        sql = """SELECT place, owner, failures, r.name, url, token, scheme, credentials, api_key,
                     t.id, context, p.revision, p.state, p.note, at_ms, kind, i.name, text
                 FROM pushes p JOIN receivers r ON r.key = receiver JOIN tasks t ON t.id = r.task
                 LEFT JOIN task_items i ON i.task = t.id AND number = p.item
                 WHERE receiver = ? ORDER BY place LIMIT 1"""
        for row in await self._fetch(sql, (key,)):
            event = replace(Event(*row[9:15]), item=Item(*row[15:]) if row[15] else None)
            return Push(row[0], row[1], row[2], PushConfig(*row[3:9]), event)
        return None

    async def given_up(self, since_ms: int) -> list[tuple[str, str, str]]:
        """The owner, URL and cause for each config that has given up a push, latest first."""
        sql = """SELECT owner, url, cause FROM receivers JOIN tasks ON id = task
                 WHERE lost_ms >= ? ORDER BY lost_ms DESC LIMIT ?"""
        return await self._fetch(sql, (since_ms, limits.PAGE_ROWS))
