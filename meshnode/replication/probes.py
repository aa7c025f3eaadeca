"""Finds where two copies of a log part, by replaying the peer's copy against the stored one."""

from meshnode.model.names import LogName, origin_of
from meshnode.replication.chain import Batch, Fork
from meshnode.replication.effects import Applied, Store, StoreFork
from meshnode.replication.state import Link, State
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.link_pb2 import Cursor, Frame


class Probes:
    def __init__(self, state: State) -> None:
        self._state = state

    def compare(self, log: LogName) -> None:
        """Equal positions with different hashes. Unequal ones show when batches do not chain."""
        ours = self._state.head(log)
        for link in self._state.links.values():
            theirs = link.differs.get(log)
            if theirs and theirs.position == ours.position > 0:
                self.start(link, log)

    def start(self, link: Link, log: LogName) -> None:
        """At most once for each link and log, so a lying peer cannot keep this node reading."""
        if log not in link.diverged:
            link.diverged.add(log)
            link.probes[log] = 0
            if len(link.probes) == 1:
                self._ask(link)

    def on_replayed(self, link: Link, wire: log_pb2.Batch) -> None:
        log, after = next(iter(link.probes.items()), (None, None))
        if log is None or after is None or wire.log != log or after < 0:
            return
        if wire.headers and wire.first == after + 1:
            link.probes[log] = -1  # being stored
            self._state.effects.append(Store(Batch.verify(wire), link.id, replayed=True))
        else:
            self._finish(link, log)

    def on_stored(self, link: Link, batch: Batch, applied: Applied | None) -> None:
        if applied and applied.chained and batch.last < applied.head.position:
            link.probes[batch.log] = batch.last
            self._ask(link)
        else:
            self._finish(link, batch.log)

    def on_proof(self, proof: log_pb2.ForkProof) -> None:
        fork = Fork.verify(proof)
        known = self._state.forks.get(fork.log)
        trusted = origin_of(fork.log) in self._state.policy.members
        if trusted and (known is None or fork.position < known.position):
            self._state.effects.append(StoreFork(fork))

    def tell(self, link: Link, fork: Fork) -> None:
        if origin_of(fork.log) in link.follows:
            self._state.send(link, Frame(fork=log_pb2.ForkProof.FromString(fork.proof)))

    def _finish(self, link: Link, log: LogName) -> None:
        del link.probes[log]
        if link.probes:
            self._ask(link)

    def _ask(self, link: Link) -> None:
        log, after = next(iter(link.probes.items()))
        self._state.send(link, Frame(replay=Cursor(log=log, after=after)))
