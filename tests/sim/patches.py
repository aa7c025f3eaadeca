"""Faults to plant in a copy of the source. The checker must catch every one."""

from typing import NamedTuple


class Patch(NamedTuple):
    name: str
    path: str
    old: str
    new: str

    def applied_to(self, source):
        if (found := source.count(self.old)) != 1:
            raise LookupError(
                f"The patch '{self.name}' matches {self.path} {found} times, and must match once."
                " Bring it up to date in tests/sim/patches.py."
            )
        return source.replace(self.old, self.new)


PATCHES = (
    Patch(
        "ack before sync",
        "meshnode/replication/intake.py",
        "        storing.batches += 1\n",
        """        storing.batches += 1
        early = Stored(mark=to_mark(log, batch.head))
        early.admitted.add(first=batch.first, last=batch.last)
        self._state.send(link, Frame(stored=early))
""",
    ),
    Patch(
        "count a held entry",
        "meshnode/store/entries.py",
        "reasons.append(verdict)",
        "reasons.append(None)",
    ),
    Patch(
        "count a peer twice",
        "meshnode/replication/quorum.py",
        "tally.acks.add(link.peer)",
        "tally.acks.add(link.peer + bytes(len(tally.acks) * (link.peer in tally.acks)))",
    ),
    Patch(
        "skip the signature check",
        "meshnode/replication/chain.py",
        "if not signs_head(log, head, batch.signature):",
        "if False:",
    ),
    Patch(
        "wake before commit",
        "meshnode/store/store.py",
        "        self.submit(Append(batch), done)\n",
        """        from meshnode.model.arrivals import Arrival

        early = [
            Arrival(h.namespace[7:], 0, h.object_id, h.sender, b"", 0, batch.log, batch.last)
            for h in batch.fields
            if h.object_id and self.policy.me in self.agents.get(h.namespace[7:], ())
        ]
        for watcher in self.watchers:
            watcher(Changes(arrivals=early))
        self.submit(Append(batch), done)
""",
    ),
    Patch(
        "no wake on catch-up",
        "meshnode/services/gate.py",
        "                self._hold(arrival)\n",
        "                pass\n",
    ),
    Patch(
        "reuse a log after restart",
        "meshnode/replication/writer.py",
        """        self.tip = genesis(self.log)
        self.feed = Feed(state, self.log)
""",
        """        self.log = next(reversed(state.logs[state.me]), self.log)
        self.tip = state.head(self.log)
        self.feed = Feed(state, self.log)
""",
    ),
    Patch(
        "ignore a cut",
        "meshnode/trust/admission.py",
        "        if term.cut is None:\n",
        "        if True:\n",
    ),
    Patch(
        "erase unread mail",
        "meshnode/store/retention.py",
        """INDEXED BY messages_by_settling JOIN entries e ON e.key = entry
            WHERE settled_at_ms <= ?""",
        "JOIN entries e ON e.key = entry WHERE coalesce(settled_at_ms, 0) <= ?",
    ),
    Patch(
        "let a retry undo an erasure",
        "meshnode/store/retention.py",
        "    if not erased:\n",
        "    if True:\n",
    ),
    Patch(
        "never mend a header",
        "meshnode/replication/repairs.py",
        "self._state.effects.append(Mend(batch))",
        "pass",
    ),
    Patch(
        "rebuild without the acks",
        "meshnode/store/rebuilding.py",
        "        if shown:\n",
        "        if shown and not header.acked_ids:\n",
    ),
)
