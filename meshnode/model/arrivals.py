"""What the store tells the rest of the node about inboxes."""

from typing import NamedTuple

from meshnode.model.names import LogName


class Arrival(NamedTuple):
    """An unread message has become readable for an agent of this node. It holds no content."""

    recipient: str
    number: int
    message_id: bytes
    sender: str
    digest: bytes
    policy: int
    log: LogName
    position: int
    depth: int = 0


class InboxCounts(NamedTuple):
    high_watermark: int = 0
    unread: int = 0
    kept: int = 0
    """Messages that a catch-up keeps back. They do not count as unread."""
