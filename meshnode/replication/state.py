"""The state that the parts of the core share. Times are seconds on the caller's monotonic clock."""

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
"""Each start that writes adds one. Past this, a node's new logs are not taken."""

CLEAR_S = 0.1
TURN_S = 300.0
"""How long a slow link may be busy with other frames before it begins to answer a request."""

FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 30.0


class SweepMark(NamedTuple):
    """How far a sweep for missing bodies had come when it gave way to another link's."""

    cursor: tuple[str, int] = ("", 0)
    incomplete: bool = False
    refused: int = 0


@dataclass(eq=False, slots=True)
class Link:
    id: LinkId
    peer: NodeKey
    dialled: bool
    heard_at: float
    instance: bytes | None = None
    """None until the peer's Hello."""
    version: int = 0
    """Of the peer's protocol."""
    is_handover: bool = False
    """The peer was removed for absence. It may only bring the logs of such nodes."""
    access: Term | None = None
    """What the peer allows this node."""
    round_trip_s: float | None = None
    least_round_trip_s: float = NEVER
    clock_offset_s: float | None = None
    pinged_at: float = 0.0

    # Positions
    follows: set[NodeKey] = field(default_factory=set)
    differs: dict[LogName, Head] = field(default_factory=dict)
    """The peer's head for each log where it is not this node's."""
    unknown: dict[NodeKey, set[LogName]] = field(default_factory=dict)
    """Of those logs, the ones that this node has nothing of, by origin."""
    unannounced: set[LogName] = field(default_factory=set)
    writing: LogName | None = None
    unanswered_follows: int = 0
    opening: dict[LogName, int] = field(default_factory=dict)
    """Positions that the peer had when asked, and that this node has yet to reach."""
    awaited: dict[LogName, int] = field(default_factory=dict)
    """Positions that the peer said it was catching up to, and that this node has yet to reach."""

    # Sending
    cursors: dict[LogName, int] = field(default_factory=dict)
    """For each log that the peer wants, the last position sent."""
    backlog: dict[LogName, None] = field(default_factory=dict)
    """Logs to read from the store, in turn."""
    untold_forks: dict[LogName, None] = field(default_factory=dict)
    reading: bool = False
    in_flight: deque[int] = field(default_factory=deque)
    in_flight_bytes: int = 0
    unacked: deque[tuple[int, float]] = field(default_factory=deque)
    """Last position and sending time of batches of the log being written."""
    ack_s: float = 0.0
    questions: deque[ReadBatch | ReadBodies] = field(default_factory=deque)
    has_asked_for_bodies: bool = False
    """Since it was last told that this node has gained some."""
    asked_ahead: set[LogName] = field(default_factory=set)
    """Logs of which it has asked for bodies past this node's head."""

    # Receiving
    wanted: set[LogName] = field(default_factory=set)
    delivered_at: float = 0.0
    partial: bytearray = field(default_factory=bytearray)
    """The pieces so far of a frame, which began to come at `partial_since`."""
    partial_since: float = 0.0
    arriving_until: float = 0.0
    """Until then the link counts as delivering, so nothing is asked for a second time."""
    patience_s: float = 0.0
    queued_bytes: int = 0
    queued_batches: int = 0
    owed_credits: int = 0
    diverged: set[LogName] = field(default_factory=set)
    probes: dict[LogName, int] = field(default_factory=dict)
    """Logs to compare, each from after a position. The first is under way."""
    unserved_probes: dict[LogName, int] = field(default_factory=dict)
    """Those that wait for another try, because the peer did not replay what it claims to have."""
    compared_cuts: set[tuple[LogName, int]] = field(default_factory=set)
    late_probes: set[LogName] = field(default_factory=set)
    """Those that began at a cut, and must begin again from the start if the copies differ."""
    walked: set[tuple[LogName, int, Head]] = field(default_factory=set)
    queued_answers: int = 0
    sweep_from: SweepMark = field(default_factory=SweepMark)
    sweep_at: float = NEVER
    sweep_backoff_s: float = 0.0
    unanswered_asks: int = 0
    """For bodies. The last of them was sent at `asked_at`."""
    asked_at: float = 0.0

    @property
    def takes_pieces(self) -> bool:
        return self.version >= 2

    @property
    def is_clear(self) -> bool:
        """Its last ping met no queue, so it does not share a slow line with a busy link."""
        return (self.round_trip_s or NEVER) < self.least_round_trip_s + CLEAR_S

    def may_be_bringing(self, asked_at: float, now: float, turn_s: float = TURN_S) -> bool:
        """Whether a frame is arriving that began within `turn_s` of a request, so may answer it."""
        return now < self.arriving_until and self.partial_since < asked_at + turn_s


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
        """Where logs may come from: those links, and the handovers."""
        self.left_in: dict[NodeKey, int] = {}
        """By each peer's last word, the generation in which this node was removed for absence."""
        self.favoured: NodeKey | None = None
        """The peer that this node's latest large write should reach first."""
        self.first_dials: set[NodeKey] = set()
        """Peers that this process has yet to succeed or fail in reaching."""
        self.wall_offset_s = 0.0
        self.effects: list[Effect] = []
        self.deadline = NEVER
        self._failing_since = self._failed_at = -NEVER

    def head(self, log: LogName) -> Head:
        return self.logs.get(origin_of(log), {}).get(log) or genesis(log)

    def peer_position(self, link: Link, log: LogName) -> int:
        return (link.differs.get(log) or self.head(log)).position

    def limit(self, log: LogName) -> int:
        """The position past which this node has no use for a log."""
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
        """A handover brings, and is asked about, only the logs of nodes that have left."""
        return not link.is_handover or origin_of(log) in self.policy.departed

    def may_read(self, peer: NodeKey, origin: NodeKey, namespace: str) -> bool:
        term = self.policy.peers.get(peer)
        return term is not None and (peer == origin or term.scope.may_read(namespace))

    @property
    def has_left(self) -> bool:
        """Whether this node was removed for absence, by a stored grant or an admin's word."""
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
        """Ask for a tick no later than this. A tick forgets all such requests."""
        if time < self.deadline:
            self.deadline = time
