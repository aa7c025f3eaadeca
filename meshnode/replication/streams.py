"""Turns streams into links: the greeting, one link for each pair, and signs of life."""

from collections import defaultdict, deque

from meshnode.model.names import NodeKey
from meshnode.replication.chain import ProtocolError
from meshnode.replication.effects import Close, LinkChanged, LinkId, Twin
from meshnode.replication.state import Link, State
from meshnode.wire.v1.link_pb2 import Bye, Frame, Hello, Ping

VERSION = 1
OLDEST_VERSION = 1

PING_S = 10.0
SILENCE_S = 60.0
"""The transport notices a dead host much sooner. This catches a process that is merely stuck."""
GREETING_S = 10.0
STREAMS_PER_PEER = 4

DUPLICATE = "another link to this peer is open"


class Streams:
    def __init__(self, state: State) -> None:
        self._state = state
        self.by_id: dict[LinkId, Link] = {}
        """Every stream, greeted or not."""
        self._instances: dict[NodeKey, deque[bytes]] = defaultdict(lambda: deque(maxlen=8))
        self._ping_at = 0.0

    def on_connect(self, link: Link) -> None:
        state = self._state
        self.by_id[link.id] = link
        if link.peer == state.me:
            self.close(link, "it has this node's own key")
        elif link.peer not in state.policy.peers:
            self.close(link, "it is not a member here")
        elif sum(each.peer == link.peer for each in self.by_id.values()) > STREAMS_PER_PEER:
            self.close(link, "it has too many streams open")
        else:
            hello = Hello(version=VERSION, oldest_version=OLDEST_VERSION, instance=state.instance)
            state.send(link, Frame(hello=hello))

    def on_hello(self, link: Link, hello: Hello, now: float) -> bool:
        """Whether the stream has become the link with its peer."""
        state = self._state
        if link.instance is not None or len(hello.instance) > 32:
            raise ProtocolError("it sent a second or malformed greeting")
        if hello.oldest_version > VERSION or hello.version < OLDEST_VERSION:
            raise ProtocolError(
                f"it speaks protocol versions {hello.oldest_version} to {hello.version}, and its"
                f" peer {OLDEST_VERSION} to {VERSION}: upgrade the older node"
            )
        link.instance = hello.instance
        self._watch_for_twins(link.peer, hello.instance)
        other = state.links.get(link.peer)
        if other and other.instance == link.instance and self._outranks(other, link):
            self.close(link, DUPLICATE)
            return False
        state.links[link.peer] = link
        if other:
            self.close(other, DUPLICATE)
        else:
            state.effects.append(LinkChanged(link.peer, None, link))
        state.first_dials.discard(link.peer)
        self._ping(link, now)
        return True

    def on_ping(self, link: Link, ping: Ping, now: float) -> None:
        if not ping.HasField("echo_us"):
            self._ping(link, now, echo_us=ping.sent_us)
        elif 0 <= (round_trip_s := now - ping.echo_us / 1e6) < SILENCE_S:
            link.round_trip_s = round_trip_s
            link.clock_offset_s = (ping.wall_us - self._state.wall_us(now)) / 1e6 + round_trip_s / 2

    def close(self, link: Link, reason: str) -> None:
        self._state.send(link, Frame(bye=Bye(reason=reason)))
        self.drop(link, reason)

    def drop(self, link: Link, reason: str) -> None:
        state = self._state
        del self.by_id[link.id]
        state.effects.append(Close(link.id, reason))
        if state.links.get(link.peer) is link:
            del state.links[link.peer]
            if any(each.peer == link.peer for each in self.by_id.values()):
                state.first_dials.add(link.peer)  # its replacement is being greeted
            state.effects.append(LinkChanged(link.peer, reason, link))
        if not any(each.peer == link.peer for each in self.by_id.values()):
            state.first_dials.discard(link.peer)

    def tick(self, now: float) -> None:
        if self._ping_at <= now:
            # If this process was paused, the silence was its own.
            on_time = now < self._ping_at + PING_S
            self._ping_at = now + PING_S
            for link in list(self.by_id.values()):
                limit_s = GREETING_S if link.instance is None else SILENCE_S
                if on_time and now > link.heard_at + limit_s:
                    self.close(link, f"nothing was heard for {limit_s:g} s")
                elif link.instance is not None:
                    self._ping(link, now)
        self._state.wake_by(self._ping_at)

    def _outranks(self, old: Link, new: Link) -> bool:
        """When both dial at once, both keep the stream that the lower key dialled."""
        preferred = self._state.me < old.peer
        return old.dialled == preferred and new.dialled != preferred

    def _watch_for_twins(self, peer: NodeKey, instance: bytes) -> None:
        """A restart replaces a process for good. One that comes back was never gone."""
        seen = self._instances[peer]
        if not seen or seen[-1] != instance:
            if instance in seen:
                self._state.effects.append(Twin(peer))
            seen.append(instance)

    def _ping(self, link: Link, now: float, echo_us: int | None = None) -> None:
        ping = Ping(sent_us=int(now * 1e6), wall_us=self._state.wall_us(now), echo_us=echo_us)
        self._state.send(link, Frame(ping=ping))
