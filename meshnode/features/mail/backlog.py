"""What a catch-up is waiting for. It is stored, so that it outlasts a link and a restart."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from meshnode.model.names import LogName, NodeKey

Claims = Mapping[NodeKey, Mapping[LogName, int]]
"""For each peer, the positions that it has said exist and that this node lacked then."""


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
    """There may be logs that no peer has told of yet."""
    acks_are_likely: bool = False
    """Some of it is from a host of this node's agents, or from a node that was unknown here."""
    stalled_s: float = 0.0
    """How long this node has run since the last progress, while the rest could be had."""
    absent_s: float = 0.0
    """How long it could not: likely acks were only with absent peers, or the disk was full."""

    @cached_property
    def goals(self) -> dict[LogName, int]:
        """The last position of each log that is backlog."""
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
        """If the note is damaged, the peers have to say again what they have."""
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
