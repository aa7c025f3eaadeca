"""The promises, checked against the disks and against a record that the nodes cannot touch."""

from collections import defaultdict

from meshnode.features.mail.tables.inboxes import KEPT
from meshnode.model.entries import SALT_BYTES
from meshnode.model.names import origin_of, owner_of
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, KIND_ACK, KIND_MESSAGE, Mail
from tests.sim import rest
from tests.sim.promises import require
from tests.sim.records import entries_on
from tests.sim.rights import Rights, is_membership, records_of
from tests.sim.witness import Witness


class Checker(Witness):
    def written(self):
        """Every entry that a key has signed, by its origin and its header."""
        writes = (*self.unasked, *self.receipts)
        return {(each.node.key, each.header.SerializeToString()): each for each in writes}

    def check(self, nodes=None, *, settled=False):
        """What must hold at any time."""
        written = self.written()
        records = records_of(self.receipts)
        for node in nodes or self._mesh:
            injured = {injury.key for injury in node.disk.injuries}
            stored = [
                (entry, written.get((origin_of(entry.log), entry.header)))
                for entry in entries_on(node.disk)
            ]
            for entry, write in stored:
                signed = write or entry.key in injured
                require(signed, "attributed", f"{node.name} stores an entry that nobody signed")
            admitted = [(entry, write) for entry, write in stored if write and not entry.held]
            if settled:
                records = records_of(w for e, w in admitted if is_membership(w) and e.body)
            rights = Rights(node, records, settled)
            for entry, write in admitted:
                require(
                    rights.allow(write.node.key, entry, write.header),
                    "attributed",
                    f"{node.name} admits entry {entry.position} of {write.node.name} without right",
                )
            self._check_timers(node, stored)
            self._check_inboxes(node, admitted, settled or not injured)
            self.memory.check(node, settled or not injured)
            self.memory.check_gone(node)

    def check_copies(self):
        """Each disk that was counted still has the write, so any one of them could be lost."""
        kept = {}
        for receipt in self.receipts:
            for _, disk in receipt.holders:
                if disk not in kept:
                    kept[disk] = set(disk.rows("SELECT header, body FROM orphans"))
                    kept[disk] |= {(entry.header, entry.body) for entry in entries_on(disk)}
                raw = receipt.header.SerializeToString()
                injured = any(each.header == raw for each in disk.injuries)
                if injured or self.is_erased(receipt.header):
                    continue
                require((raw, receipt.body or None) in kept[disk], "durable", "a disk lost a write")

    def check_at_rest(self, members=None):
        """Once every fault has healed, and these nodes allow one another everything."""
        members = members or list(self._mesh)
        rest.check(self._mesh, members)
        self.check(members, settled=True)

    def _check_timers(self, node, stored):
        """What met its quorum stays admitted, unless a person, a fork or damage has intervened."""
        by_people = (r for r in records_of(self.receipts) if not getattr(r, "left_at_ms", 0))
        cut = any(getattr(record, "ended", True) for record in by_people)
        if cut or self.two_penned or node.disk.injuries:
            return
        for entry, write in stored:
            counted = write and write.outcome and write.met and (node, node.disk) in write.holders
            timed = counted and write.node.key not in node.disk.local.enrolments
            require(not (timed and entry.held), "durable", f"a timer hides a write on {node.name}")

    def _check_inboxes(self, node, admitted, sound):
        """Inboxes show what the admitted entries say. Damage may hide mail, but never alter it."""
        letters, statuses = defaultdict(set), defaultdict(int)
        for entry, write in admitted:
            header = write.header
            if header.kind == KIND_MESSAGE and entry.body:
                text = Mail.FromString(write.body[SALT_BYTES:]).payload
                letter = (header.object_id, text, header.sender, write.node.key, header.clock)
                letters[owner_of(header.namespace)].add(letter)
            elif header.kind == KIND_ACK:
                for id_ in header.acked_ids:
                    statuses[header.sender, id_] = max(
                        statuses[header.sender, id_], header.ack_status
                    )
        counts = dict(node.disk.rows("SELECT agent, unread FROM inboxes"))
        kept_back = node.disk.rows("SELECT id FROM messages WHERE stage >= ?", (KEPT,))
        for agent in sorted({*counts, *letters}):
            inbox, where = node.inbox(agent), f"the inbox of {agent} on {node.name}"
            listed = {shown[:2] for shown in inbox}
            require(len(listed) == len(inbox), "stored once", f"{where} lists a message twice")
            for shown in inbox:
                require(shown[:5] in letters[agent], "attributed", f"{where} shows {shown}")
                acked = statuses[agent, shown.id]
                require(shown.status >= acked, "stored once", f"{where} misses an ack")
                require(shown.status == acked or not sound, "attributed", f"{where} invents an ack")
            if sound:
                every = {letter[:2] for letter in letters[agent]}
                require(listed == every, "convergent", f"{where} leaves out admitted mail")
                unread = node.inbox(agent, unread_only=True)
                require(counts[agent] == len(unread), "convergent", f"{where} is miscounted")
                for shown in set(inbox) ^ set(unread):
                    if (shown.id,) in kept_back:
                        continue
                    settled = shown.status >= ACK_STATUS_READ or any(self._expiries[shown.id])
                    require(settled, "stored once", f"{where} dropped unread mail")
                fresh = all(shown.status < ACK_STATUS_READ for shown in unread)
                require(fresh, "stored once", f"{where} lists acked mail as unread")
