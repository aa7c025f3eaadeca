"""One run of a node, from start to crash: the real parts, wired as a real node wires them."""

from meshnode.federation.driver import Driver
from meshnode.replication.replica import Replica
from meshnode.replication.state import State
from meshnode.services.gate import WakeGate
from meshnode.services.outbox import Outbox
from meshnode.store.ledger import Ledger
from meshnode.store.mail_reads import Lookups
from meshnode.store.store import Store
from tests.sim.disk import Writer, finish
from tests.sim.world import ProcessClock

_READ_S = 0.0002


class Process:
    def __init__(self, world, node):
        self.name, self.key, disk = node.name, node.key, node.disk
        self.clock = clock = ProcessClock(world, lambda: node.skew_s)
        self._reads = []
        ledger = Ledger(
            disk.db, node.card, disk.local, disk.save_local, lambda: int(clock.wall() * 1000)
        )
        opened = ledger.open()
        writer = Writer(disk, ledger, clock, lambda *commit: self.store.on_committed(*commit))
        self.store = Store(
            opened, writer.submit, self._spawn, Lookups(disk.db), disk.fetch, disk.fetch
        )
        instance = world.random.randbytes(16)
        state = State(node.signing_key, instance, opened.policy, opened.heads, opened.forks)
        self.replica = Replica(state, lambda: world.random.randbytes(16))
        self.driver = Driver(self.replica, self.store, clock)
        self.gate = WakeGate(self.driver)
        self.outbox = Outbox(self.driver, self.store.lookups.contents)
        self.store.watchers += [
            self.gate.on_commit,
            self.driver.on_commit,
            lambda changes: self.outbox.observe(changes.clocks),
        ]

    @property
    def alive(self):
        return self.clock.alive

    def kill(self):
        self.clock.alive = False
        while self._reads:
            self._reads.pop().close()

    def _spawn(self, read):
        self._reads.append(read)
        self.clock.call_later(_READ_S, lambda: finish(self._reads.pop(0)))
