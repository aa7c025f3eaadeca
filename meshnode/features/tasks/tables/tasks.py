"""A2A tasks as the writer changes them. A change and its pushes are one transaction."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace

from meshnode.features.tasks.tables import pushes
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.model.errors import ConflictError, MeshnodeError, StaleError
from meshnode.record.sqlite.database import in_lists
from meshnode.record.trusted_clock import stamp

SUBMITTED, WORKING, INPUT_REQUIRED = "submitted", "working", "input_required"
COMPLETED, FAILED, CANCELED = "completed", "failed", "canceled"
OPEN = (SUBMITTED, WORKING, INPUT_REQUIRED)

REQUEST, QUESTION, ANSWER, RECEIPT, CANCEL = "request", "question", "answer", "receipt", "cancel"
"""The kinds of item: the owner's message, two kinds of reply, a memory's receipt, a notice."""
MESSAGES, ARTIFACTS = (REQUEST, QUESTION), (ANSWER, RECEIPT)

OPEN_TASKS = 1000  # of one owner
STEP_TASKS = 64

TASK = "id, owner, agent, context, memory, quorum, state, note, updated_ms, revision, size"
COUNT_OPEN = "SELECT count(*) FROM tasks WHERE owner = ? AND is_open"
BY_REQUEST = f"""SELECT task FROM task_items INDEXED BY task_items_by_name
                 CROSS JOIN tasks ON id = task
                 WHERE kind = '{REQUEST}' AND name = ? AND owner = ? AND agent = ?"""


class ExhaustedError(MeshnodeError):
    code = "exhausted"


@dataclass(frozen=True, slots=True)
class Item:
    kind: str
    name: str
    """The id of the message or the artifact."""
    text: str = ""
    """JSON for a request or a receipt. Never any text of a memory."""
    mail: bytes = b""
    """The id of the mail that carries it."""
    owed: bytes | None = None
    """The call that sends that mail, until the mail is in the log."""
    number: int = 0


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    owner: str
    agent: str
    """Whom it was sent to. Empty for the write of a memory."""
    context: str
    memory: bytes = b""
    quorum: int = 0
    state: str = ""
    note: str = ""
    """Why it is in that state."""
    updated_ms: int = 0
    revision: int = 0
    """Counts its items and its changes of status together."""
    size: int = 0
    items: tuple[Item, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    def of_kind(self, *kinds: str) -> list[Item]:
        return [item for item in self.items if item.kind in kinds]

    @property
    def question(self) -> Item | None:
        return self.of_kind(QUESTION)[-1] if self.state == INPUT_REQUIRED else None


@dataclass(frozen=True, slots=True)
class Event:
    """A new artifact, if the item is one. Otherwise a new status, perhaps with its question."""

    task: str
    context: str
    revision: int
    state: str = ""
    note: str = ""
    at_ms: int = 0
    item: Item | None = None


@dataclass(frozen=True, slots=True)
class Step:
    """What to do to a task. The note goes with the state."""

    items: Sequence[Item] = ()
    state: str | None = None
    note: str = ""
    receiver: Receiver | None = None


@dataclass(frozen=True, slots=True)
class Stepped:
    events: list[Event]
    receivers: list[int]
    """The keys of those that may have new pushes."""


def too_many(owner: str) -> ExhaustedError:
    return ExhaustedError(
        f"{owner} has {OPEN_TASKS:,} open tasks on this node. Nothing was stored. List them, and"
        " cancel those that it no longer needs."
    )


def advance(db: sqlite3.Connection, task: Task, step: Step, now_ms: int) -> Stepped:
    """Creates the task if its revision is 0. Refuses if it is no longer as the caller read it."""
    _check(db, task, step)
    events = []
    for item in step.items:
        task = _add(db, task, item)
        if item.kind in ARTIFACTS:
            events.append(Event(task.id, task.context, task.revision, item=task.items[-1]))
    if step.state:
        at_ms, revision = max(stamp(db, now_ms), task.updated_ms), task.revision + 1
        task = replace(task, state=step.state, note=step.note, updated_ms=at_ms, revision=revision)
        events.append(_status(task))
    row = [getattr(task, name) for name in TASK.split(", ")]
    sql = f"REPLACE INTO tasks ({TASK}, is_open) VALUES ({', '.join('?' * (len(row) + 1))})"
    db.execute(sql, (*row, task.is_open))
    receivers = pushes.keys_of(db, task.id)
    _queue(db, receivers, events)
    if step.receiver and (key := pushes.put_receiver(db, task.id, step.receiver)):
        artifacts = [Event(task.id, task.context, 0, item=i) for i in task.of_kind(*ARTIFACTS)]
        _queue(db, [key], [*artifacts, _status(task)])
        receivers.append(key)
    return Stepped(events, receivers)


def note_sent(db: sqlite3.Connection, task: str, number: int) -> None:
    db.execute("UPDATE task_items SET owed = NULL WHERE task = ? AND number = ?", (task, number))


def erase_finished(db: sqlite3.Connection, before_ms: int) -> int:
    """One step. A task stays while it has mail to send or pushes to deliver."""
    sql = f"""SELECT id FROM tasks INDEXED BY tasks_by_age WHERE is_open = 0 AND updated_ms <= ?
              AND NOT EXISTS (SELECT 1 FROM task_items WHERE task = tasks.id AND owed IS NOT NULL)
              AND NOT EXISTS (SELECT 1 FROM receivers r JOIN pushes ON receiver = r.key
                              WHERE r.task = tasks.id)
              LIMIT {STEP_TASKS}"""
    due = [id_ for (id_,) in db.execute(sql, (before_ms,))]
    for marks, chunk in in_lists(due):
        for table, column in (("tasks", "id"), ("task_items", "task"), ("receivers", "task")):
            db.execute(f"DELETE FROM {table} WHERE {column} IN ({marks})", chunk)
    return len(due)


def _check(db: sqlite3.Connection, task: Task, step: Step) -> None:
    found = db.execute("SELECT revision FROM tasks WHERE id = ?", (task.id,)).fetchone()
    if (found[0] if found else 0) != task.revision:
        raise StaleError("The task has changed meanwhile. Try again.")
    for item in step.items:
        named = (item.name, task.owner, task.agent)
        if item.kind == REQUEST and db.execute(BY_REQUEST, named).fetchone():
            raise StaleError("The same message has been taken meanwhile. Try again.")
    # A memory is written before its task, so that one's room was checked before the write.
    is_new_mail = not found and task.agent
    if is_new_mail and db.execute(COUNT_OPEN, (task.owner,)).fetchone()[0] >= OPEN_TASKS:
        raise too_many(task.owner)
    if step.receiver and not pushes.has_room(db, task.id, step.receiver):
        raise ConflictError(
            f"This task has {pushes.RECEIVERS} push configs, which is the limit. Delete one."
        )


def _add(db: sqlite3.Connection, task: Task, item: Item) -> Task:
    item = replace(item, number=task.revision + 1)
    row = (task.id, item.number, item.kind, item.name, item.mail, item.owed, item.text)
    db.execute("INSERT INTO task_items VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    size = task.size + len(item.text.encode())
    return replace(task, items=(*task.items, item), revision=item.number, size=size)


def _status(task: Task) -> Event:
    said = (task.state, task.note, task.updated_ms, task.question)
    return Event(task.id, task.context, task.revision, *said)


def _queue(db: sqlite3.Connection, receivers: Sequence[int], events: Sequence[Event]) -> None:
    """A push refers to its item, so that it holds no second copy of the text."""
    rows = [
        (key, e.revision, e.state, e.note, e.at_ms, e.item and e.item.number)
        for key in receivers
        for e in events
    ]
    db.executemany("INSERT INTO pushes VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
