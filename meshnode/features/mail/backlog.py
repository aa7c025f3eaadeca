"""What a catch-up is waiting for. It is stored, so that it outlasts a link and a restart."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from meshnode.model.names import LogName, NodeKey

Claims = Mapping[NodeKey, Mapping[LogName, int]]
"""For each peer, the log positions that it has reported, and that this node lacked at the time."""


def highest(claims: Iterable[Mapping[LogName, int]]) -> dict[LogName, int]:
    found: dict[LogName, int] = {}
    for positions in claims:
        for log, position in positions.items():
            found[log] = max(position, found.get(log, 0))
    return found


@dataclass(frozen=True)
class Backlog:
    claims: Claims = field(default_factory=dict)
    is_unanswered: bool = False
    """Whether there may be logs that no peer has reported yet."""
    acks_are_likely: bool = False
    """Whether some entries are from another host of a local agent, or from a node new here."""
    stalled_s: float = 0.0
    """The running time since the last progress, while the missing entries were within reach."""
    absent_s: float = 0.0
    """The time during which they were out of reach: their peers were away, or the disk was full."""

    @cached_property
    def goals(self) -> dict[LogName, int]:
        """For each log, the position that the catch-up has to reach."""
        return highest(self.claims.values())

    def to_bytes(self) -> bytes:
        claims = {
            peer.hex(): {log.hex(): position for log, position in positions.items()}
            for peer, positions in self.claims.items()
        }
        fields = [claims, self.is_unanswered, self.acks_are_likely, self.stalled_s, self.absent_s]
        return json.dumps(fields).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Backlog":
        """A damaged value gives an empty backlog that waits for the peers to report again."""
        try:
            claims, is_unanswered, acks_are_likely, stalled_s, absent_s = json.loads(stored)
            decoded = {
                NodeKey(bytes.fromhex(peer)): {
                    LogName(bytes.fromhex(log)): int(position) for log, position in logs.items()
                }
                for peer, logs in claims.items()
            }
            times = float(stalled_s), float(absent_s)
            return cls(decoded, bool(is_unanswered), bool(acks_are_likely), *times)
        except (ValueError, TypeError, AttributeError):
            return cls(is_unanswered=True)
