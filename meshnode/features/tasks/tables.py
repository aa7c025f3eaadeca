"""Writes tasks, and queues their pushes (posts to webhooks) in the same transaction."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import NamedTuple

from meshnode.features.tasks.values import (
    ARTIFACTS,
    Event,
    ExhaustedError,
    Item,
    Kind,
    PushConfig,
    Task,
    Update,
)
from meshnode.model.errors import ConflictError, StaleError
from meshnode.record.kinds import Tables
from meshnode.record.sqlite.database import in_lists
from meshnode.record.sqlite.version import delete_returning
from meshnode.record.trusted_clock import stamp

OPEN_TASKS = 1000  # of one owner
PUSH_CONFIGS = 8  # of one task
ERASE_STEP_TASKS = 64

TASK_COLUMNS = "id, owner, agent, context, memory, quorum, state, note, updated_ms, revision, size"
CONFIG_COLUMNS = "name, url, token, scheme, credentials, api_key"
COUNT_OPEN = "SELECT count(*) FROM tasks WHERE owner = ? AND is_open"
REQUEST_BY_NAME = f"""task_items INDEXED BY task_items_by_name CROSS JOIN tasks ON id = task
                      WHERE kind = '{Kind.REQUEST}' AND name = ? AND owner = ? AND agent = ?"""


class Updated(NamedTuple):
    events: list[Event]
    config_keys: list[int]
    """The push configs that may have new pushes waiting."""


class TaskTables(Tables):
    timestamps = (("tasks", "updated_ms", "is_open IN (0, 1)"), ("receivers", "lost_ms", "TRUE"))

    def update(self, task: Task, update: Update) -> Updated:
        """Creates the task if its revision is 0. Refuses if it has changed since it was read."""
        db, events = self._db, []
        self._check(task, update)
        for item in update.items:
            task = self._add(task, item)
            if item.kind in ARTIFACTS:
                events.append(Event(task.id, task.context, task.revision, item=task.items[-1]))
        if update.state:
            at_ms = max(stamp(db, self._tx.now_ms), task.updated_ms)
            task = replace(task, state=update.state, note=update.note, updated_ms=at_ms)
            task = replace(task, revision=task.revision + 1)
            events.append(task.status)
        row = [*(getattr(task, name) for name in TASK_COLUMNS.split(", ")), task.is_open]
        marks = ", ".join("?" * len(row))
        db.execute(f"REPLACE INTO tasks ({TASK_COLUMNS}, is_open) VALUES ({marks})", row)
        keys = [key for (key,) in db.execute("SELECT key FROM receivers WHERE task = ?", [task.id])]
        self._queue_pushes(keys, events)
        if update.push_config and (key := self._put_config(task.id, update.push_config)):
            artifacts = [Event(task.id, task.context, 0, item=i) for i in task.of_kind(*ARTIFACTS)]
            self._queue_pushes([key], [*artifacts, task.status])
            keys.append(key)
        return Updated(events, keys)

    def note_sent(self, task: str, number: int) -> None:
        sql = "UPDATE task_items SET owed = NULL WHERE task = ? AND number = ?"
        self._db.execute(sql, (task, number))

    def delete_config(self, task: str, name: str) -> None:
        rows = "receivers WHERE task = ? AND name = ?"
        keys = delete_returning(self._db, "key", rows, (task, name))
        self._db.executemany("DELETE FROM pushes WHERE receiver = ?", zip(keys))

    def note_delivered(self, key: int, place: int) -> None:
        self._db.execute("DELETE FROM pushes WHERE place = ?", (place,))
        self._db.execute("UPDATE receivers SET failures = 0 WHERE key = ?", (key,))

    def note_failed(self, key: int) -> None:
        self._db.execute("UPDATE receivers SET failures = failures + 1 WHERE key = ?", (key,))

    def note_given_up(self, key: int, place: int, cause: str, now_ms: int) -> None:
        self._db.execute("DELETE FROM pushes WHERE place = ?", (place,))
        sql = "UPDATE receivers SET lost_ms = ?, cause = ? WHERE key = ?"
        self._db.execute(sql, (now_ms, cause, key))

    def erase_due(self, before_ms: int) -> int:
        """One step of retention. A task stays while it has mail to send or pushes to deliver."""
        sql = f"""SELECT id FROM tasks INDEXED BY tasks_by_age WHERE is_open = 0 AND updated_ms <= ?
            AND NOT EXISTS (SELECT 1 FROM task_items WHERE task = tasks.id AND owed IS NOT NULL)
            AND NOT EXISTS (SELECT 1 FROM receivers r JOIN pushes ON receiver = r.key
                            WHERE r.task = tasks.id)
            LIMIT {ERASE_STEP_TASKS}"""
        due = [id_ for (id_,) in self._db.execute(sql, (before_ms,))]
        for marks, chunk in in_lists(due):
            for table, column in (("tasks", "id"), ("task_items", "task"), ("receivers", "task")):
                self._db.execute(f"DELETE FROM {table} WHERE {column} IN ({marks})", chunk)
        return len(due)

    def _check(self, task: Task, update: Update) -> None:
        db = self._db
        found = db.execute("SELECT revision FROM tasks WHERE id = ?", (task.id,)).fetchone()
        if (found[0] if found else 0) != task.revision:
            raise StaleError("The task has changed meanwhile. Try again.")
        for name in (item.name for item in update.items if item.kind == Kind.REQUEST):
            sql = f"SELECT 1 FROM {REQUEST_BY_NAME}"
            if db.execute(sql, (name, task.owner, task.agent)).fetchone():
                raise StaleError("The same message has been taken meanwhile. Try again.")
        # A memory task has no agent. Its limit is checked earlier, before the memory is written.
        if task.agent and not found:
            check_open_tasks(task.owner, db.execute(COUNT_OPEN, (task.owner,)).fetchone()[0])
        if config := update.push_config:
            sql = "SELECT count(*) FROM receivers WHERE task = ? AND name != ?"
            if db.execute(sql, (task.id, config.name)).fetchone()[0] >= PUSH_CONFIGS:
                raise ConflictError(
                    f"This task has {PUSH_CONFIGS} push configs, which is the limit. Delete one."
                )

    def _add(self, task: Task, item: Item) -> Task:
        item = replace(item, number=task.revision + 1)
        row = (task.id, item.number, item.kind, item.name, item.mail, item.unsent, item.text)
        self._db.execute("INSERT INTO task_items VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        size = task.size + len(item.text.encode())
        return replace(task, items=(*task.items, item), revision=item.number, size=size)

    def _put_config(self, task: str, config: PushConfig) -> int | None:
        """Returns the new row's key, or None if the same config exists and has given up no push."""
        db, where = self._db, "WHERE task = ? AND name = ? AND lost_ms IS NULL"
        found = db.execute(f"SELECT {CONFIG_COLUMNS} FROM receivers {where}", (task, config.name))
        if (row := found.fetchone()) and PushConfig(*row) == config:
            sql = f"UPDATE receivers SET api_key = ? {where}"
            db.execute(sql, (config.api_key, task, config.name))
            return None
        self.delete_config(task, config.name)
        sql = f"INSERT INTO receivers (task, {CONFIG_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        return db.execute(sql, (task, *astuple(config))).lastrowid

    def _queue_pushes(self, config_keys: Sequence[int], events: Sequence[Event]) -> None:
        """A push refers to its item by number, so that the text is not stored twice."""
        rows = [
            (key, e.revision, e.state, e.note, e.at_ms, e.item and e.item.number)
            for key in config_keys
            for e in events
        ]
        self._db.executemany("INSERT INTO pushes VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)


def check_open_tasks(owner: str, count: int) -> None:
    if count >= OPEN_TASKS:
        raise ExhaustedError(
            f"{owner} has {OPEN_TASKS:,} open tasks on this node. Nothing was stored. List them,"
            " and cancel those that it no longer needs."
        )
