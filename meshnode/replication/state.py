"""The state that this package's modules share. Times are seconds on a monotonic clock."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.replication.chain import Fork, genesis
from meshnode.replication.effects import Effect, LinkId, Notice, ReadBatch, ReadBodies, Send
from meshnode.trust.keys import SigningKey
from meshnode.trust.policy import Policy
from meshnode.trust.terms import Head, Role, Term
from meshnode.wire.v1.link_pb2 import Frame

NEVER = math.inf

LOGS_PER_ORIGIN = 100_000
"""Each run of a node that writes anything adds a log. Past this number, new logs are refused."""

UNCONGESTED_S = 0.1
REPLY_DELAY_S = 300.0
"""How long a slow link may be busy with other frames before it begins to answer a request."""

FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 30.0


class SweepProgress(NamedTuple):
    """How far a scan for missing bodies had come when it was paused for another link's scan."""

    cursor: tuple[str, int] = ("", 0)
    incomplete: bool = False
    refused: int = 0


@dataclass(eq=False, slots=True)
class Link:
    """What this node knows of one stream with a peer, for all the modules of this package."""

    id: LinkId
    peer: NodeKey
    dialled: bool
    heard_at: float
    instance: bytes | None = None
    """The random id of the peer's process. None until its Hello has come."""
    version: int = 0
    """The peer's protocol version."""
    is_handover: bool = False
    """The peer was removed for long absence. It may deliver only logs of nodes so removed."""
    access: Term | None = None
    """The scope and role that the peer grants this node."""
    round_trip_s: float | None = None
    least_round_trip_s: float = NEVER
    clock_offset_s: float | None = None
    pinged_at: float = 0.0

    # Positions
    follows: set[NodeKey] = field(default_factory=set)
    """The origins whose logs the peer wants to hear about."""
    differs: dict[LogName, Head] = field(default_factory=dict)
    """The peer's head of each log for which this node has a different head."""
    unknown: dict[NodeKey, set[LogName]] = field(default_factory=dict)
    """The logs in `differs` of which this node has no entries, by origin."""
    unannounced: set[LogName] = field(default_factory=set)
    writing: LogName | None = None
    """The log to which the peer appends its own writes."""
    unanswered_follows: int = 0
    """How many of this node's requests for the peer's heads are still unanswered."""
    opening: dict[LogName, int] = field(default_factory=dict)
    """The peer's positions when it was asked for its heads, less those that this node reached."""
    awaited: dict[LogName, int] = field(default_factory=dict)
    """Positions that the peer said it was catching up to, and that this node has yet to reach."""

    # Sending
    cursors: dict[LogName, int] = field(default_factory=dict)
    """For each log that the peer wants, the last position sent."""
    backlog: dict[LogName, None] = field(default_factory=dict)
    """Logs that must be read from the store for this peer, in round-robin order."""
    unsent_forks: dict[LogName, None] = field(default_factory=dict)
    reading: bool = False
    in_flight: deque[int] = field(default_factory=deque)
    in_flight_bytes: int = 0
    unacked: deque[tuple[int, float]] = field(default_factory=deque)
    """The last position and the sending time of each unacked batch of this node's current log."""
    ack_s: float = 0.0
    """A moving average of the time that the peer takes to ack a batch."""
    requests: deque[ReadBatch | ReadBodies] = field(default_factory=deque)
    has_asked_for_bodies: bool = False
    """Whether the peer has asked for bodies since it was last told that this node has more."""
    asked_ahead: set[LogName] = field(default_factory=set)
    """Logs for which the peer has asked for bodies past this node's head."""

    # Receiving
    wanted: set[LogName] = field(default_factory=set)
    delivered_at: float = 0.0
    partial: bytearray = field(default_factory=bytearray)
    """The pieces received so far of a large frame, which began to arrive at `partial_since`."""
    partial_since: float = 0.0
    arriving_until: float = 0.0
    """Until this time a large frame counts as still arriving, so no request is repeated."""
    stall_timeout_s: float = 0.0
    queued_bytes: int = 0
    queued_batches: int = 0
    owed_credits: int = 0
    diverged: set[LogName] = field(default_factory=set)
    """Logs of which the peer's copy does not match the stored one."""
    comparisons: dict[LogName, int] = field(default_factory=dict)
    """Logs to compare with the peer's copy, each with a position. The first is in progress."""
    unserved_comparisons: dict[LogName, int] = field(default_factory=dict)
    """Comparisons to retry, because the peer did not replay entries that it claims to have."""
    compared_cuts: set[tuple[LogName, int]] = field(default_factory=set)
    comparisons_from_cut: set[LogName] = field(default_factory=set)
    """Comparisons that began at the log's last accepted entry. On a mismatch they restart at 0."""
    walked_branches: set[tuple[LogName, int, Head]] = field(default_factory=set)
    queued_answers: int = 0
    sweep_from: SweepProgress = field(default_factory=SweepProgress)
    sweep_at: float = NEVER
    sweep_backoff_s: float = 0.0
    unanswered_body_requests: int = 0
    bodies_asked_at: float = 0.0

    @property
    def takes_pieces(self) -> bool:
        return self.version >= 2

    @property
    def is_uncongested(self) -> bool:
        """Whether the last ping was answered promptly, a sign that the network path is not busy."""
        return (self.round_trip_s or NEVER) < self.least_round_trip_s + UNCONGESTED_S

    def may_be_answering(
        self, asked_at: float, now: float, reply_delay_s: float = REPLY_DELAY_S
    ) -> bool:
        """Whether a frame is arriving that began early enough to be the answer to a request."""
        return now < self.arriving_until and self.partial_since < asked_at + reply_delay_s


@dataclass(frozen=True, slots=True)
class LinkChanged(Notice):
    """The link with a peer has opened, or has closed for the reason in `down_because`."""

    peer: NodeKey
    down_because: str | None
    link: Link


class State:
    def __init__(
        self,
        key: SigningKey,
        instance: bytes,
        policy: Policy,
        heads: Mapping[LogName, Head],
        forks: Mapping[LogName, Fork],
    ) -> None:
        self.key = key
        self.me = NodeKey(key.public)
        self.instance = instance
        self.policy = policy
        self.forks = dict(forks)
        self.logs: dict[NodeKey, dict[LogName, Head]] = defaultdict(dict)
        """Committed heads, by origin."""
        for log, head in heads.items():
            self.logs[origin_of(log)][log] = head
        self.links: dict[NodeKey, Link] = {}
        """Open links, one for each peer."""
        self.sources: dict[NodeKey, Link] = {}
        """The links from which logs may come: `links`, and those of nodes removed for absence."""
        self.left_in: dict[NodeKey, int] = {}
        """The peers that say this node was removed for absence, with the removal's generation."""
        self.favoured: NodeKey | None = None
        """The peer that this node's latest large write should reach first."""
        self.first_dials: set[NodeKey] = set()
        """Peers for which the first attempt to link is still under way. Writes wait for them."""
        self.wall_offset_s = 0.0
        self.effects: list[Effect] = []
        self.deadline = NEVER
        self._failing_since = self._failed_at = -NEVER

    def head(self, log: LogName) -> Head:
        return self.logs.get(origin_of(log), {}).get(log) or genesis(log)

    def peer_position(self, link: Link, log: LogName) -> int:
        return (link.differs.get(log) or self.head(log)).position

    def limit(self, log: LogName) -> int:
        """The log's last position that this node accepts, given forks and its origin's rights."""
        member = self.policy.members.get(origin_of(log))
        if member is None:
            return 0
        cuts = (term.cut.get(log) for term in member.terms if term.cut)
        limit = max((head.position for head in cuts if head), default=0)
        if member.current or member.has_left or member.card.key == self.me:
            known = self.logs.get(member.card.key, {})
            if log not in known and len(known) >= LOGS_PER_ORIGIN:
                return limit
            fork = self.forks.get(log)
            return max(limit, fork.position - 1) if fork else limits.POSITION
        return limit

    def takes_from(self, link: Link, log: LogName) -> bool:
        """Whether the link may deliver the log. See `Link.is_handover` for the one restriction."""
        return not link.is_handover or origin_of(log) in self.policy.departed

    def may_read(self, peer: NodeKey, origin: NodeKey, namespace: str) -> bool:
        term = self.policy.peers.get(peer)
        return term is not None and (peer == origin or term.scope.may_read(namespace))

    @property
    def has_left(self) -> bool:
        """Whether a stored grant, or a linked admin, says this node was removed for absence."""
        me, peers = self.policy.members[self.me], self.policy.peers
        for peer, generation in self.left_in.items():
            if generation > me.generation and peer in peers and peers[peer].role >= Role.ADMIN:
                return True
        return me.has_left

    def retry_at(self, now: float) -> float:
        """When to fetch again what could not be stored. The pause doubles while failures go on."""
        if now > self._failed_at + 2 * LONGEST_PAUSE_S:
            self._failing_since = now
        self._failed_at = now
        return now + min(max(now - self._failing_since, FIRST_PAUSE_S), LONGEST_PAUSE_S)

    def forget_failures(self) -> None:
        self._failed_at = -NEVER

    def wall_us(self, now: float) -> int:
        return max(0, int((now + self.wall_offset_s) * 1e6))

    def send(self, link: Link, frame: Frame) -> None:
        self.effects.append(Send(link.id, frame))

    def wake_by(self, time: float) -> None:
        """Requests a tick no later than this time. Each tick clears all such requests."""
        if time < self.deadline:
            self.deadline = time
