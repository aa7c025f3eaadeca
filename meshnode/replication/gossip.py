"""Spreads each node's signed, expiring status: its addresses, its links and its agents' states.

A status is passed on only to nodes that have no link with its author, so a full mesh passes on
nothing. A status grants no trust, and counts only if its author is a member and has signed it.
Of two statuses by one author, the one with the higher serial number is the newer.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.names import NodeKey
from meshnode.replication.chain import ProtocolError
from meshnode.replication.effects import KeyUsedTwice, StatusHeard
from meshnode.replication.state import Link, State
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wire.v1 import link_pb2
from meshnode.wire.v1.link_pb2 import Frame, Status
from meshnode.wire.v1.trust_pb2 import Signed

REFRESH_S = 30.0
LIFETIME_S = 100.0
COALESCE_S = 0.05
STATUS_BYTES = 512 * limits.KIB
AGENT_STATES = 2048
"""Keeps a status within its size limit. Other nodes show any further agents as offline."""
AGENT_SESSIONS = 512


def short_key(key: bytes) -> bytes:
    """A prefix of the key, which suffices where a collision grants no authority."""
    return key[:8]


@dataclass(frozen=True, slots=True)
class ReceivedStatus:
    status: Status
    signed: Signed
    made_at: float
    links: frozenset[bytes]

    @property
    def version(self) -> str:
        """The author's software version. Release 0.1.0 does not send it."""
        return self.status.version[:64] or "0.1.0"


class Gossip:
    def __init__(self, state: State) -> None:
        self._state = state
        self.heard: dict[NodeKey, ReceivedStatus] = {}
        """Statuses are kept after they expire, so that an old one cannot be replayed as new."""
        self.version = ""
        """The version of this node's software."""
        self._addresses: Sequence[str] = ()
        self._agent_states: Mapping[str, str] = {}
        self._agent_sessions: Mapping[str, str] = {}
        self._serial = 0
        self._publish_at = 0.0
        self._other_instances: dict[bytes, int] = {}

    def describe(
        self,
        addresses: Sequence[str],
        agent_states: Mapping[str, str],
        agent_sessions: Mapping[str, str],
        now: float,
    ) -> None:
        described = (addresses, agent_states, agent_sessions)
        if described != (self._addresses, self._agent_states, self._agent_sessions):
            has_moved = list(addresses) != list(self._addresses)
            self._addresses, self._agent_states, self._agent_sessions = described
            self.publish_soon(now)
            if has_moved:  # a new link must not get a status with old addresses, or with none
                self._publish(now)

    def publish_soon(self, now: float) -> None:
        self._publish_at = min(self._publish_at, now + COALESCE_S)
        self._state.wake_by(self._publish_at)

    def on_follow(self, link: Link, origins: Iterable[NodeKey], now: float) -> None:
        """Sends the origins' statuses. The peer gets its own too, to learn its highest serial."""
        for origin in origins:
            if self.fresh(origin, now):
                self._pass_on(link, origin, now)

    def on_gossip(self, link: Link, gossip: link_pb2.Gossip, now: float) -> None:
        state, node, signed = self._state, NodeKey(gossip.node), gossip.status
        if node != state.me and node not in state.policy.peers:
            return
        if len(signed.content) > STATUS_BYTES:
            raise ProtocolError("it sent a status that is past the limit")
        if not is_signed(node, Purpose.STATUS, signed.content, signed.signature):
            raise ProtocolError("it sent a status that its author did not sign")
        status = decode(Status, signed.content)
        if node == state.me:
            self._on_own(status, now)
            return
        known = self.heard.get(node)
        if known and status.serial <= known.status.serial:
            # An author that restarted with an earlier clock must learn which serial to exceed.
            is_older = status.serial < known.status.serial
            if status.instance != known.status.instance and (link.peer == node or is_older):
                self._pass_on(link, node, now)
            return
        # A copy, so that the whole envelope does not stay in memory.
        kept = Signed(content=signed.content, signature=signed.signature)
        self.heard[node] = ReceivedStatus(
            status, kept, now - gossip.age_ms / 1000, frozenset(status.links)
        )
        state.effects.append(StatusHeard(node))
        for other in state.links.values():
            interested = other is not link and other.peer != node and node in other.follows
            if interested and not self.are_linked(node, other.peer):
                self._pass_on(other, node, now)

    def tick(self, now: float) -> None:
        if self._publish_at <= now:
            self._publish(now)
        self._state.wake_by(self._publish_at)

    def fresh(self, node: NodeKey, now: float) -> ReceivedStatus | None:
        heard = self.heard.get(node)
        return heard if heard and now < heard.made_at + LIFETIME_S else None

    def are_linked(self, node: NodeKey, other: NodeKey) -> bool:
        """Whether the status of `node` lists a link with `other`."""
        return node in self.heard and short_key(other) in self.heard[node].links

    def routes(self, now: float) -> dict[NodeKey, NodeKey]:
        """Maps each reachable peer to the directly linked peer that is the first hop towards it."""
        peers = {short_key(peer): peer for peer in self._state.policy.peers}
        routes = {peer: peer for peer in self._state.links}
        frontier = list(routes)
        for node in frontier:
            if heard := self.fresh(node, now):
                for link in sorted(heard.links):
                    peer = peers.get(link)
                    if peer and peer not in routes and self.fresh(peer, now):
                        routes[peer] = routes[node]
                        frontier.append(peer)
        return routes

    def _on_own(self, status: Status, now: float) -> None:
        """Raises the serial above that of a status from another process with this node's key.

        If that process raises its serial too, it is still running, and the key is in use twice.
        """
        if status.instance == self._state.instance or status.serial < self._serial:
            return
        if self._other_instances.setdefault(status.instance, status.serial) < status.serial:
            self._state.effects.append(KeyUsedTwice(self._state.me))
        else:
            self.publish_soon(now)
        self._serial = min(status.serial, 2**63)

    def _publish(self, now: float) -> None:
        state = self._state
        self._serial = max(self._serial + 1, state.wall_us(now))
        status = Status(
            serial=self._serial,
            instance=state.instance,
            version=self.version,
            addresses=self._addresses,
            links=sorted(map(short_key, state.links)),
            agent_states=dict(islice(sorted(self._agent_states.items()), AGENT_STATES)),
            agent_sessions=dict(islice(sorted(self._agent_sessions.items()), AGENT_SESSIONS)),
        )
        content = status.SerializeToString(deterministic=True)
        signed = Signed(content=content, signature=state.key.sign(Purpose.STATUS, content))
        self.heard[state.me] = ReceivedStatus(status, signed, now, frozenset(status.links))
        self._publish_at = now + REFRESH_S
        for link in state.links.values():
            self._pass_on(link, state.me, now)

    def _pass_on(self, link: Link, node: NodeKey, now: float) -> None:
        heard = self.heard[node]
        age_ms = int(min(now - heard.made_at, LIFETIME_S) * 1000)
        gossip = link_pb2.Gossip(node=node, status=heard.signed, age_ms=age_ms)
        self._state.send(link, Frame(gossip=gossip))
