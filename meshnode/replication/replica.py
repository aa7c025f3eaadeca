"""One node's side of replication. Call a method for each event, then perform `take_effects()`.

`now` is always the caller's monotonic clock, in seconds. Call `tick` no later than `deadline`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.replication.bodies import BodyFetcher
from meshnode.replication.chain import Batch, Fork, ProtocolError
from meshnode.replication.effects import (
    Applied,
    Effect,
    LinkId,
    Missing,
    PieceConfirmed,
    ReadBatch,
    ReadBodies,
    StoreBatch,
    StoreBodies,
)
from meshnode.replication.forks import ForkDetector, ForkRecovery
from meshnode.replication.gossip import Gossip
from meshnode.replication.positions import Positions
from meshnode.replication.quorum import REASON_CHARS, Quorum
from meshnode.replication.receiver import Receiver
from meshnode.replication.repairs import Repairs
from meshnode.replication.responder import Responder
from meshnode.replication.state import NEVER, Link, State
from meshnode.replication.streams import Streams
from meshnode.replication.tracing import Tracing
from meshnode.replication.writer import Writer
from meshnode.trust.policy import Policy
from meshnode.trust.terms import Term
from meshnode.wire.v1 import log_pb2, trust_pb2
from meshnode.wire.v1.link_pb2 import Access, Body, Cursor, Follow, Frame, Stored

_HANDOVER_FRAMES = frozenset(
    ("hello", "bye", "ping", "piece", "piece_credit", "access", "follow", "heads")
) | {"batch", "bodies", "replayed", "fork"}
"""The frames that a node removed for absence may send. None of them requests entries."""


class Replica:
    def __init__(self, state: State, new_log_id: Callable[[], bytes]) -> None:
        self.state = state
        self.gossip = Gossip(state)
        self.positions = Positions(state, self.gossip)
        self.tracing = Tracing(state)
        self._streams = Streams(state)
        self._quorum = Quorum(state)
        self.writer = Writer(state, self._quorum, new_log_id)
        self._sender = self.writer.sender
        self._fork_detector = ForkDetector(state)
        self._receiver = Receiver(state, self.writer, self._fork_detector)
        self._responder = Responder(state)
        self._bodies = BodyFetcher(state)
        self._repairs = Repairs(state)
        self._fork_recovery = ForkRecovery(state)
        state.wake_by(0.0)

    def take_effects(self) -> list[Effect]:
        effects, self.state.effects = self.state.effects, []
        return effects

    @property
    def deadline(self) -> float:
        return self.state.deadline

    def tick(self, now: float) -> None:
        self.state.deadline = NEVER
        links = len(self.state.sources)
        self._streams.tick(now)
        if len(self.state.sources) < links:
            self._on_links_changed(now)
        self.writer.tick(now)
        self._sender.tick(now)
        self._quorum.tick(now)
        self._receiver.tick(now)
        self._fork_detector.tick(now)
        self._repairs.tick(now)
        self._fork_recovery.tick(now)
        self.positions.tick(now)
        self._bodies.tick(now)
        self.gossip.tick(now)

    @property
    def is_settled(self) -> bool:
        """Whether every write has its final outcome."""
        return self._quorum.is_idle

    # Catching up

    @property
    def caught_up(self) -> bool:
        """Whether this node has all that its peers had at each link's start or last `resync`."""
        asking = any(link.unanswered_follows for link in self.state.links.values())
        return not asking and not self.positions.to_catch_up()

    def resync(self) -> None:
        for link in self.state.links.values():
            self.positions.follow(link, self.state.policy.members)

    # Events from the network

    def on_dialling(self, peer: NodeKey) -> None:
        """The first dial has begun. Until it ends, writes wait for this peer before giving up."""
        if peer not in self.state.links:
            self.state.first_dials.add(peer)

    def on_dial_failed(self, peer: NodeKey, now: float) -> None:
        if not any(link.peer == peer for link in self._streams.by_id.values()):
            self.state.first_dials.discard(peer)
            self._quorum.tick(now)

    def on_connect(self, link: Link) -> None:
        """Call this once the transport has authenticated the link's peer."""
        self._streams.on_connect(link)

    def on_disconnect(self, link_id: LinkId, reason: str, now: float) -> None:
        if link := self._streams.by_id.get(link_id):
            self._streams.drop(link, reason)
            self._on_links_changed(now)

    def on_frames(self, link_id: LinkId, frames: Iterable[Frame], now: float) -> None:
        for frame in frames:
            link = self._streams.by_id.get(link_id)
            if link is None:
                return
            link.heard_at = now
            try:
                self._on_frame(link, frame, now)
            except (ProtocolError, InvalidError) as fault:
                self._streams.close(link, f"protocol error: {fault}")
                self._on_links_changed(now)

    def close(self, reason: str, now: float) -> None:
        """Send what is still waiting, and end every stream."""
        self._sender.flush(now)
        for link in list(self._streams.by_id.values()):
            self._streams.close(link, reason)

    # Events from the store

    def on_stored(self, store: StoreBatch, applied: Applied, now: float) -> None:
        batch, link = store.batch, self._link(store.source)
        if store.source is None and not applied.chained:
            self.on_store_failed(store, "an earlier write to its log failed", now)
            return
        self.positions.advance(batch.log, applied.head, now)
        if applied.servable:
            self._sender.on_committed(applied.servable, now)
            self._responder.on_grown(batch.log)
        if store.source is None:
            self.writer.on_committed(batch, applied.refused, now)
            self._fork_detector.compare(batch.log)
        elif not store.replayed:
            self._receiver.on_stored(link, batch, applied, now)
        elif link:
            self._fork_detector.on_stored(link, batch, applied, now)
        if applied.missing:
            self._bodies.on_missing(batch.log, applied.missing, now)

    def on_store_failed(self, store: StoreBatch, cause: str, now: float) -> None:
        link = self._link(store.source)
        if store.source is None:
            self.writer.on_failed(store.batch, cause, now)
            self._receiver.review([store.batch.log], now)
        elif not store.replayed:
            self._receiver.on_stored(link, store.batch, None, now)
        elif link:
            self._fork_detector.on_stored(link, store.batch, None, now)

    def on_bodies_stored(self, stored: StoreBodies, all_taken: bool, now: float) -> None:
        if link := self._link(stored.link):
            self._bodies.on_stored(link, all_taken, now)

    def on_batch_read(self, read: ReadBatch, batch: Batch | None, now: float) -> None:
        if link := self._link(read.link):
            if read.replay:
                self._responder.on_batch_read(link, read.log, batch)
            else:
                self._sender.on_read(link, read, batch, now)

    def on_bodies_read(
        self, read: ReadBodies, found: Sequence[tuple[Body, str]], now: float
    ) -> None:
        if link := self._link(read.link):
            self._responder.on_bodies_read(link, found)

    def on_missing_found(self, link_id: LinkId, page: Sequence[Missing], now: float) -> None:
        if link := self._link(link_id):
            self._bodies.on_missing_found(link, page, now)

    def on_bodies_wanted(self, now: float) -> None:
        """Some stored entries have lost their bodies, or have only now come to need them."""
        self._bodies.sweep_soon(self.state.sources.values(), now)

    def on_bodies_gained(self, _now: float) -> None:
        self._responder.on_bodies_gained()

    def on_room(self, now: float) -> None:
        """The disk was full, and has room again."""
        self._receiver.resume(now)
        self.on_bodies_wanted(now)

    def on_damage(self, wanted: Mapping[LogName, int], now: float) -> None:
        """`wanted` lists every damaged log, with the last position before its damage."""
        if self.writer.log in wanted:  # no peer can read past the damage, so write to a new log
            self.writer.start_log(now)
        self._repairs.on_damage(wanted, now)
        self._receiver.review_all(now)

    def on_fork(self, fork: Fork, now: float) -> None:
        self.state.forks[fork.log] = fork
        if fork.log == self.writer.log:
            self.writer.start_log(now)
        for link in self.state.links.values():
            self._sender.send_fork(link, fork)
        self._receiver.review_all(now)
        self._fork_recovery.review()

    def on_branch_stored(self, batch: Batch, applied: Applied | None, now: float) -> None:
        """The result of a `ReplaceBranch` or `RepairEntries` that moved the log's head.

        `applied` is None if one of those, or a `ReissueEntries`, failed.
        """
        if applied is None:
            self._fork_recovery.on_failed(batch.log, now)
            return
        self.positions.advance(batch.log, applied.head, now)
        for link in self.state.sources.values():
            if batch.log not in link.comparisons:
                link.diverged.discard(batch.log)
            link.wanted.discard(batch.log)
        self._receiver.review([batch.log], now)
        self._bodies.sweep_soon(self.state.links.values(), now)

    def on_policy(self, policy: Policy, now: float) -> None:
        state = self.state
        before, state.policy = state.policy, policy
        state.first_dials &= policy.peers.keys()
        for link in list(self._streams.by_id.values()):
            if link.is_handover and link.peer in policy.peers:
                self._streams.close(link, "it is a member again")
            elif link.peer not in (policy.departed if link.is_handover else policy.peers):
                member = policy.members.get(link.peer)
                self._streams.close(link, f"it was {member.role_label if member else 'removed'}")
        if left := [origin for origin in policy.departed if origin not in before.departed]:
            for link in state.sources.values():
                if link.is_handover:
                    self.positions.follow(link, left)
        added = [origin for origin in policy.members if origin not in before.members]
        dropped = [origin for origin in before.members if origin not in policy.members]
        # A status that came while its author was not a peer was ignored, so ask for it again.
        added += (peer for peer in policy.peers if peer not in before.peers and peer not in added)
        for link in state.links.values():
            if policy.peers[link.peer] != before.peers[link.peer]:
                self._send_access(link)
            if added or dropped:
                self.positions.follow(link, added, dropped)
        self._on_links_changed(now)

    # Frames

    def _on_frame(self, link: Link, frame: Frame, now: float) -> None:
        kind = frame.WhichOneof("type")
        if link.instance is None and kind not in ("hello", "bye"):
            raise ProtocolError("it spoke before its greeting")
        if link.is_handover and kind not in _HANDOVER_FRAMES:
            return
        match kind:
            case "batch":
                self._receiver.on_batch(link, frame.batch, now)
            case "stored":
                self._on_ack(link, frame.stored, now)
            case "credit":
                self._sender.on_credit(link, frame.credit, now)
            case "piece":
                if whole := self._streams.on_piece(link, frame.piece, now):
                    self._on_frame(link, whole, now)
            case "piece_credit":
                self.state.effects.append(PieceConfirmed(link.id))
            case "heads":
                self._receiver.review(self.positions.on_heads(link, frame.heads), now)
                self._fork_recovery.review()
            case "want":
                self._on_want(link, frame.want, now)
            case "unwant":
                self._sender.on_unwant(link, LogName(frame.unwant))
            case "ping":
                self._streams.on_ping(link, frame.ping, now)
            case "gossip":
                self.gossip.on_gossip(link, frame.gossip, now)
            case "hello":
                if self._streams.on_hello(link, frame.hello, now):
                    self._open(link, now)
            case "bye":
                reason = f"the peer closed it: {frame.bye.reason[:REASON_CHARS]}"
                self.on_disconnect(link.id, reason, now)
            case "access":
                self._on_access(link, frame.access, now)
            case "follow":
                self._on_follow(link, frame.follow, now)
            case "replay":
                log, after = LogName(frame.replay.log), frame.replay.after
                self._responder.on_request(
                    link, ReadBatch(link.id, link.peer, log, after, replay=True)
                )
            case "replayed":
                self._on_replayed(link, frame.replayed, now)
            case "fork":
                self._fork_detector.on_proof(frame.fork, now)
                self._receiver.credit(link)
            case "ask_bodies":
                wanted = frame.ask_bodies.bodies[: limits.BATCH_ENTRIES]
                self._responder.on_request(link, ReadBodies(link.id, link.peer, wanted))
            case "bodies":
                self._bodies.on_bodies(link, frame.bodies, now)
            case "bodies_gained":
                self._bodies.on_gained(link, now)
            case "trace_query":
                self.tracing.on_query(link.peer, frame.trace_query, now)
            case "trace_reply":
                self.tracing.on_reply(link, frame.trace_reply)

    def _open(self, link: Link, now: float) -> None:
        self._send_access(link)
        if not link.is_handover:
            self.writer.announce_log(link)
        self.positions.follow(link, self.positions.origins_for(link))
        self._repairs.ask_soon(now)
        self._on_links_changed(now)

    def _on_access(self, link: Link, access: Access, now: float) -> None:
        link.access = Term.from_wire(trust_pb2.Term(scope=access.scope, role=access.role))
        self._bodies.sweep_soon([link], now)
        if access.left_in:
            self.state.left_in[link.peer] = access.left_in
        else:
            self.state.left_in.pop(link.peer, None)

    def _on_follow(self, link: Link, follow: Follow, now: float) -> None:
        origins = dict.fromkeys(NodeKey(each.origin) for each in follow.origins)
        self.positions.on_follow(link, follow)
        if link.is_handover:
            return
        self._sender.flush_link(link, now)
        self.gossip.on_follow(link, origins, now)
        for fork in self.state.forks.values():
            if origin_of(fork.log) in origins:
                self._sender.send_fork(link, fork)

    def _on_replayed(self, link: Link, wire: log_pb2.Batch, now: float) -> None:
        """Passes a replayed batch to all three requesters. Each ignores what it did not ask for."""
        batch = Batch.verify(wire) if wire.headers else None
        log = LogName(wire.log)
        self._repairs.on_replayed(link, log, batch)
        self._fork_recovery.on_replayed(link, log, batch, now)
        self._fork_detector.on_replayed(link, log, batch, now)

    def _on_want(self, link: Link, want: Cursor, now: float) -> None:
        """Writes that await a quorum are sent even if the peer has them, so that it acks them."""
        log = LogName(want.log)
        oldest = self._quorum.oldest_position(log)
        self._sender.on_want(
            link, log, want.after if oldest is None else min(want.after, oldest - 1), now
        )

    def _on_ack(self, link: Link, ack: Stored, now: float) -> None:
        if len(ack.admitted) + len(ack.refused) > limits.BATCH_ENTRIES:
            raise ProtocolError("it sent an ack with too many ranges")
        log = LogName(ack.mark.log)
        if ack.mark.position > self.state.peer_position(link, log):
            self.positions.on_mark(link, ack.mark)
        if log == self.writer.log:
            self._sender.on_acked(link, ack.mark.position, now)
        self._quorum.on_ack(link, ack, now)

    def _on_links_changed(self, now: float) -> None:
        self.gossip.publish_soon(now)
        self._quorum.tick(now)
        self._receiver.review_all(now)
        self._fork_recovery.review()
        self.state.wake_by(now)

    def _send_access(self, link: Link) -> None:
        policy = self.state.policy
        if link.is_handover:
            access = Access(left_in=policy.departed[link.peer].generation)
        else:
            term = policy.peers[link.peer].to_wire()
            access = Access(scope=term.scope, role=term.role)
        self.state.send(link, Frame(access=access))

    def _link(self, link_id: LinkId | None) -> Link | None:
        return None if link_id is None else self._streams.by_id.get(link_id)
