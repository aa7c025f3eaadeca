"""The JSON answers about memories and interests."""

from typing import Literal

from typing_extensions import TypedDict

from meshnode.api.fields import Time


class Namespace(TypedDict):
    namespace: str
    count: int


class Namespaces(TypedDict):
    namespaces: list[Namespace]
    has_more: bool


class Interest(TypedDict):
    """A subject that an agent follows. The agent gets a message about each memory that matches."""

    id: str
    agent_id: str
    text: str
    namespace: str
    tags: list[str]
    threshold: float | None
    created_at: Time


class Interests(TypedDict):
    interests: list[Interest]
    count: int


class RemovedInterest(Interest):
    removed: Literal[True]
