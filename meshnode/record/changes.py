"""What one commit changed. The rest of the node learns of it only after the sync."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from meshnode.model.names import LogName
from meshnode.replication.chain import Fork
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.wire.v1.log_pb2 import Header

T = TypeVar("T")


@dataclass(slots=True)
class Changes:
    failure: str | None = None
    """Why the commit failed. Then nothing else is set."""
    wrote: bool = False
    parts: dict[type, Any] = field(default_factory=dict)
    """What changed in each feature: an object of a class of its own, keyed by that class."""
    policy: Policy | None = None
    local: LocalTrust | None = None
    forks: list[Fork] = field(default_factory=list)
    reissues: list[tuple[Header, bytes]] = field(default_factory=list)
    """Headers and bodies that this node must append to its log again, as one batch."""
    bodies_wanted: bool = False
    """An admitted entry lacks its body, so peers should be asked for the body."""
    bodies_gained: bool = False
    """Peers may fetch more bodies: a missing one arrived, or a refused entry became admitted."""
    erased: bool = False
    """This commit has erased some text."""
    text_to_erase: bool = False
    """Erased text may still be in the write-ahead log, until `Ledger.erase` has run."""
    suspects: list[tuple[LogName, int]] = field(default_factory=list)
    """Entries that this commit could not read, by log and position. A later job inspects them."""
    damage_changed: bool = False
    damaged_logs: dict[LogName, int] | None = None
    """If damage changed: each log that needs a peer's headers, and the position to replay from."""
    clocks: list[int] = field(default_factory=list)
    """The timestamp (`Header.clock`) of the last admitted entry of each batch."""

    def get(self, part: type[T]) -> T | None:
        """A feature's part, or None if nothing changed there."""
        return self.parts.get(part)

    def of(self, part: type[T]) -> T:
        """A feature's part, created if need be. The part's subscribers run after the commit."""
        found: T = self.parts.get(part) or self.parts.setdefault(part, part())
        return found


class Cache:
    """What a feature keeps in memory for the event loop, for as long as the store is open."""

    def follow(self, changes: Changes) -> None:
        """Called after each commit, before any subscriber."""
