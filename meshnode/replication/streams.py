"""Turns authenticated streams into links: the greeting, one link for each peer, and pings."""

from collections import defaultdict, deque

from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.names import NodeKey
from meshnode.replication.chain import ProtocolError
from meshnode.replication.effects import Close, KeyUsedTwice, LinkId
from meshnode.replication.state import Link, LinkChanged, State
from meshnode.wire.v1.link_pb2 import Bye, Frame, Hello, Piece, Ping

VERSION = 2
OLDEST_VERSION = 1

CHECK_S = 1.0
PING_S = 10.0
QUIET_S = 2.0
"""A peer that has sent nothing for this long is pinged."""
SILENCE_S = 8.0
"""A link ends after this much silence. Any frame, or piece of one, ends a silence."""
OLD_SILENCE_S = 30.0
"""The limit for protocol 1, whose peers seem silent while they send a large frame whole."""
GREETING_S = 15.0
STREAMS_PER_PEER = 4

FRAME_BYTES = 8 * limits.MIB
SLOWEST_BYTES_PER_S = 2 * limits.KIB
"""A frame that comes more slowly than this may be fetched from another peer as well."""
PIECE_GAP_S = 4.0
FRAME_GAP_S = 1.0

DUPLICATE = "another link to this peer is open"
HANDOVER_ENDED = "it was removed for absence, and its time to hand over has ended"


class Streams:
    def __init__(self, state: State) -> None:
        self._state = state
        self.by_id: dict[LinkId, Link] = {}
        """Every stream, greeted or not."""
        self._instances: dict[NodeKey, deque[bytes]] = defaultdict(lambda: deque(maxlen=8))
        self._check_at = self._awake_since = 0.0

    def on_connect(self, link: Link) -> None:
        state = self._state
        self.by_id[link.id] = link
        link.is_handover = link.peer in state.policy.departed
        if link.peer == state.me:
            self.close(link, "it has this node's own key")
        elif link.peer not in state.policy.peers and not link.is_handover:
            self.close(link, "it is not a member here")
        elif self._is_past_handover(link, link.heard_at):
            self.close(link, HANDOVER_ENDED)
        elif sum(each.peer == link.peer for each in self.by_id.values()) > STREAMS_PER_PEER:
            self.close(link, "it has too many streams open")
        else:
            hello = Hello(version=VERSION, oldest_version=OLDEST_VERSION, instance=state.instance)
            state.send(link, Frame(hello=hello))

    def on_hello(self, link: Link, hello: Hello, now: float) -> bool:
        """Returns whether the stream has become the link with its peer."""
        state = self._state
        if link.instance is not None or len(hello.instance) > 32:
            raise ProtocolError("it sent a second or malformed greeting")
        if hello.oldest_version > VERSION or hello.version < OLDEST_VERSION:
            raise ProtocolError(
                f"it speaks protocol versions {hello.oldest_version} to {hello.version}, and its"
                f" peer {OLDEST_VERSION} to {VERSION}: upgrade the older node"
            )
        link.instance, link.version = hello.instance, hello.version
        self._detect_key_reuse(link.peer, hello.instance)
        other = state.sources.get(link.peer)
        if other and other.instance == link.instance and self._keeps_old(other, link, now):
            self.close(link, DUPLICATE)
            return False
        state.sources[link.peer] = link
        if not link.is_handover:
            state.links[link.peer] = link
        if other:
            self.close(other, DUPLICATE)
        elif not link.is_handover:
            state.effects.append(LinkChanged(link.peer, None, link))
        state.first_dials.discard(link.peer)
        self._ping(link, now)
        return True

    def on_ping(self, link: Link, ping: Ping, now: float) -> None:
        if not ping.HasField("echo_us"):
            self._ping(link, now, echo_us=ping.sent_us)
        elif 0 <= (round_trip_s := now - ping.echo_us / 1e6) < 2 * OLD_SILENCE_S:
            link.round_trip_s = round_trip_s
            link.least_round_trip_s = min(link.least_round_trip_s, round_trip_s)
            # The peer read its clock at an unknown moment of the round trip, so the answer gives
            # only a range for the offset. Move the estimate just far enough to lie in that range.
            least_s = (ping.wall_us - self._state.wall_us(now)) / 1e6
            offset_s = max(link.clock_offset_s or 0.0, least_s)
            link.clock_offset_s = min(offset_s, least_s + round_trip_s)

    def on_piece(self, link: Link, piece: Piece, now: float) -> Frame | None:
        """Collects a piece of a large frame. Returns the frame once it is complete."""
        if not link.partial:
            link.partial_since = now
        link.partial += piece.content
        if len(link.partial) > FRAME_BYTES:
            raise ProtocolError("it sent a frame that is past the limit")
        self._state.send(link, Frame(piece_credit=True))
        earned = link.partial_since + FRAME_GAP_S + len(link.partial) / SLOWEST_BYTES_PER_S
        link.arriving_until = min(earned, now + (FRAME_GAP_S if piece.last else PIECE_GAP_S))
        if not piece.last:
            return None
        frame, link.partial = decode(Frame, bytes(link.partial)), bytearray()
        if frame.HasField("piece"):
            raise ProtocolError("it sent a piece within a piece")
        return frame

    def close(self, link: Link, reason: str) -> None:
        self._state.send(link, Frame(bye=Bye(reason=reason)))
        self.drop(link, reason)

    def drop(self, link: Link, reason: str) -> None:
        state = self._state
        del self.by_id[link.id]
        state.effects.append(Close(link.id, reason))
        if state.sources.get(link.peer) is link:
            del state.sources[link.peer]
        if state.links.get(link.peer) is link:
            del state.links[link.peer]
            if any(each.peer == link.peer for each in self.by_id.values()):
                state.first_dials.add(link.peer)  # its replacement is being greeted
            state.effects.append(LinkChanged(link.peer, reason, link))
        if not any(each.peer == link.peer for each in self.by_id.values()):
            state.first_dials.discard(link.peer)

    def tick(self, now: float) -> None:
        if self._check_at <= now:
            if now > self._check_at + QUIET_S:  # this process was paused, so peers are not at fault
                self._awake_since = now
            self._check_at = now + CHECK_S
            for link in list(self.by_id.values()):
                self._check(link, now)
        self._state.wake_by(self._check_at)

    def _check(self, link: Link, now: float) -> None:
        limit_s = SILENCE_S if link.takes_pieces else OLD_SILENCE_S if link.version else GREETING_S
        if now > max(link.heard_at, self._awake_since) + limit_s:
            self.close(link, f"it stopped answering: nothing was heard for {limit_s:g} s")
        elif self._is_past_handover(link, now):
            self.close(link, HANDOVER_ENDED)
        elif link.version and (
            now >= min(max(link.heard_at, link.pinged_at) + QUIET_S, link.pinged_at + PING_S)
        ):
            self._ping(link, now)

    def _is_past_handover(self, link: Link, now: float) -> bool:
        member = self._state.policy.departed.get(link.peer)
        return member is not None and self._state.wall_us(now) > member.handover_ends_at_ms * 1000

    def _keeps_old(self, old: Link, new: Link, now: float) -> bool:
        """Whether the old stream stays when a second one with the same peer opens.

        If both nodes dial, both keep the stream that the node with the lower key dialled. But a
        peer that dials while its old stream is silent has given that one up.
        """
        preferred = self._state.me < old.peer
        is_alive = now < old.heard_at + SILENCE_S - QUIET_S
        return is_alive and old.dialled == preferred and new.dialled != preferred

    def _detect_key_reuse(self, peer: NodeKey, instance: bytes) -> None:
        """An instance id that returns after another was seen belongs to a second live process."""
        seen = self._instances[peer]
        if not seen or seen[-1] != instance:
            if instance in seen:
                self._state.effects.append(KeyUsedTwice(peer))
            seen.append(instance)

    def _ping(self, link: Link, now: float, echo_us: int | None = None) -> None:
        ping = Ping(sent_us=int(now * 1e6), wall_us=self._state.wall_us(now), echo_us=echo_us)
        self._state.send(link, Frame(ping=ping))
        if echo_us is None:
            link.pinged_at = now
