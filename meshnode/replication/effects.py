"""What the core asks its caller to do, and the results that the caller brings back."""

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
"""In an ack: the entry is not held, but does not count for a quorum without its body."""


class Outcome(NamedTuple):
    """How a write that is stored here fared with its quorum."""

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
    """The core never calls this: it hands the write back in `Settled`."""
    needed: int = 1
    timeout_s: float = 2.0
    hosts: Collection[NodeKey] = ()
    """Nodes that should have it at once."""


@dataclass(frozen=True, slots=True)
class Applied:
    """What the store made of a batch, once committed."""

    head: Head
    """Of the whole log."""
    chained: bool
    """False if the batch does not continue, or agree with, the stored chain. Nothing changed."""
    admitted: Sequence[Span] = ()
    refused: Sequence[Span] = ()
    servable: Batch | None = None
    """Its new entries, without the bodies that are held."""
    missing: Sequence[tuple[int, str]] = ()
    """Position and namespace of new entries that came without their body."""
    damaged: bool = False
    """The stored chain awaits repair, so a failure to chain says nothing of the peer."""


class Missing(NamedTuple):
    """An entry that lacks its body. `cursor` orders these, and means nothing to the core."""

    cursor: tuple[str, int]
    log: LogName
    position: int


class Effect:
    """Something that the caller must do. Where a `Replica` method is named, it takes the result."""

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
    """Deliver what was sent, then end the stream."""

    link: LinkId
    reason: str


@dataclass(frozen=True, slots=True)
class PieceConfirmed(Effect):
    link: LinkId


@dataclass(frozen=True, slots=True)
class StoreBatch(Effect):
    """Answer with `on_stored` or `on_store_failed`, in the order asked."""

    batch: Batch
    source: LinkId | None
    """None for this node's own writes."""
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class StoreBodies(Effect):
    """Answer with `on_bodies_stored`."""

    link: LinkId
    peer: NodeKey
    bodies: Sequence[Body]


@dataclass(frozen=True, slots=True)
class StoreFork(Effect):
    fork: Fork


@dataclass(frozen=True, slots=True)
class RepairEntries(Effect):
    """A peer's copy of entries that are damaged here. Answered like a ReplaceBranch."""

    batch: Batch


@dataclass(frozen=True, slots=True)
class ReissueEntries(Effect):
    """This node's own entries, from another branch of a fork. Answered like a ReplaceBranch."""

    batch: Batch


@dataclass(frozen=True, slots=True)
class ReplaceBranch(Effect):
    """The start of the branch that a cut names. Answer with `on_branch_stored`."""

    batch: Batch


@dataclass(frozen=True, slots=True)
class ReadBatch(Effect):
    """Answer with `on_batch_read`."""

    link: LinkId
    peer: NodeKey
    log: LogName
    after: int
    replay: bool = False


@dataclass(frozen=True, slots=True)
class ReadBodies(Effect):
    """Answer with `on_bodies_read`."""

    link: LinkId
    peer: NodeKey
    wanted: Sequence[Body]


@dataclass(frozen=True, slots=True)
class FindMissing(Effect):
    """Answer with `on_missing_found`: a page of what the peer would let this node read."""

    link: LinkId
    peer: NodeKey
    access: Scope
    after: tuple[str, int]


@dataclass(frozen=True, slots=True)
class Settled(Effect):
    writes: Sequence[Write]
    outcome: Outcome | MeshnodeError


@dataclass(frozen=True, slots=True)
class StatusHeard(Notice):
    node: NodeKey


@dataclass(frozen=True, slots=True)
class BacklogHeard(Notice):
    """A link's `opening`, `awaited` or `unanswered_follows` has changed by the peer's word."""

    peer: NodeKey


@dataclass(frozen=True, slots=True)
class LookUpMessage(Effect):
    """Answer with `on_looked`: what this node knows of the message."""

    query: TraceQuery


@dataclass(frozen=True, slots=True)
class SightingReceived(Notice):
    node: NodeKey
    sighting: Sighting


@dataclass(frozen=True, slots=True)
class KeyUsedTwice(Notice):
    """Two live processes use this node's key."""

    node: NodeKey
