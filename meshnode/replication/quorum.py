"""Counts the acks for this node's writes, and settles each write as met, missed or failed."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from meshnode.model.errors import MeshnodeError
from meshnode.model.names import LogName, NodeKey
from meshnode.model.text import counted, listed
from meshnode.replication.chain import Batch
from meshnode.replication.effects import NO_BODY, Outcome, Settled, Write
from meshnode.replication.state import Link, State
from meshnode.wire.v1.link_pb2 import Span, Stored

GRACE_S = 0.1
"""How long linked peers may answer a write that cannot meet its quorum, for an exact receipt."""

REASON_CHARS = 1000


def _wait_key(write: Write) -> tuple[object, ...]:
    """All that decides which peers a write waits for, and for how long."""
    return write.header.namespace, not write.body, write.needed, write.timeout_s


@dataclass(slots=True)
class _Tally:
    """Consecutive writes with the same `_wait_key`, and the same answers so far."""

    first: int
    writes: list[Write]
    acks: set[NodeKey] = field(default_factory=set)
    refusals: dict[NodeKey, str] = field(default_factory=dict)


@dataclass(slots=True)
class _Pending:
    """A batch with writes that are not settled."""

    batch: Batch
    sent_at: float
    tallies: list[_Tally]
    committed: bool = False

    def select(self, span: Span) -> slice:
        """The tallies of exactly these positions."""
        return slice(self._split(span.first), self._split(span.last + 1))

    def _split(self, position: int) -> int:
        """The index of the first tally at or past a position. A tally that spans it is split."""
        index = bisect_left(self.tallies, position, key=attrgetter("first"))
        if index:
            left = self.tallies[index - 1]
            if writes := left.writes[position - left.first :]:
                del left.writes[position - left.first :]
                right = _Tally(position, writes, set(left.acks), dict(left.refusals))
                self.tallies.insert(index, right)
        return index


class Quorum:
    def __init__(self, state: State) -> None:
        self._state = state
        self._pending: dict[tuple[LogName, int], _Pending] = {}
        self._signed: dict[tuple[LogName, int], bytes] = {}
        """The heads that an ack may name: those signed since the oldest pending batch."""

    def track(self, batch: Batch, writes: Sequence[Write], now: float) -> None:
        tallies, position = [], batch.first
        for _, run in groupby(writes, _wait_key):
            tallies.append(_Tally(position, list(run)))
            position += len(tallies[-1].writes)
        self._pending[batch.log, batch.last] = _Pending(batch, now, tallies)
        self._signed[batch.log, batch.last] = batch.head.hash
        self._state.wake_by(now + min(GRACE_S, *{tally.writes[0].timeout_s for tally in tallies}))

    def oldest_position(self, log: LogName) -> int | None:
        return next((p.batch.first for p in self._pending.values() if p.batch.log == log), None)

    @property
    def is_idle(self) -> bool:
        return not self._pending

    def is_pending(self, batch: Batch) -> bool:
        return (batch.log, batch.last) in self._pending

    def on_committed(self, batch: Batch, held: Sequence[Span], now: float) -> None:
        """Entries in `held`, which this node refuses, miss their quorum: it includes this node."""
        pending = self._pending[batch.log, batch.last]
        pending.committed = True
        for span in held:
            selected = pending.select(span)
            for tally in pending.tallies[selected]:
                outcome = Outcome(0, tally.writes[0].needed, f"this node holds it: {span.reason}")
                self._state.effects.append(Settled(tally.writes, outcome))
            del pending.tallies[selected]
        self._settle(pending, now)

    def on_failed(self, batch: Batch, error: MeshnodeError) -> None:
        pending = self._pending[batch.log, batch.last]
        self._state.effects += (Settled(tally.writes, error) for tally in pending.tallies)
        self._forget(pending)

    def on_ack(self, link: Link, ack: Stored, now: float) -> None:
        """Counts an ack only if it names a head that this process signed, and only up to there."""
        log, top = LogName(ack.mark.log), ack.mark.position
        if self._signed.get((log, top)) != ack.mark.head:
            return
        admitted = ack.admitted[:]
        # Each access to a reason decodes all of it, and the peer chooses its length.
        refused = [(span, span.reason[:REASON_CHARS]) for span in ack.refused]
        # NO_BODY is no refusal: the peer may not read the body, or acks again once it has it.
        refused = [(span, reason) for span, reason in refused if reason != NO_BODY]
        for pending in list(self._pending.values()):
            batch, tallies = pending.batch, pending.tallies
            if batch.log != log or batch.last > top:
                continue
            for span in admitted:
                for tally in tallies[pending.select(span)]:
                    if self._is_eligible(link.peer, tally.writes[0]):
                        tally.acks.add(link.peer)
                        tally.refusals.pop(link.peer, None)
            for span, reason in refused:
                for tally in tallies[pending.select(span)]:
                    if link.peer not in tally.acks:
                        tally.refusals[link.peer] = reason
            self._settle(pending, now)

    def tick(self, now: float) -> None:
        """Also call it when links or policy change, because a quorum may then be out of reach."""
        for pending in list(self._pending.values()):
            self._settle(pending, now)
            waits = {GRACE_S} | {tally.writes[0].timeout_s for tally in pending.tallies}
            for wait_s in waits:
                if pending.tallies and pending.sent_at + wait_s > now:
                    self._state.wake_by(pending.sent_at + wait_s)

    def _is_eligible(self, peer: NodeKey, write: Write) -> bool:
        """Whether the peer's ack counts. It does not if the peer may not read the write's body."""
        term = self._state.policy.peers.get(peer)
        if term is None:
            return False
        return not write.body or term.scope.may_read(write.header.namespace)

    def _settle(self, pending: _Pending, now: float) -> None:
        if not pending.committed:
            return
        # Writes that wait on the same peers have the same outcome, so it is computed once.
        misses: dict[tuple[object, ...], str | None] = {}
        waiting = []
        for tally in pending.tallies:
            write, acks, reason = tally.writes[0], 1 + len(tally.acks), ""
            if acks < write.needed:
                key = (_wait_key(write), *tally.acks, None, *tally.refusals.items())
                if key not in misses:
                    misses[key] = self._reason_for_miss(tally, pending.sent_at, now)
                if (miss := misses[key]) is None:
                    waiting.append(tally)
                    continue
                reason = miss
            outcome = Outcome(acks, write.needed, reason, tally.refusals)
            self._state.effects.append(Settled(tally.writes, outcome))
        pending.tallies = waiting
        if not waiting:
            self._forget(pending)

    def _reason_for_miss(self, tally: _Tally, sent_at: float, now: float) -> str | None:
        """Why the write has missed its quorum, or None while it is worth waiting."""
        state, write = self._state, tally.writes[0]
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
        policy, write = self._state.policy, tally.writes[0]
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
                causes.append(cause.replace("{}", listed(sorted(map(policy.name_of, peers)))))
        if write.needed > 1 + len(policy.peers):
            causes.append(f"this node has only {counted(len(policy.peers), 'peer')}")
        return "; ".join(causes)

    def _forget(self, pending: _Pending) -> None:
        del self._pending[pending.batch.log, pending.batch.last]
        oldest = next(iter(self._pending), None)
        while self._signed and (signed := next(iter(self._signed))) != oldest:
            del self._signed[signed]
