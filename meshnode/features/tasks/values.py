"""A task, its items, its events and its push configs, as plain values."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

from meshnode.model.errors import ConflictError, MeshnodeError, NotFoundError


class State(StrEnum):
    SUBMITTED = auto()
    WORKING = auto()
    INPUT_REQUIRED = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELED = auto()


class Kind(StrEnum):
    """The kinds of `Item`.

    A task's owner sends a REQUEST or a CANCEL. The agent replies with an ANSWER, or with a QUESTION
    if it needs a reply itself. A RECEIPT is the result of writing a memory.
    """

    REQUEST = auto()
    QUESTION = auto()
    ANSWER = auto()
    RECEIPT = auto()
    CANCEL = auto()


ARTIFACTS = (Kind.ANSWER, Kind.RECEIPT)


class UnknownTaskError(NotFoundError):
    """A class of its own, because A2A has a separate error code for an unknown task."""


class TaskClosedError(ConflictError):
    """The task takes no further message."""


class ExhaustedError(MeshnodeError):
    code = "exhausted"


@dataclass(frozen=True, slots=True)
class Item:
    """One message or artifact of a task."""

    kind: str
    name: str
    """The id that A2A gives the message or the artifact."""
    text: str = ""
    """JSON for a request or a receipt. It never holds any text of a memory."""
    mail: bytes = b""
    """The id of the mail that carries it."""
    unsent: bytes | None = None
    """The encoded `Notify` that sends that mail, until the mail is in the log."""
    number: int = 0


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    owner: str
    agent: str
    """The agent that it was sent to. Empty if the task writes a memory."""
    context: str
    memory: bytes = b""
    quorum: int = 0
    state: str = ""
    note: str = ""
    """Why it is in that state."""
    updated_ms: int = 0
    revision: int = 0
    """Rises with each item and each change of state. It is 0 until the task is stored."""
    size: int = 0
    """The bytes of text in its items."""
    items: tuple[Item, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.state in (State.SUBMITTED, State.WORKING, State.INPUT_REQUIRED)

    def of_kind(self, *kinds: str) -> list[Item]:
        return [item for item in self.items if item.kind in kinds]

    @property
    def mail_ids(self) -> list[str]:
        """The ids of the mail that has carried the owner's messages, in hex."""
        return [item.mail.hex() for item in self.of_kind(Kind.REQUEST)]

    @property
    def question(self) -> Item | None:
        return self.of_kind(Kind.QUESTION)[-1] if self.state == State.INPUT_REQUIRED else None

    @property
    def status(self) -> "Event":
        status = (self.state, self.note, self.updated_ms, self.question)
        return Event(self.id, self.context, self.revision, *status)


@dataclass(frozen=True, slots=True)
class Event:
    """A task's new artifact, if `item` is one. Otherwise its new state, and any open question."""

    task: str
    context: str
    revision: int
    state: str = ""
    note: str = ""
    at_ms: int = 0
    item: Item | None = None


@dataclass(frozen=True, slots=True)
class PushConfig:
    """A webhook that gets a task's events. The store's table of these is `receivers`."""

    name: str
    url: str = field(repr=False)
    token: str = field(repr=False)
    scheme: str
    credentials: str = field(repr=False)
    api_key: str = field(compare=False)
    """The id of the API key that last set this config. Pushes end when that key is revoked."""


@dataclass(frozen=True, slots=True)
class Update:
    """One change to a task. The note is set only together with a state."""

    items: Sequence[Item] = ()
    state: str | None = None
    note: str = ""
    push_config: PushConfig | None = None


Apply = Callable[[Task, Update], Awaitable[None]]
"""Commits an update. It raises StaleError if the task has changed since it was read."""
