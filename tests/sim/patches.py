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
        "meshnode/replication/receiver.py",
        "        storing.batches += 1\n",
        """        storing.batches += 1
        early = Stored(mark=to_mark(log, batch.head))
        early.admitted.add(first=batch.first, last=batch.last)
        self._state.send(link, Frame(stored=early))
""",
    ),
    Patch(
        "count a held entry",
        "meshnode/record/entries.py",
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
        "meshnode/record/store.py",
        "        self.submit(Append(batch, self.is_own(batch)), done)\n",
        """        from meshnode.features.agents.kinds import Registrations
        from meshnode.features.mail.kinds import MailChanges
        from meshnode.model.mail import Arrival

        early = Changes()
        early.of(MailChanges).arrivals = [
            Arrival(h.namespace[7:], 0, h.object_id, h.sender, b"", 0, batch.log, batch.last)
            for h in batch.fields
            if h.object_id and self.policy.me in self.cache(Registrations).get(h.namespace[7:], ())
        ]
        self.on_committed(early, (), ())
        self.submit(Append(batch, self.is_own(batch)), done)
""",
    ),
    Patch(
        "no wake on catch-up",
        "meshnode/features/mail/tables/catch_up.py",
        "        self._announce_again(inbox, [key for key, _ in moves], None)\n",
        "",
    ),
    Patch(
        "reuse a log after restart",
        "meshnode/replication/writer.py",
        """        self.tip = genesis(self.log)
        self.sender = Sender(state, self.log)
""",
        """        self.log = next(reversed(state.logs[state.me]), self.log)
        self.tip = state.head(self.log)
        self.sender = Sender(state, self.log)
""",
    ),
    Patch(
        "ignore a cut",
        "meshnode/trust/admission.py",
        "        if term.cut is None:\n",
        "        if True:\n",
    ),
    Patch(
        "cut the logs of an absent node at once",
        "meshnode/features/membership/maintenance.py",
        "changes.append((member, term, max(now_ms, 1)))",
        "changes.append((member, None, max(now_ms, 1)))",
    ),
    Patch(
        "keep asking for bodies",
        "meshnode/replication/bodies.py",
        "        if sweep.incomplete:\n",
        "        if sweep.incomplete or sweep.refused:\n",
    ),
    Patch(
        "erase unread mail",
        "meshnode/features/mail/tables/retention.py",
        """INDEXED BY messages_by_settling JOIN entries e ON e.key = entry
                WHERE settled_at_ms <= ? AND (stage = {ACKED} OR expires_at_ms <= ?)""",
        "JOIN entries e ON e.key = entry WHERE coalesce(settled_at_ms, 0) <= max(?, ?)",
    ),
    Patch(
        "let a retry undo an erasure",
        "meshnode/features/mail/tables/retention.py",
        "    if not erased:\n",
        "    if True:\n",
    ),
    Patch(
        "never mend a header",
        "meshnode/replication/repairs.py",
        "self._state.effects.append(RepairEntries(batch))",
        "pass",
    ),
    Patch(
        "rebuild without the acks",
        "meshnode/record/repair/rebuild.py",
        "    views.add(tx, log, admitted)\n",
        "    views.add(tx, log, [each for each in admitted if not each.header.acked_ids])\n",
    ),
    Patch(
        "ignore parents",
        "meshnode/features/memory/tables/versions.py",
        "sorted(set(each.header.parents))",
        "[]",
    ),
    Patch(
        "let the earliest version win",
        "meshnode/features/memory/tables/versions.py",
        "list(reversed(heads.values()))",
        "list(heads.values())",
    ),
    Patch(
        "move a retried version up",
        "meshnode/features/memory/tables/versions.py",
        "        for row in rows:\n",
        "        for row in rows:\n            heads.pop(row.version, None)\n",
    ),
    Patch(
        "let no version stand in",
        "meshnode/features/memory/tables/versions.py",
        "readable = self._fallback(id_)",
        "pass",
    ),
    Patch(
        "believe a claimed creator",
        "meshnode/features/memory/kinds.py",
        "if not parents and header.sender != header.creator:",
        "if False:",
    ),
    Patch(
        "believe a memory's id",
        "meshnode/features/memory/kinds.py",
        "if not named or header.object_id != memory_id(header.namespace, creator, nonce):",
        "if not named:",
    ),
    Patch(
        "skip the namespace check",
        "meshnode/trust/admission.py",
        "if matches_namespace(self.scope.namespaces, namespace):",
        "if True:",
    ),
    Patch(
        "let a mute node delete",
        "meshnode/features/memory/kinds.py",
        "if not rights.scope.senders:",
        "if False:",
    ),
    Patch(
        "ignore a read scope",
        "meshnode/trust/scope.py",
        "return matches_namespace(self.read, namespace)",
        "return True",
    ),
    Patch(
        "rebuild without tombstones",
        "meshnode/features/memory/tables/tombstones.py",
        "UPDATE tombstones SET backed = id IN (SELECT id FROM deletes)",
        "DELETE FROM tombstones",
    ),
    Patch(
        "let a version undo a delete",
        "meshnode/features/memory/kinds.py",
        "tx.tables(Tombstones).erase_deleted(entries)",
        "entries",
    ),
    Patch(
        "never reissue a held delete",
        "meshnode/features/memory/tables/tombstones.py",
        'due.append((header, b""))',
        "pass",
    ),
    Patch(
        "let a delete miss held text",
        "meshnode/features/memory/tables/tombstones.py",
        "if len(id_) != ID_BYTES:",
        "if True:",
    ),
    Patch(
        "leave a slot unzeroed",
        "meshnode/features/memory/tables/tombstones.py",
        "slots.release(db, [entry])",
        "pass",
    ),
    Patch(
        "erase before expiry",
        "meshnode/features/memory/tables/tombstones.py",
        "WHERE expires_at_ms <= ?1 AND",
        "WHERE expires_at_ms <= ?1 + 7200000 AND",
    ),
    Patch(
        "never erase what expired",
        "meshnode/features/memory/tables/tombstones.py",
        "for id_, size in due:",
        "for id_, size in ():",
    ),
    Patch(
        "show what has expired",
        "meshnode/search/source.py",
        "OR expires_at_ms > ?)",
        "OR ?)",
    ),
)
