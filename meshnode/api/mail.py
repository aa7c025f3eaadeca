"""The JSON answers about mail and turns."""

from typing import Any

from typing_extensions import TypedDict


class Acked(TypedDict):
    """`count` is the number of messages whose status rose."""

    count: int
    status: str
    unread_count: int


ThreadList = dict[str, Any]
MessageTrace = dict[str, Any]
AgentStatus = dict[str, Any]
Attention = dict[str, Any]
Paused = dict[str, Any]
