"""Appends this node's own writes to its log, and chooses which peers get them at once.

A batch is sent while the local commit runs. That is safe because a restart or a failed commit
starts a new log, so no position is signed twice. Entries that only peers stored are fetched back.
"""

from collections import deque
from collections.abc import Callable, Sequence

from meshnode.model import limits
from meshnode.model.errors import (
    DeniedError,
    MeshnodeError,
    OutcomeUnknownError,
    StorageError,
    TooLargeError,
)
from meshnode.model.names import LogName, NodeKey
from meshnode.replication.chain import TOO_LARGE, Batch, genesis
from meshnode.replication.effects import Settled, StoreBatch, Write
from meshnode.replication.quorum import Quorum
from meshnode.replication.sender import LAZY_S, SOON_S, Sender
from meshnode.replication.state import NEVER, Link, State
from meshnode.wire.v1.link_pb2 import Frame, Heads, Span

HEDGE_S = 0.003
"""The least time that the chosen peers get to meet a quorum before the rest are sent a copy."""
LARGE_BYTES = 4 * limits.KIB
"""A larger batch can fill a slow uplink, so one peer gets it ahead of the others."""
LAZY_BYTES = 256 * limits.KIB
"""A larger batch gains nothing from waiting long for more to join it."""
CLOCK_BYTES = 16
"""Room in a header for its timestamp, which is set after the size is checked."""

HAS_LEFT = (
    "This node was removed from the mesh for absence, and can only hand over what it wrote before."
    " To have it back, run `meshnode peer invite` on an admin, and `meshnode join TOKEN` here."
)


class Writer:
    def __init__(self, state: State, quorum: Quorum, new_log_id: Callable[[], bytes]) -> None:
        self._state = state
        self._quorum = quorum
        self._new_log_id = new_log_id
        self.log = LogName(state.me + new_log_id())
        self.tip = genesis(self.log)
        self.sender = Sender(state, self.log)
        self._hedges: deque[tuple[float, Batch]] = deque()
        self._commit_first = False
        """Set after a failed commit: until one succeeds, batches are sent only once committed."""
        self._unsent: set[tuple[LogName, int]] = set()

    def start_log(self, now: float) -> None:
        self.log = LogName(self._state.me + self._new_log_id())
        self.tip = genesis(self.log)
        self.sender.start_log(self.log, now)
        for link in self._state.links.values():
            self.announce_log(link)

    def prepare_revocation(self, peer: NodeKey, now: float) -> None:
        """Starts a new log, so that no backlog precedes the revocation on a peer's full disk."""
        self.start_log(now)
        if link := self._state.links.get(peer):
            # The revocation's commit closes this link, maybe before the peer has asked for the log.
            self.sender.on_want(link, self.log, 0, now)

    def announce_log(self, link: Link) -> None:
        """Announces the new log early, so that its first write needs no extra round trip."""
        self._state.send(link, Frame(heads=Heads(writing=self.log)))

    def refusal(self, writes: Sequence[Write]) -> MeshnodeError | None:
        """Why these writes cannot be appended. Check this before batching them with others."""
        if self._state.has_left and any(write.body for write in writes):
            return DeniedError(f"{HAS_LEFT} Nothing was stored.")
        header_bytes = body_bytes = 0
        for write in writes:
            size = write.header.ByteSize() + CLOCK_BYTES
            if size > limits.HEADER_BYTES:
                return TooLargeError(TOO_LARGE)
            header_bytes, body_bytes = header_bytes + size, body_bytes + len(write.body)
        if (
            len(writes) > limits.BATCH_ENTRIES
            or header_bytes > limits.BATCH_HEADER_BYTES
            or body_bytes > limits.BATCH_BODY_BYTES
        ):
            return TooLargeError(TOO_LARGE)
        return None

    def append(self, writes: Sequence[Write], now: float) -> bool:
        """Appends the writes as one batch. If they do not fit, fails them and returns False."""
        fields, bodies = [write.header for write in writes], [write.body for write in writes]
        try:
            batch = Batch.seal(self._state.key, self.log, self.tip, fields, bodies)
        except TooLargeError as refusal:
            self._state.effects.append(Settled(writes, refusal))
            return False
        self.tip = batch.head
        self._quorum.track(batch, writes, now)
        if self._commit_first:
            self._unsent.add((batch.log, batch.last))
        else:
            eager = self._eager_links(writes, now)
            if eager and batch.size > LARGE_BYTES:
                hosts = (link for link in eager if any(link.peer in w.hosts for w in writes))
                self._state.favoured = next(hosts, eager[0]).peer
            is_lazy = batch.size <= LAZY_BYTES and all(write.hosts for write in writes)
            self.sender.publish(batch, eager, now, LAZY_S if is_lazy else SOON_S)
            if eager and len(eager) < len(self._state.links):
                hedge_at = now + max(HEDGE_S, 3 * min(link.ack_s for link in eager))
                self._hedges.append((hedge_at, batch))
                self._state.wake_by(hedge_at)
        self._state.effects.append(StoreBatch(batch, None))
        return True

    def on_committed(self, batch: Batch, held: Sequence[Span], now: float) -> None:
        if (batch.log, batch.last) in self._unsent:
            self._unsent.remove((batch.log, batch.last))
            if batch.log == self.log:
                self._commit_first = bool(self._unsent)
                self.sender.publish(batch, self._state.links.values(), now)
        self._quorum.on_committed(batch, held, now)

    def on_failed(self, batch: Batch, cause: str, now: float) -> None:
        if (batch.log, batch.last) in self._unsent:
            self._unsent.remove((batch.log, batch.last))
            self._quorum.on_failed(batch, StorageError(f"Nothing was stored or sent: {cause}"))
        else:
            unknown = f"This node could not store it, but a peer may have: {cause}"
            self._quorum.on_failed(batch, OutcomeUnknownError(unknown))
        self._commit_first = True
        if batch.log == self.log:
            self.start_log(now)

    def tick(self, now: float) -> None:
        while self._hedges:
            hedge_at, batch = self._hedges[0]
            if self._quorum.is_pending(batch):
                if hedge_at > now:
                    break
                self.sender.flush(now)
            self._hedges.popleft()
        self._state.wake_by(self._hedges[0][0] if self._hedges else NEVER)

    def _eager_links(self, writes: Sequence[Write], now: float) -> list[Link]:
        """The links that get a batch at once: recipients' hosts, and the quickest for a quorum."""
        state = self._state
        hosts: set[NodeKey] = set()
        needs: dict[str, int] = {}
        for write in writes:
            hosts.update(write.hosts)
            if write.needed > 1:
                namespace = write.header.namespace
                needs[namespace] = max(needs.get(namespace, 0), write.needed - 1)
        hosts &= state.policy.peers.keys()
        if not hosts <= state.links.keys():
            return list(state.links.values())  # any peer may relay to an unlinked host

        slowness = {link: self._slowness(link, now) for link in state.links.values()}
        fair_s = 2 * min(slowness.values(), default=0.0) + HEDGE_S
        # A recipient's host is sent the batch anyway, so it ranks first unless it is slow.
        ranked = sorted(
            slowness,
            key=lambda link: (link.peer not in hosts or slowness[link] > fair_s, slowness[link]),
        )
        chosen = set(hosts)
        for namespace, count in needs.items():
            eligible = [
                link.peer for link in ranked if state.may_read(link.peer, state.me, namespace)
            ]
            chosen.update(eligible[:count])
        return [link for link in ranked if link.peer in chosen]

    def _slowness(self, link: Link, now: float) -> float:
        if self.log not in link.cursors or self.log in link.backlog:
            return NEVER
        return max(link.ack_s, now - link.unacked[0][1]) if link.unacked else link.ack_s
