"""What one commit changed. The rest of the node learns of it only after the sync."""

from dataclasses import dataclass, field

from meshnode.model.mail import Arrival, InboxCounts
from meshnode.model.memories import MemoryChange
from meshnode.model.names import LogName, NodeKey
from meshnode.replication.chain import Fork
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.wire.v1.log_pb2 import Header


@dataclass(frozen=True, slots=True)
class Registration:
    """An agent's record in force on one node."""

    node: NodeKey
    generation: int
    public_key: bytes
    agent_type: str
    revoked: bool
    namespaces: tuple[str, ...] = ()


@dataclass(slots=True)
class Changes:
    failure: str | None = None
    """Why the commit failed. Then nothing else is set."""
    wrote: bool = False
    arrivals: list[Arrival] = field(default_factory=list)
    kept: list[Arrival] = field(default_factory=list)
    """Mail that has come but is kept back by a catch-up. If it stays unread, it arrives later."""
    withdrawn: list[tuple[str, bytes]] = field(default_factory=list)
    """Recipient and id of messages for this node's agents that ceased to be unread.

    Apply these before `arrivals`, which are all unread at the end of the commit.
    """
    restaged: list[bytes] = field(default_factory=list)
    """Ids of messages, in any inbox, that were shown or acked on any host, or have expired."""
    inboxes: dict[str, InboxCounts] = field(default_factory=dict)
    agents: dict[str, dict[NodeKey, Registration]] = field(default_factory=dict)
    memories: list[MemoryChange] = field(default_factory=list)
    expired_memories: list[bytes] = field(default_factory=list)
    """Ids of those whose text retention has erased."""
    policy: Policy | None = None
    local: LocalTrust | None = None
    forks: list[Fork] = field(default_factory=list)
    reissues: list[tuple[Header, bytes]] = field(default_factory=list)
    """To append again, as one batch: own entries that a fork holds, or deletes that a cut holds."""
    bodies_wanted: bool = False
    bodies_gained: bool = False
    """A stored entry has got its body, or has ceased to be held."""
    erased: bool = False
    text_to_erase: bool = False
    """Text that should be gone may still be in the files, until `Ledger.erase` has run."""
    damage_changed: bool = False
    damaged_logs: dict[LogName, int] | None = None
    """If damage changed: each log that needs a peer's headers, and the position to replay from."""
    clocks: list[int] = field(default_factory=list)
    """The last clock of each batch."""
    expiry_ms: int | None = None
    """The earliest expiry among the messages added."""
