"""Reads of A2A tasks, of their mail's progress, and of their pushes."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from meshnode.features.mail.tables.inboxes import EXPIRED
from meshnode.features.tasks.tables.pushes import RECEIVER, Receiver
from meshnode.features.tasks.tables.tasks import BY_REQUEST, COUNT_OPEN, TASK, Event, Item, Task
from meshnode.model import limits
from meshnode.record.sqlite.database import Fetch


@dataclass(frozen=True, slots=True)
class Listing:
    owner: str
    limit: int
    agent: str = ""
    context: str = ""
    state: str = ""
    since_ms: int = 0
    after: tuple[int, str] | None = None
    """The time and the id of the last task of the page before."""


class Page(NamedTuple):
    tasks: list[Task]
    total: int
    has_more: bool


class Progress(NamedTuple):
    status: int
    """The highest ack, from any host."""
    expired: bool
    erased: bool


class Push(NamedTuple):
    place: int
    owner: str
    failures: int
    """Of its receiver, in a row."""
    receiver: Receiver
    event: Event


async def read_task(fetch: Fetch, id_: str) -> Task | None:
    """Without the texts of its items, which can take megabytes."""
    for row in await fetch(f"SELECT {TASK} FROM tasks WHERE id = ?", (id_,)):
        return await with_items(fetch, Task(*row), with_text=False)
    return None


async def task_of_request(fetch: Fetch, owner: str, agent: str, name: str) -> Task | None:
    rows = await fetch(BY_REQUEST, (name, owner, agent))
    return await read_task(fetch, rows[0][0]) if rows else None


async def count_open(fetch: Fetch, owner: str) -> int:
    return int((await fetch(COUNT_OPEN, (owner,)))[0][0])


async def unfinished(fetch: Fetch) -> list[Task]:
    """Those that are open or have mail to send, without their items."""
    sql = f"""SELECT {TASK} FROM tasks WHERE id IN (
                  SELECT id FROM tasks WHERE is_open = 1
                  UNION SELECT task FROM task_items INDEXED BY task_items_owed
                  WHERE owed IS NOT NULL
              ) ORDER BY updated_ms"""
    return [Task(*row) for row in await fetch(sql)]


async def read_page(fetch: Fetch, listing: Listing) -> Page:
    """The last changed first. A page also ends at a size in bytes."""
    where = """FROM tasks WHERE owner = ?1 AND ?2 IN ('', agent) AND ?3 IN ('', context)
               AND ?4 IN ('', state) AND updated_ms >= ?5"""
    asked = (listing.owner, listing.agent, listing.context, listing.state, listing.since_ms)
    [(total,)] = await fetch(f"SELECT count(*) {where}", asked)
    rows = await fetch(
        f"""SELECT {TASK} {where} AND (updated_ms, id) < (?6, ?7)
            ORDER BY updated_ms DESC, id DESC LIMIT ?8""",
        (*asked, *(listing.after or (2**62, "")), listing.limit + 1),
    )
    tasks = [Task(*row) for row in rows[: listing.limit]]
    fitting = sum(size <= limits.PAGE_BYTES for size in accumulate(task.size for task in tasks))
    page = [await with_items(fetch, task) for task in tasks[: max(fitting, 1)]]
    return Page(page, total, len(page) < len(rows))


async def with_items(fetch: Fetch, task: Task, with_text: bool = True) -> Task:
    """As they were when the task's row was read."""
    sql = f"""SELECT kind, name, {"text" if with_text else "''"}, mail, owed, number
              FROM task_items WHERE task = ? AND number <= ? ORDER BY number"""
    rows = await fetch(sql, (task.id, task.revision))
    return replace(task, items=tuple(Item(*row) for row in rows))


async def progress_of(fetch: Fetch, agent: str, mail: bytes) -> Progress:
    sql = f"""SELECT (SELECT coalesce(max(status), 0) FROM acks JOIN inboxes i ON i.id = inbox
                      WHERE acks.id = ?1 AND agent = ?2),
                  EXISTS (SELECT 1 FROM messages WHERE id = ?1 AND stage = {EXPIRED}),
                  EXISTS (SELECT 1 FROM erasures WHERE id = ?1)"""
    return Progress(*(await fetch(sql, (mail, agent)))[0])


async def receivers_of(fetch: Fetch, task: str) -> list[Receiver]:
    sql = f"SELECT {RECEIVER} FROM receivers WHERE task = ? ORDER BY name"
    return [Receiver(*row) for row in await fetch(sql, (task,))]


async def waiting_receivers(fetch: Fetch) -> list[int]:
    return [key for (key,) in await fetch("SELECT DISTINCT receiver FROM pushes")]


async def destination(fetch: Fetch, key: int) -> tuple[str, str] | None:
    """The owner and the URL of a receiver that has pushes waiting."""
    sql = """SELECT owner, url FROM receivers JOIN tasks ON id = task
             WHERE key = ? AND EXISTS (SELECT 1 FROM pushes WHERE receiver = key)"""
    return next(((owner, url) for owner, url in await fetch(sql, (key,))), None)


async def next_push(fetch: Fetch, key: int) -> Push | None:
    sql = """SELECT place, owner, failures, r.name, url, token, scheme, credentials, api_key,
                 t.id, context, p.revision, p.state, p.note, at_ms, kind, i.name, text
             FROM pushes p JOIN receivers r ON r.key = receiver JOIN tasks t ON t.id = r.task
             LEFT JOIN task_items i ON i.task = t.id AND number = p.item
             WHERE receiver = ? ORDER BY place LIMIT 1"""
    for row in await fetch(sql, (key,)):
        event = replace(Event(*row[9:15]), item=Item(*row[15:]) if row[15] else None)
        return Push(row[0], row[1], row[2], Receiver(*row[3:9]), event)
    return None


async def losses(fetch: Fetch, since_ms: int) -> list[tuple[str, str, str]]:
    """The owner, the URL and the cause of the latest receivers that pushes were given up for."""
    sql = """SELECT owner, url, cause FROM receivers JOIN tasks ON id = task
             WHERE lost_ms >= ? ORDER BY lost_ms DESC LIMIT ?"""
    return [(row[0], row[1], row[2]) for row in await fetch(sql, (since_ms, limits.PAGE_ROWS))]
