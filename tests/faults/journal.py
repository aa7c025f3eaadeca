"""All that the clients were told. It is kept outside the nodes, where no fault reaches it."""

import hashlib
import zlib
from dataclasses import dataclass, field

from meshnode import Receipt


def payload_of(key):
    """Any reader can tell from a message's key what its text must be. One in 50 spans pages."""
    size = 6000 if zlib.crc32(key.encode()) % 50 == 0 else 100
    return f"<{key}>{hashlib.shake_128(key.encode()).hexdigest(size)}"


@dataclass
class Write:
    key: str
    node: str
    to: str
    receipt: Receipt | None = None
    stored: bool = False
    """Its node has said so, at some attempt."""
    unknown_outcomes: int = 0

    @property
    def met_quorum(self):
        return bool(self.receipt and self.receipt.quorum_met)


@dataclass
class Journal:
    """Everything is by dedupe key. Threads only add to it."""

    writes: dict[str, Write] = field(default_factory=dict)
    shown: set[str] = field(default_factory=set)
    acks_tried: set[str] = field(default_factory=set)
    acked: dict[str, str] = field(default_factory=dict)
    """The node that confirmed each ack."""
    garbled: set[str] = field(default_factory=set)
    """Shown with another text than was sent."""
    unread_again: set[str] = field(default_factory=set)
    """Shown as unread after its ack was confirmed."""

    def on_shown(self, message):
        key = message.dedupe_key
        self.shown.add(key)
        if key not in self.writes or message.payload != payload_of(key):
            self.garbled.add(key)
        if key in self.acked and not message.read:
            self.unread_again.add(key)

    def unknown_outcomes(self, node=None):
        writes = list(self.writes.values())
        return sum(write.unknown_outcomes for write in writes if node in (None, write.node))

    def figures(self):
        writes = self.writes.values()
        receipts = [write.receipt for write in writes if write.receipt]
        return {
            "writes": len(writes),
            "reported stored": sum(write.stored for write in writes),
            "met quorum": sum(write.met_quorum for write in writes),
            "unknown outcomes": self.unknown_outcomes(),
            "retries that were known as repeats": sum(each.duplicate for each in receipts),
            "acked": len(self.acked),
        }
