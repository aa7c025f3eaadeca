"""Watches every write, sync and wake, and checks the promises that are about their order."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from meshnode.record.sqlite.database import LOW_BITS
from meshnode.replication.effects import Outcome
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, KIND_MEMORY_DELETE, Header
from tests.sim.memory_model import KINDS
from tests.sim.memory_witness import MemoryWitness
from tests.sim.promises import require
from tests.sim.records import BODY
from tests.sim.rights import is_membership, records_of, subject_of

_MAIL = f"""SELECT key, m.id, content, agent, stage FROM messages m
            JOIN inboxes i ON i.id = key >> {LOW_BITS}"""
_ACKED = 2


@dataclass(eq=False)
class Unasked:
    """An entry that no agent wrote: a lie, or a delete that a node issues again."""

    node: object
    header: Header
    body: bytes
    outcome = None


@dataclass
class History:
    """Of one disk."""

    unread: set = field(default_factory=set)
    agents: set = field(default_factory=set)
    due: Counter = field(default_factory=Counter)
    """For each id, the times that it became readable, less the wakes for it."""
    owed: set = field(default_factory=set)
    acked: set = field(default_factory=set)
    erased: set = field(default_factory=set)


class Witness:
    def __init__(self, mesh):
        self._mesh = mesh
        self._effects = mesh.world.effects
        self.receipts = []
        self.unasked = []
        self.memory = MemoryWitness(mesh)
        self.two_penned = set()
        """Logs that a fault gave a second writer. No other may fork."""
        self.erased = set()
        """Ids of messages that any node has erased."""
        self.histories = defaultdict(History)
        self._open = []
        self._acks = defaultdict(list)
        self._expiries = defaultdict(set)
        self._cut_origins = set()

    def on_write(self, receipt):
        self.receipts.append(receipt)
        self._open.append(receipt)
        self._note(receipt)
        if is_membership(receipt):
            (record,) = records_of([receipt])
            if getattr(record, "ended", True):
                self._cut_origins.add(subject_of(record))

    def on_lie(self, node, batch):
        self.two_penned.add(batch.log)
        for header, body in zip(batch.fields, batch.bodies, strict=True):
            self.unasked.append(Unasked(node, header, body))
            self._note(self.unasked[-1])

    def on_start(self, node):
        """What was readable before a start is found by the poll, and is owed no wake."""
        self._look(node)
        self.histories[node.disk].owed.clear()
        self.memory.on_start(node)

    def on_crash(self, node):
        self._open = [receipt for receipt in self._open if receipt.node is not node]

    def on_sync(self, node, changes):
        if changes.failure:
            self._effects["full disk"] += 1
            return
        self._effects["damage"] += bool(changes.damage_changed)
        self._effects["reissue"] += len(changes.reissues)
        for fork in changes.forks:
            self._effects["fork"] += 1
            require(fork.log in self.two_penned, "durable", "a node signed one position twice")
        if changes.wrote:
            self._note_holder(node, bool(changes.policy or changes.forks))
            self._look(node)
        self.memory.on_sync(node, bool(changes.policy or changes.forks), changes.wrote)
        for header, _ in changes.reissues:
            if header.kind == KIND_MEMORY_DELETE and not header.sender:
                self.memory.on_reissue(node, header)
                self.unasked.append(Unasked(node, header, b""))

    def on_settled(self, receipt):
        """Every ack that is reported is a distinct key that has synced and admitted the body."""
        self._open.remove(receipt)
        if isinstance(receipt.outcome, Outcome):
            keys, acks = {node.key for node, _ in receipt.holders}, receipt.outcome.acks
            require(not acks or receipt.node.key in keys, "durable", "the origin lacks its write")
            require(len(keys) >= acks, "durable", f"{acks} acks, but {len(keys)} nodes had it")

    def on_wake(self, node, arrival):
        history, id_ = self.histories[node.disk], arrival.message_id
        require(id_ in history.due, "woken", f"{node.name} woke before the commit")
        require(history.due[id_] > 0, "woken", f"{node.name} woke twice for one arrival")
        history.due[id_] -= 1
        history.owed.discard(id_)

    def is_erased(self, header):
        """Whether any node has erased this entry's body, as each does in its own time."""
        return header.object_id in self.erased or header.body_hash in self.memory.erased

    def may_lose_ack(self, node, id_):
        """Only a fork, or a cut that is heard of late, may take back an admitted ack."""
        doubtful = self._cut_origins | {log[:32] for log in self.two_penned}
        firm = [ack for ack in self._acks[id_] if ack.node.key not in doubtful]
        sql = "SELECT 1 FROM entries WHERE header = ? AND held IS NULL"
        return len(firm) < len(self._acks[id_]) and not any(
            node.disk.rows(sql, (ack.header.SerializeToString(),)) for ack in firm
        )

    def _note(self, write):
        header = write.header
        if header.kind in KINDS:
            self.memory.on_write(write)
        if header.ack_status >= ACK_STATUS_READ:
            for id_ in header.acked_ids:
                self._acks[id_].append(write)
        self._expiries[header.object_id].add(header.expires_at_ms)

    def _note_holder(self, node, was_cut):
        """One commit may admit an entry, and then learn of the cut or the fork that holds it."""
        sql = f"""SELECT 1 FROM entries
                  WHERE header = ? AND (held IS NULL OR ?) AND ({BODY} IS ? OR erased)"""
        for receipt in self._open:
            if (node, node.disk) not in receipt.holders and node.disk.rows(
                sql, (receipt.header.SerializeToString(), was_cut, receipt.body or None)
            ):
                receipt.holders.append((node, node.disk))

    def _look(self, node):
        disk, history = node.disk, self.histories[node.disk]
        mail = disk.rows(_MAIL)
        agents = {a for (a,) in disk.rows("SELECT agent FROM agents WHERE origin = ?", (node.key,))}
        for key, id_, content, agent, stage in mail:
            if (id_, content) in history.erased:
                self._check_return(node, id_)
                history.erased.remove((id_, content))
            if stage == _ACKED:
                history.acked.add(id_)
            elif id_ in history.acked:
                allowed = self.may_lose_ack(node, id_)
                require(allowed, "stored once", f"{node.name} forgot an ack")
                history.acked.remove(id_)
            if stage < _ACKED and (key, id_) not in history.unread:
                history.due[id_] += 1
                history.owed.add(id_)
            elif stage < _ACKED and agent in agents and agent not in history.agents:
                history.due[id_] += 1
        history.unread = {(key, id_) for key, id_, _, _, stage in mail if stage < _ACKED}
        history.agents = agents
        listed = {(id_, content) for _, id_, content, _, _ in mail}
        for message in set(disk.rows("SELECT id, content FROM erasures")) - history.erased - listed:
            id_ = message[0]
            settled = self._acks[id_] or any(self._expiries[id_])
            require(
                settled, "durable", f"{node.name} erased mail that is neither acked nor expired"
            )
            history.erased.add(message)
            self.erased.add(id_)

    def _check_return(self, node, id_):
        """A copy may bring erased mail back only if that is no longer acked, or expired."""
        history = self.histories[node.disk]
        unacked = self.may_lose_ack(node, id_)
        unexpired = any(self._expiries[id_]) and id_ not in history.acked
        require(unacked or unexpired, "deleted stays deleted", f"{node.name} shows erased text")
