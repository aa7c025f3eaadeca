"""The effects that the replication core asks its caller to perform, and their results.

An entry is admitted if it is visible, and held if it is stored but hidden because a rule refuses
it. A fork is two different signed chains, called branches, for one log.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NewType

from meshnode.model.errors import MeshnodeError
from meshnode.model.names import LogName, NodeKey
from meshnode.replication.chain import Batch, Fork
from meshnode.trust.scope import Scope
from meshnode.trust.terms import Head
from meshnode.wire.v1.link_pb2 import Body, Frame, Sighting, Span, TraceQuery
from meshnode.wire.v1.log_pb2 import Header

LinkId = NewType("LinkId", int)

NO_BODY = "its body did not come with it"
"""An ack's reason for an entry that was stored without its body. That ack counts for no quorum."""


class Outcome(NamedTuple):
    """How many nodes confirmed a locally stored write, and the reason if it missed its quorum."""

    acks: int
    needed: int
    reason: str = ""
    refusals: Mapping[NodeKey, str] = {}

    @property
    def met(self) -> bool:
        return self.acks >= self.needed


@dataclass(slots=True)
class Write:
    """An entry for this node's log."""

    header: Header
    body: bytes
    done: Callable[[Outcome | MeshnodeError], None]
    """Gets the outcome. The core does not call it, but returns the write in a `Settled` effect."""
    needed: int = 1
    timeout_s: float = 2.0
    hosts: Collection[NodeKey] = ()
    """Nodes that are sent the entry without delay, such as its recipient's hosts."""


@dataclass(frozen=True, slots=True)
class Applied:
    """The result of committing a batch to the store."""

    head: Head
    """The head of the whole log, which may lie past the batch."""
    chained: bool
    """False if the batch does not continue or match the stored chain. Nothing was stored then."""
    admitted: Sequence[Span] = ()
    refused: Sequence[Span] = ()
    servable: Batch | None = None
    """The batch's new entries for passing on to peers, without the bodies of held entries."""
    missing: Sequence[tuple[int, str]] = ()
    """Position and namespace of new entries that came without their body."""
    damaged: bool = False
    """Whether the stored chain awaits repair. If so, a mismatch is no evidence against the peer."""


class Missing(NamedTuple):
    """An entry that lacks its body. `cursor` is the store's opaque place in the list of these."""

    cursor: tuple[str, int]
    log: LogName
    position: int


class Effect:
    """Something that the caller must do.

    "Answer with `on_x`" means that the caller then passes the result to the method `Replica.on_x`.
    """

    __slots__ = ()


class Notice(Effect):
    """An event that the caller passes on to the rest of the node. It has no result."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Send(Effect):
    link: LinkId
    frame: Frame


@dataclass(frozen=True, slots=True)
class Close(Effect):
    """Deliver the frames that are already queued, then end the stream."""

    link: LinkId
    reason: str


@dataclass(frozen=True, slots=True)
class PieceConfirmed(Effect):
    """The peer has received the oldest unconfirmed piece of a large frame."""

    link: LinkId


@dataclass(frozen=True, slots=True)
class StoreBatch(Effect):
    """Commit a batch. Answer with `on_stored` or `on_store_failed`, oldest `StoreBatch` first."""

    batch: Batch
    source: LinkId | None
    """The link that brought the batch, or None for this node's own writes."""
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class StoreBodies(Effect):
    """Store bodies that a peer has sent. Answer with `on_bodies_stored`."""

    link: LinkId
    peer: NodeKey
    bodies: Sequence[Body]


@dataclass(frozen=True, slots=True)
class StoreFork(Effect):
    fork: Fork


@dataclass(frozen=True, slots=True)
class RepairEntries(Effect):
    """Replace damaged entries with a peer's copy. Answer with `on_branch_stored`."""

    batch: Batch


@dataclass(frozen=True, slots=True)
class ReissueEntries(Effect):
    """Copy this node's entries from a peer's branch of a forked log into its current log.

    Only if that fails, answer with `on_branch_stored`.
    """

    batch: Batch


@dataclass(frozen=True, slots=True)
class ReplaceBranch(Effect):
    """Replace a forked log's stored branch with the batch's. Answer with `on_branch_stored`."""

    batch: Batch


@dataclass(frozen=True, slots=True)
class ReadBatch(Effect):
    """Read a log's next batch for a peer. Answer with `on_batch_read`."""

    link: LinkId
    peer: NodeKey
    log: LogName
    after: int
    replay: bool = False


@dataclass(frozen=True, slots=True)
class ReadBodies(Effect):
    """Read the bodies that a peer has asked for. Answer with `on_bodies_read`."""

    link: LinkId
    peer: NodeKey
    wanted: Sequence[Body]


@dataclass(frozen=True, slots=True)
class FindMissing(Effect):
    """List missing bodies that `access` lets this node read. Answer with `on_missing_found`."""

    link: LinkId
    peer: NodeKey
    access: Scope
    after: tuple[str, int]


@dataclass(frozen=True, slots=True)
class Settled(Effect):
    """These writes have their final outcome. The caller passes it to each one's `done`."""

    writes: Sequence[Write]
    outcome: Outcome | MeshnodeError


@dataclass(frozen=True, slots=True)
class StatusHeard(Notice):
    """Gossip has brought a newer status of the peer `node`."""

    node: NodeKey


@dataclass(frozen=True, slots=True)
class BacklogHeard(Notice):
    """The peer has said how far its logs reach, which tells this node how much it must catch up."""

    peer: NodeKey


@dataclass(frozen=True, slots=True)
class LookUpMessage(Effect):
    """Find what this node knows of a traced message. Answer with `Tracing.on_looked_up`."""

    query: TraceQuery


@dataclass(frozen=True, slots=True)
class SightingReceived(Notice):
    """A node has answered this node's trace query with what it knows of the message."""

    node: NodeKey
    sighting: Sighting


@dataclass(frozen=True, slots=True)
class KeyUsedTwice(Notice):
    """Two running processes use the key `node`, which is this node's own or a peer's."""

    node: NodeKey
