"""The promises, checked against the disks and against a record that the nodes cannot touch."""

from collections import defaultdict

from meshnode.model.globs import matches_agent
from meshnode.model.names import owner_of
from meshnode.replication.effects import Outcome
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, KIND_ACK, KIND_MESSAGE


class Checker:
    def __init__(self, mesh):
        self._mesh = mesh
        self.receipts = []
        self._scopes = {}
        self._allowed = defaultdict(set)
        """For (receiver, origin), the (kind, id) that some scope since their writing allowed."""
        self._excused = defaultdict(set)
        """Messages whose wake a crash may have swallowed. The poll finds those."""

    # As things happen

    def on_write(self, receipt):
        self.receipts.append(receipt)
        for node in self._mesh:
            self._note_allowed(node, receipt)

    def on_scope(self, node, peer, scope):
        self._scopes[node, peer] = scope
        for receipt in self.receipts:
            self._note_allowed(node, receipt)

    def on_crash(self, node):
        self._excused[node].update(id_ for (id_,) in node.disk.rows("SELECT id FROM messages"))

    def on_settled(self, receipt):
        """Durable: every ack that is reported is a distinct key with the body on its disk."""
        if isinstance(receipt.outcome, Outcome):
            holders = {node.key for node in self._mesh if node.has_admitted(receipt)}
            assert not receipt.met or receipt.node.key in holders, "durable: the origin lacks it"
            assert len(holders) >= receipt.outcome.acks, "durable: too few holders"

    def on_wake(self, node, arrival):
        stored = node.disk.rows("SELECT 1 FROM messages WHERE id = ?", (arrival.message_id,))
        assert stored, "woken: before the commit"

    # At any time

    def check(self):
        by_key = {node.key: node for node in self._mesh}
        for node in self._mesh:
            assert len(set(node.wakes)) == len(node.wakes), f"woken: twice on {node.name}"
            for agent in self._recipients():
                inbox = node.inbox(agent)
                assert len({shown.id for shown in inbox}) == len(inbox), "stored once"
                for shown in inbox:
                    allowed = self._allowed[node, by_key[shown.origin]]
                    assert (KIND_MESSAGE, shown.id) in allowed, f"attributed: {shown}"
                    acked = any((KIND_ACK, shown.id) in self._allowed[node, o] for o in self._mesh)
                    assert acked or not shown.status, f"attributed: the ack of {shown}"
                counted = node.disk.rows("SELECT unread FROM inboxes WHERE agent = ?", (agent,))
                unread = sum(shown.status < ACK_STATUS_READ for shown in inbox)
                assert sum(count for (count,) in counted) == unread == len(node.unread(agent))

    # Once every fault has healed, and every node allows everything

    def converged(self):
        views = [
            [sorted(node.inbox(agent)) for agent in self._recipients()]
            + node.disk.rows("SELECT count(*), count(body), count(held) FROM entries")
            for node in self._mesh
        ]
        return all(view == views[0] for view in views)

    def check_at_rest(self):
        self.check()
        assert self.converged(), f"convergent:\n{self._mesh.story()}"
        for node in self._mesh:
            for receipt in self.receipts:
                if isinstance(receipt.outcome, Outcome):
                    assert node.has_admitted(receipt), f"durable: {node.name} lacks a kept write"
            for agent in node.agents:
                unread = {shown.id for shown in node.inbox(agent, unread_only=True)}
                assert unread <= {*node.wakes, *self._excused[node]}, f"woken: never on {node.name}"

    def _recipients(self):
        return sorted({owner_of(receipt.header.namespace) for receipt in self.receipts} - {None})

    def _note_allowed(self, node, receipt):
        header, scope = receipt.header, self._scopes.get((node, receipt.node))
        if node is not receipt.node:
            if scope is None or not matches_agent(scope.senders, header.sender):
                return
            owner = owner_of(header.namespace)
            if header.kind == KIND_MESSAGE and not matches_agent(scope.mail_to, owner or ""):
                return
        ids = header.acked_ids or [header.object_id]
        self._allowed[node, receipt.node].update((header.kind, id_) for id_ in ids)
