"""Counts acks for this node's writes, and says honestly how each one ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from meshnode.model.errors import MeshnodeError
from meshnode.model.names import LogName, NodeKey
from meshnode.model.text import counted
from meshnode.replication.chain import Batch
from meshnode.replication.effects import Outcome, Settled, Write
from meshnode.replication.state import Link, State
from meshnode.wire.v1.link_pb2 import Span, Stored

GRACE_S = 0.1
"""Once a miss is certain, how long linked peers get to answer, so that the receipt names them."""

REASON_CHARS = 1000


@dataclass(slots=True)
class _Tally:
    write: Write
    acks: set[NodeKey] = field(default_factory=set)
    refusals: dict[NodeKey, str] = field(default_factory=dict)


@dataclass(slots=True)
class _Pending:
    """A batch with writes that are not settled."""

    batch: Batch
    sent_at: float
    tallies: dict[int, _Tally]
    committed: bool = False


class Quorum:
    def __init__(self, state: State) -> None:
        self._state = state
        self._pending: dict[tuple[LogName, int], _Pending] = {}
        self._signed: dict[tuple[LogName, int], bytes] = {}
        """The heads that an ack may name: those signed since the oldest pending batch."""

    def track(self, batch: Batch, writes: Sequence[Write], now: float) -> None:
        tallies = {position: _Tally(write) for position, write in enumerate(writes, batch.first)}
        self._pending[batch.log, batch.last] = _Pending(batch, now, tallies)
        self._signed[batch.log, batch.last] = batch.head.hash
        self._state.wake_by(now + min(GRACE_S, *{write.timeout_s for write in writes}))

    def oldest_position(self, log: LogName) -> int | None:
        return next((p.batch.first for p in self._pending.values() if p.batch.log == log), None)

    @property
    def is_idle(self) -> bool:
        return not self._pending

    def is_pending(self, batch: Batch) -> bool:
        return (batch.log, batch.last) in self._pending

    def on_committed(self, batch: Batch, held: Sequence[Span], now: float) -> None:
        """A quorum includes the origin, so an entry that is held here has missed it."""
        pending = self._pending[batch.log, batch.last]
        pending.committed = True
        for span in held:
            for position in range(span.first, span.last + 1):
                write = pending.tallies.pop(position).write
                outcome = Outcome(0, write.needed, f"this node holds it: {span.reason}")
                self._state.effects.append(Settled(write, outcome))
        self._settle(pending, now)

    def on_failed(self, batch: Batch, error: MeshnodeError) -> None:
        pending = self._pending[batch.log, batch.last]
        self._state.effects += (Settled(tally.write, error) for tally in pending.tallies.values())
        self._forget(pending)

    def on_ack(self, link: Link, ack: Stored, now: float) -> None:
        """An ack counts only if it names a head that this process signed, and only up to there."""
        log, top = LogName(ack.mark.log), ack.mark.position
        if self._signed.get((log, top)) != ack.mark.head:
            return
        admitted = [(span.first, span.last) for span in ack.admitted]
        refused = [(span.first, span.last, span.reason[:REASON_CHARS]) for span in ack.refused]
        for pending in list(self._pending.values()):
            batch, tallies = pending.batch, pending.tallies
            if batch.log != log or batch.last > top:
                continue
            for first, last in admitted:
                for position in range(max(first, batch.first), min(last, batch.last) + 1):
                    tally = tallies.get(position)
                    if tally and self._is_eligible(link.peer, tally.write):
                        tally.acks.add(link.peer)
                        tally.refusals.pop(link.peer, None)
            for first, last, reason in refused:
                for position in range(max(first, batch.first), min(last, batch.last) + 1):
                    if (tally := tallies.get(position)) and link.peer not in tally.acks:
                        tally.refusals[link.peer] = reason
            self._settle(pending, now)

    def tick(self, now: float) -> None:
        """Also call it when links or policy change, as that can make a miss certain."""
        for pending in list(self._pending.values()):
            self._settle(pending, now)
            waits = {GRACE_S} | {tally.write.timeout_s for tally in pending.tallies.values()}
            for wait_s in waits:
                if pending.tallies and pending.sent_at + wait_s > now:
                    self._state.wake_by(pending.sent_at + wait_s)

    def _is_eligible(self, peer: NodeKey, write: Write) -> bool:
        """A peer that was not sent the body cannot have synced it, whatever it says."""
        term = self._state.policy.peers.get(peer)
        if term is None:
            return False
        return not write.body or term.scope.may_read(write.header.namespace)

    def _settle(self, pending: _Pending, now: float) -> None:
        if not pending.committed:
            return
        # Writes that wait on the same peers share their fate, so judge each kind once.
        doubts: dict[tuple[object, ...], str | None] = {}
        for position, tally in list(pending.tallies.items()):
            write, acks, reason = tally.write, 1 + len(tally.acks), ""
            if acks < write.needed:
                kind = (write.header.namespace, bool(write.body), write.needed, write.timeout_s)
                alike = (kind, *tally.acks, None, *tally.refusals.items())
                if alike not in doubts:
                    doubts[alike] = self._miss(tally, pending.sent_at, now)
                if (miss := doubts[alike]) is None:
                    continue
                reason = miss
            del pending.tallies[position]
            outcome = Outcome(acks, write.needed, reason, tally.refusals)
            self._state.effects.append(Settled(write, outcome))
        if not pending.tallies:
            self._forget(pending)

    def _miss(self, tally: _Tally, sent_at: float, now: float) -> str | None:
        """Why the write has missed its quorum, or None while it is worth waiting."""
        state, write = self._state, tally.write
        answered = tally.acks | tally.refusals.keys()
        awaited = [
            peer
            for peer in state.links.keys() | state.first_dials
            if peer not in answered and self._is_eligible(peer, write)
        ]
        if now < sent_at + write.timeout_s:
            if 1 + len(tally.acks) + len(awaited) >= write.needed:
                return None
            if now < sent_at + GRACE_S and any(peer in state.links for peer in awaited):
                return None
        return self._explain(tally, awaited)

    def _explain(self, tally: _Tally, awaited: list[NodeKey]) -> str:
        policy, write = self._state.policy, tally.write
        rest = set(policy.peers) - tally.acks - tally.refusals.keys() - set(awaited)
        barred = {peer for peer in rest if not self._is_eligible(peer, write)}
        causes = [
            f"{policy.name_of(peer)} holds it: {reason}"
            for peer, reason in tally.refusals.items()
            if peer not in barred and self._is_eligible(peer, write)
        ]
        barred |= {peer for peer in tally.refusals if not self._is_eligible(peer, write)}
        for peers, cause in (
            (awaited, "no answer in time from {}"),
            (rest - barred, "no link with {}"),
            (barred, f"{write.header.namespace} is outside the read scope of {{}}"),
        ):
            if peers:
                names = sorted(map(policy.name_of, peers))
                more = f" and {len(names) - 5} more" if len(names) > 5 else ""
                causes.append(cause.replace("{}", ", ".join(names[:5]) + more))
        if write.needed > 1 + len(policy.peers):
            causes.append(f"this node has only {counted(len(policy.peers), 'peer')}")
        return "; ".join(causes)

    def _forget(self, pending: _Pending) -> None:
        del self._pending[pending.batch.log, pending.batch.last]
        oldest = next(iter(self._pending), None)
        while self._signed and (signed := next(iter(self._signed))) != oldest:
            del self._signed[signed]
