"""A host: its key and disk, what its agents and operator can do, and what they can see."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from meshnode.features.agents.kinds import Registrations
from meshnode.features.mail.queries.inbox import InboxQueries, Selection
from meshnode.features.membership.grants import ended_term
from meshnode.features.memory.queries import MemoryQueries
from meshnode.features.registry import REGISTRY
from meshnode.record.ledger import Ledger
from meshnode.replication.effects import Outcome, Write
from meshnode.runtime.outbox import WriteGroup
from meshnode.search.source import Filter
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey
from meshnode.trust.local import Enrolment
from meshnode.trust.records import Grant
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.log_pb2 import Header, Mail
from tests.sim import entries
from tests.sim.disk import Disk, finish
from tests.sim.memory_model import Memory, text_of
from tests.sim.process import Process
from tests.sim.records import BODY
from tests.sim.world import START_WALL_S


@dataclass(eq=False)
class Receipt:
    node: "Node"
    header: Header
    body: bytes
    draft: WriteGroup | None = None
    outcome: object = None
    """An Outcome or an error; None while it waits, and for ever after a crash."""
    holders: list = field(default_factory=list)
    """The disks that had synced and admitted it by the time it was settled."""

    @property
    def id(self):
        return self.header.object_id

    @property
    def met(self):
        return isinstance(self.outcome, Outcome) and self.outcome.met

    def wait(self):
        self.node.mesh.until(lambda: self.outcome is not None)
        return self


class Shown(NamedTuple):
    id: bytes
    text: str
    sender: str
    origin: bytes
    clock: int
    status: int


@lru_cache(maxsize=1024)
def _card(secret, name):
    return Card.issue(SigningKey(secret), name, [])


class Node:
    def __init__(self, mesh, name, signing_key=None):
        self.mesh, self.name = mesh, name
        self._world, self._random = mesh.world, mesh.world.random
        self.signing_key = signing_key or SigningKey(self._random.randbytes(32))
        self.card = _card(self.signing_key.secret, name)
        self.key = self.card.key
        self.disk = Disk()
        self.registry = REGISTRY
        self.skew_s = 0.0
        self.process = None
        self.agents = []
        self.wakes = []
        """Message ids, across restarts."""
        self.notices = []

    # Faults

    def start(self, resumed=None):
        self._world.note(self.name, f"starts as {self.key[:2].hex()}")
        self.process = Process(self._world, self, resumed)
        self.mesh.checker.on_start(self)
        self.process.gate.watchers.append(self._on_wake)
        self.process.driver.watchers.append(self.notices.append)

    def crash(self):
        self._world.note(self.name, "crashes")
        self.process.kill()
        self.process = None
        self.mesh.checker.on_crash(self)
        for other in self.mesh:
            self.mesh.snap(self, other)

    def restart(self, disk=None):
        self.crash()
        self.disk = disk or self.disk
        self.start()

    # Agents

    def register(self, agent):
        self.agents.append(agent)
        return self.write(*entries.agent_record(self._random, self.key, agent))

    def send(self, sender, recipient, text, *, key=None, w=2, ttl_s=None):
        expiry_ms = int((self.process.clock.wall() + ttl_s) * 1000) if ttl_s else 0
        header, body = entries.message(
            self._random, sender, recipient, text, key or text, expiry_ms
        )
        hosts = list(self.process.store.cache(Registrations).get(recipient, ()))
        return self.write(header, body, w=w, hosts=hosts, is_message=True)

    def ack(self, agent, *ids, inbox=None, w=1):
        return self.write(*entries.ack(agent, ids, inbox), w=w)

    def remember(self, agent, namespace, text, *, key=None, w=2, ttl_s=None):
        """A retry appends the same first version again, if this node has it."""
        expiry_ms = self._expiry_ms(ttl_s) or 0
        header, body = entries.memory(self._random, agent, namespace, text, key or text, expiry_ms)
        for first in finish(self._reader.first_versions(header.object_id))[:1]:
            header, body = first.header, first.body
            header.ClearField("clock")  # or the checker would take the old entry for this one
        return self.write(header, body, w=w)

    def edit(self, agent, id_, text, *, w=2, ttl_s=None):
        """A ttl of None keeps the expiry, and 0 clears it."""
        (listed,), expiry_ms = self.listed(id_), self._expiry_ms(ttl_s)
        return self.write(*entries.memory_edit(self._random, agent, listed, text, expiry_ms), w=w)

    def delete(self, agent, id_, *, w=2):
        (listed,) = self.listed(id_)
        return self.write(*entries.memory_delete(agent, listed.shown.header), w=w)

    def write(self, header, body=b"", *, w=1, hosts=(), is_message=False):
        receipt = Receipt(self, header, body)

        def done(outcome):
            receipt.outcome = outcome
            self._world.note(self.name, f"settles {receipt.id.hex()[:6]}: {outcome!r}")
            self.mesh.checker.on_settled(receipt)

        self._world.note(self.name, f"writes {receipt.id.hex()[:6]} in {header.namespace}")
        check = self.process.check_duplicates if is_message else None
        receipt.draft = WriteGroup([Write(header, body, done, needed=w, hosts=hosts)], check)
        self.mesh.checker.on_write(receipt)
        self.process.outbox.submit(receipt.draft)
        return receipt

    # The operator

    def allow(self, peer, scope, role=Role.MEMBER):
        """Enrol a peer, or change its scope from here on. A scope of None removes it."""
        assert self.run(self.enrolling(peer, scope, role)) is None

    def enrolling(self, peer, scope, role=Role.MEMBER):
        """The job behind `allow`."""

        def change(ledger):
            local, cut = ledger.trust.local, ledger.logs.cut(peer.key)
            before = local.enrolments[peer.key].terms if peer.key in local.enrolments else ()
            terms = [term if term.cut is not None else term.ended_at(cut) for term in before]
            terms += [Term(scope, role)] if scope else []
            ledger.set_local(local.with_enrolment(Enrolment(peer.card, tuple(terms))))

        self._world.note(self.name, f"allows {peer.name} {scope}")
        return change

    def submit(self, job):
        self.process.store.submit(job, lambda _: None)

    def run(self, job):
        results = []
        self.process.store.submit(job, results.append)
        self.mesh.until(lambda: results)
        return results[0]

    def erase(self, retention_s=0.0):
        """One pass of retention. Returns the number of messages and memories erased."""
        erased = 0
        while count := self.run(self.retention(int(retention_s * 1000))):
            erased += count
        return erased

    def retention(self, retention_ms):
        """The job behind `erase`: one step."""

        def job(ledger):
            self.mesh.checker.memory.on_retention(self, self.now_ms - retention_ms)
            return ledger.erase(retention_ms)

        return job

    def verify(self):
        """Have every entry inspected, as `meshnode verify` does."""

        def job(ledger):
            for log in ledger.logs.by_name.values():
                ledger.inspect(log.name, 1, log.head.position)

        self.submit(job)

    def rebuild(self):
        """The node must be stopped."""
        ledger = Ledger(
            self.disk.db, self.registry, self.card, self.disk.local, None, lambda: self.now_ms
        )
        _, changes = ledger.commit([Ledger.rebuild])
        if changes.failure:
            raise RuntimeError(f"a rebuild failed: {changes.failure}")
        return ledger.trust.policy

    def log(self, record):
        """Write a grant or a revocation."""
        return self.write(*entries.membership(self._random, record))

    def grant(self, card, term, ephemeral_s=0, left_at_ms=0):
        """Without a term, a removal."""
        known, cut = self.policy.members.get(card.key), self.cut_of(card)
        ended = ended_term(known.granted if known else None, term, cut)
        generation = (known.generation if known else 0) + 1
        return self.log(Grant(card, generation, term, ended, ephemeral_s, left_at_ms))

    def cut_of(self, peer):
        return dict(self.process.replica.state.logs[peer.key])

    # What can be seen

    @property
    def policy(self):
        return self.process.store.policy

    @property
    def now_ms(self):
        return int((START_WALL_S + self._world.now + self.skew_s) * 1000)

    def listed(self, id_=None):
        """The memories that it shows, or one of them, as the store's reader returns them."""
        reader, select = self._reader, Filter(self.now_ms)
        return finish(reader.load(select, [id_]) if id_ else reader.page(select, 1000))[0]

    def memories(self):
        return {
            each.shown.header.object_id: Memory(
                each.shown.header.namespace,
                each.creator,
                each.expires_at_ms,
                each.shown.header.sender,
                each.shown.origin,
                text_of(each.shown.body),
                tuple(text_of(loser.body) for loser in each.conflicts),
            )
            for each in self.listed()
        }

    def inbox(self, agent, *, unread_only=False):
        shown, after, more = [], None, True
        suspect = self.process.store.suspect if self.process else lambda *_: None
        while more:
            selection = Selection(agent, 1000, after, unread_only=unread_only)
            page, more = finish(
                InboxQueries(self.disk.fetch, self.disk.db, suspect).page(selection)
            )
            for row in page:
                header, text, after = row.header, Mail.FromString(row.mail).payload, row.number
                shown.append(
                    Shown(
                        header.object_id, text, header.sender, row.origin, header.clock, row.status
                    )
                )
        return shown

    def unread(self, agent):
        return [shown.text for shown in self.inbox(agent, unread_only=True)]

    def held(self):
        sql = "SELECT held FROM entries WHERE held IS NOT NULL ORDER BY key"
        return [reason for (reason,) in self.disk.rows(sql)]

    def has_admitted(self, receipt):
        """On disk, with its body."""
        sql = f"SELECT 1 FROM entries WHERE header = ? AND held IS NULL AND {BODY} IS ?"
        return bool(self.disk.rows(sql, (receipt.header.SerializeToString(), receipt.body or None)))

    @property
    def _reader(self):
        return (
            self.process.store.queries(MemoryQueries)
            if self.process
            else MemoryQueries.on(self.disk.db)
        )

    def _expiry_ms(self, ttl_s):
        return ttl_s and self.now_ms + int(ttl_s * 1000)

    def _on_wake(self, agent, arrivals):
        for arrival in arrivals:
            self._world.note(self.name, f"wakes {agent} for {arrival.message_id.hex()[:6]}")
            self.mesh.checker.on_wake(self, arrival)
            self.wakes.append(arrival.message_id)
